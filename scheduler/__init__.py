"""What is to be done: jobs, the ledger, the broker and publishing."""
