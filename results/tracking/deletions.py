"""Finds the runs that somebody has deleted in MLflow."""

import os
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalq import processes
from evalq.results.tracking.client import connect, search

if TYPE_CHECKING:
    from mlflow import MlflowClient

REMOVED = "removed"
"""The kind of a run that evalq itself has deleted."""


def deleted_in(client: "MlflowClient", experiment: str) -> set[str]:
    """Returns the ids of an experiment's deleted runs. None count if the whole experiment was deleted."""
    from mlflow.entities import ViewType

    found = client.get_experiment_by_name(experiment)
    if found is None or found.lifecycle_stage != "active":
        return set()
    query = f"tags.`evalq.kind` != '{REMOVED}'"
    return {run.info.run_id for run in search(client, found.experiment_id, query, run_view_type=ViewType.DELETED_ONLY)}


_PATIENCE_SECONDS, _PAGE = 2, 1000


def deleted_runs(uri: str, experiment: str) -> set[str]:
    """Their ids. None count if MLflow does not answer, or if the whole experiment was deleted."""
    with suppress(OSError, sqlite3.Error, ValueError, KeyError):
        if uri.startswith("sqlite:///"):
            return _in_file(Path(uri.removeprefix("sqlite:///")), experiment)
        if uri.startswith(("http://", "https://")):
            return _on_server(uri, experiment)
    return set()


def _in_file(path: Path, experiment: str) -> set[str]:
    query = """SELECT run_uuid FROM runs JOIN experiments AS e USING (experiment_id)
        WHERE e.name = ? AND e.lifecycle_stage = 'active' AND runs.lifecycle_stage = 'deleted'"""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", _PATIENCE_SECONDS, uri=True)) as db:
        return {run_id for (run_id,) in db.execute(query, [experiment])}


def _on_server(uri: str, experiment: str) -> set[str]:
    import requests

    user, password, token = (os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "PASSWORD", "TOKEN"))
    login: dict[str, Any] = {"auth": (user, password)} if user and password else {}
    login = login or {"headers": {"Authorization": f"Bearer {token}"} if token else {}}

    def ask(method: str, path: str, **arguments: Any) -> Any:
        url = f"{uri.rstrip('/')}/api/2.0/mlflow/{path}"
        return requests.request(method, url, timeout=_PATIENCE_SECONDS, **login, **arguments).json()

    found = ask("GET", "experiments/get-by-name", params={"experiment_name": experiment})["experiment"]
    query = {"experiment_ids": [found["experiment_id"]], "run_view_type": "DELETED_ONLY", "max_results": _PAGE}
    query |= {"filter": f"tags.`evalq.kind` != '{REMOVED}'"}
    run_ids: set[str] = set()
    while found["lifecycle_stage"] == "active":
        page = ask("POST", "runs/search", json=query)
        run_ids |= {run["info"]["run_id"] for run in page.get("runs", ())}
        if not page.get("next_page_token"):
            break
        query["page_token"] = page["next_page_token"]
    return run_ids


if __name__ == "__main__":
    processes.die_with_parent()
    with processes.importing(without=("pandas",)):
        mlflow = connect(os.environ["MLFLOW_TRACKING_URI"])
    print(*(run_id for name in sys.argv[1:] for run_id in deleted_in(mlflow, name)))
    processes.exit_now(0)
