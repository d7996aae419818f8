"""Finds the runs that somebody has deleted in MLflow."""

import os
import sys
from typing import TYPE_CHECKING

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


if __name__ == "__main__":
    processes.die_with_parent()
    with processes.importing(without=("pandas",)):
        mlflow = connect(os.environ["MLFLOW_TRACKING_URI"])
    print(*(run_id for name in sys.argv[1:] for run_id in deleted_in(mlflow, name)))
    processes.exit_now(0)
