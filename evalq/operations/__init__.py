"""Running a home or a cluster: workers, the MLflow UI, `doctor`, `prune` and Prometheus."""
