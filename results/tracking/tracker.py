"""Makes MLflow hold a given run. Every step can be cut short and repeated.

MLflow has no unique key for a run, so a tag serves as one. The tag that names a run's revision is set last.
"""

import json
import logging
import sqlite3
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from evalq.errors import ServiceError
from evalq.locks import locked
from evalq.results.display import MAX_VALUE
from evalq.results.tracking.client import configure, connect, search
from evalq.results.tracking.content import COLOUR, DESCRIPTION, RunContent
from evalq.results.tracking.deletions import REMOVED, deleted_in
from evalq.results.tracking.leaderboard import POSITION, Row
from evalq.results.tracking.sqlite_file import check_store, is_missing, store_file
from evalq.tasks.packing import digest

_END_OF_OURS = "\n\n<!-- evalq wrote the above, and keeps what follows -->"


def create_store(uri: str, artifacts: Path) -> None:
    """Build a missing SQLite store under another name: MLflow's own first use leaves it ruined if it is cut short."""
    if not (path := store_file(uri)):
        return
    with locked(Path(f"{path}.lock")):
        if is_missing(path):
            from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

            logging.getLogger("mlflow").setLevel(logging.WARNING)
            engine = SqlAlchemyStore("sqlite:///:memory:", str(artifacts)).engine  # on disk, each migration would sync
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".part-") as folder:
                with engine.connect() as memory, closing(sqlite3.connect(Path(folder, path.name))) as file:
                    memory.connection.driver_connection.backup(file)
                engine.dispose()
                Path(folder, path.name).replace(path)
    check_store(uri)


