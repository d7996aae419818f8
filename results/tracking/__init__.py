"""All that speaks to MLflow: its runs, its saved views and its server."""
