"""Which runs somebody has deleted in MLflow.

Every command that reads results asks this, and MLflow's client takes seconds to import. So a SQLite store is read
directly, and a server through its REST API.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

REMOVED = "removed"
"""The kind of a run that evalq itself has deleted."""
_PATIENCE_SECONDS = 2
_PAGE = 1000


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
