"""MLflow's client, set up to be quiet and to fail quickly."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlflow import MlflowClient

QUIET_AND_QUICK = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # with its retries, one call to a server that is down takes 4 minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "AWS_MAX_ATTEMPTS": "2",
}


def configure() -> None:
    """Sets MLflow's environment variables before it is imported, so it belongs in a process of evalq's own."""
    for name, value in QUIET_AND_QUICK.items():
        os.environ.setdefault(name, value)
    if os.environ.get("DATABRICKS_TOKEN"):  # Databricks' SDK waits five minutes for a workspace that is down
        os.environ.setdefault("MLFLOW_ENABLE_DB_SDK", "false")


def connect(uri: str) -> "MlflowClient":
    configure()
    from mlflow import MlflowClient

    return MlflowClient(uri)


def search(client: "MlflowClient", experiment: str, query: str, **options: Any) -> Iterator[Any]:
    """Yields the runs that match, from every page of the answer."""
    token = None
    while True:
        page = client.search_runs([experiment], query, page_token=token, **options)
        yield from page
        if not (token := page.token):
            return
