"""What is stored of a job: its responses, records and summary, and which result is current."""
