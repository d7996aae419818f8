"""The publisher: the process that copies results from the ledger to MLflow."""