class Tracker:
    """It sets MLflow's environment variables, so it belongs in a process of evalq's own."""

    def __init__(self, uri: str, artifacts: Path) -> None:
        """`artifacts` is where they go when no server takes them."""
        configure()
        create_store(uri, artifacts)
        self._uri, self._client = uri, connect(uri)
        self._artifacts = None if uri.startswith(("http", "databricks")) else artifacts

    def experiment(self, name: str) -> str:
        found = self._client.get_experiment_by_name(name)
        if found is None:
            try:
                return str(self._client.create_experiment(name, self._artifacts and str(self._artifacts)))
            except Exception:
                if (found := self._client.get_experiment_by_name(name)) is None:  # or another publisher was first
                    raise
        if found.lifecycle_stage == "deleted":  # its name stays taken
            self._client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    def experiment_tags(self, experiment: str) -> dict[str, str]:
        return dict(self._client.get_experiment(experiment).tags)

    def tag_experiment(self, experiment: str, tags: Mapping[str, str]) -> None:
        for name, value in tags.items():
            self._client.set_experiment_tag(experiment, name, value)

    def page(self, experiment: str, run_id: str) -> str:
        """The address of a run's page, from the server's root."""
        return f"{'/ml' if self._uri.startswith('databricks') else '#'}/experiments/{experiment}/runs/{run_id}"

    def put(
        self, experiment: str, identity: Mapping[str, str], content: RunContent, allowed: Callable[[], bool]
    ) -> str:
        """Give the id of the one run that has `identity["evalq.id"]`. `allowed` is asked before a run is made.

        The tags of `identity` are no part of the run's revision.
        """
        from mlflow.entities import Metric, Param, RunTag

        client = self._client
        query = f"tags.`evalq.id` = '{identity['evalq.id']}'"
        found = client.search_runs([experiment], query, order_by=["attributes.start_time ASC"])
        run = next((run for run in found if run.data.tags.get("evalq.revision") == content.revision), None)
        current, seconds = run is not None, sum(result.summary.cost.seconds for result in content.results)
        run = run or next((run for run in found if self._can_grow_into(run, content)), None)
        for other in found:
            if other is not run:
                self._delete(other)
        if run is None:
            if not allowed():
                raise ServiceError("Another publisher has taken over.")
            ended = max((result.finished for result in content.results), default=time.time())
            run = client.create_run(experiment, int(1000 * (ended - seconds)), dict(identity), content.name)
        run_id: str = run.info.run_id
        if not current:
            tags = {**content.tags, **identity}
            if described := content.describe(self.page(experiment, run_id)):
                users = run.data.tags.get(DESCRIPTION, "").rpartition(_END_OF_OURS)[2].strip()
                whole = f"{described}{_END_OF_OURS}\n\n{users}"
                tags |= {DESCRIPTION: whole} if len(whole) <= MAX_VALUE else {}
            client.log_batch(
                run_id,
                [Metric(point.key, point.value, int(point.time * 1000), point.step) for point in content.points],
                [Param(name, value) for name, value in content.params.items() if name not in run.data.params],
                [RunTag(*pair) for pair in tags.items()],
            )
            self._upload(run, content)
            client.set_terminated(run_id, end_time=run.info.start_time + int(1000 * seconds))
            client.set_tag(run_id, "evalq.revision", content.revision)
        return run_id

    def put_rows(
        self, experiment: str, rows: Mapping[str, Row], colours: Mapping[str, str], allowed: Callable[[], bool]
    ) -> dict[str, str]:
        """Makes these the leaderboard's rows, and gives their run ids by model. An unchanged one costs no call."""
        from mlflow.entities import Metric, RunTag

        found = defaultdict(list)
        for run in search(self._client, experiment, "tags.`evalq.kind` = 'model'"):
            found[run.data.tags.get("evalq.id")].append(run)
        run_ids = {}
        for model, row in rows.items():
            identity = {"evalq.id": digest(["model", model])[:32], "evalq.kind": "model"}
            runs, wanted = found.pop(identity["evalq.id"], []), row.standing | {COLOUR: colours[model]}
            if [run.data.tags.get("evalq.revision") for run in runs] == [row.content.revision]:
                run_ids[model], tags, position = (
                    runs[0].info.run_id,
                    runs[0].data.tags,
                    runs[0].data.metrics.get(POSITION),
                )
            else:
                run_ids[model], tags, position = self.put(experiment, identity, row.content, allowed), {}, None
            if position != row.position or any(tags.get(name, "") != value for name, value in wanted.items()):
                metrics = [Metric(POSITION, row.position, int(time.time() * 1000), 0)]
                self._client.log_batch(run_ids[model], metrics, [], [RunTag(*pair) for pair in wanted.items()])
        for run in (run for runs in found.values() for run in runs):
            self._delete(run)
        return run_ids

    def _can_grow_into(self, run: Any, content: RunContent) -> bool:
        """Whether the run has no point that would have to be taken back. A later value overrules a single one."""
        points: dict[str, set[tuple[int, float]]] = {}
        for point in content.points:
            points.setdefault(point.key, set()).add((point.step, point.value))
        for key in run.data.metrics.keys() - {POSITION}:
            if key not in points:
                return False
            if not key.endswith(("_clean", "dirty")):
                history = self._client.get_metric_history(run.info.run_id, key)
                if not {(metric.step, metric.value) for metric in history} <= points[key]:
                    return False
        return True

    def _upload(self, run: Any, content: RunContent) -> None:
        with tempfile.TemporaryDirectory(prefix="evalq-upload-") as name:
            content.write(Path(name))
            files = sorted(path.name for path in Path(name).iterdir())
            if files:
                self._client.log_artifacts(run.info.run_id, name)
        # `log_table` would append to what is there. This tag is how the UI knows a file for a table.
        if tables := [{"path": file, "type": "table"} for file in files if file.endswith(".json")]:
            self._client.set_tag(run.info.run_id, "mlflow.loggedArtifacts", json.dumps(tables))
        if "evalq.revision" in run.data.tags and "prompts.jsonl.zst" not in files:
            self._delete_artifacts(run, "prompts.jsonl.zst")

    def _delete_artifacts(self, run: Any, only: str | None = None) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        if not run.info.artifact_uri.startswith("dbfs:"):  # the client cannot delete from Databricks' own store
            store = get_artifact_repository(run.info.artifact_uri, tracking_uri=self._uri)
            for file in (file for file in store.list_artifacts() if only in (None, file.path)):
                store.delete_artifacts(file.path)

    def remove(self, experiment: str, subject: str) -> None:
        """Delete the runs that have this `evalq.id`, and their artifacts, which MLflow would keep."""
        from mlflow.entities import ViewType

        for run in self._client.search_runs([experiment], f"tags.`evalq.id` = '{subject}'", ViewType.ALL):
            self._delete_artifacts(run)
            if run.info.lifecycle_stage == "active":
                self._delete(run)

    def _delete(self, run: Any) -> None:
        """Marks the run first, so that it is not taken for one that a user has deleted."""
        self._client.set_tag(run.info.run_id, "evalq.kind", REMOVED)
        self._client.delete_run(run.info.run_id)

    def deleted_runs(self, experiments: Collection[str]) -> set[str]:
        return {run_id for name in experiments for run_id in deleted_in(self._client, name)}

    def try_writing(self, experiment: str) -> None:
        """Write a run with an artifact, and delete it."""
        run_id = self._client.create_run(self.experiment(experiment), run_name="evalq doctor").info.run_id
        try:
            self._client.log_text(run_id, str(time.time()), "check.txt")
            self._client.set_terminated(run_id)
        finally:
            self._client.delete_run(run_id)
