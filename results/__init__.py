"""What was found: scores, comparisons, reports and their form in MLflow."""
