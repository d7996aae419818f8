"""The process in which the `openml` client runs. It reports on standard output, one JSON object a line."""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evalq.errors import describe
from evalq.tasks.data.sources import OfflineError, Sources, written_whole

_SILENT_TASKS = 2  # in a row, before the server counts as down


def _limit_waits(seconds: float) -> None:
    """The client's two HTTP libraries ask for no time-out and for five minutes, so the limit goes on the sockets."""
    set_timeout = socket.socket.settimeout

    def limited(self: socket.socket, value: float | None) -> None:
        set_timeout(self, seconds if value is None else min(value, seconds))

    socket.setdefaulttimeout(seconds)
    socket.socket.settimeout = limited  # type: ignore[method-assign, assignment]


def _mend_factorize() -> None:
    """On a sparse file the client passes `factorize` a list, which pandas 3 refuses."""
    import pandas

    factorize = pandas.factorize

    def lenient(values: Any, *more: Any, **options: Any) -> Any:
        return factorize(pandas.Series(values) if isinstance(values, list) else values, *more, **options)

    pandas.factorize = lenient


def _fetch(task_id: int, folder: Path) -> None:
    import openml
    import pandas

    task = openml.tasks.get_task(task_id, download_splits=False)
    regression = isinstance(task, openml.tasks.OpenMLRegressionTask)
    if not getattr(task, "target_name", None):
        raise ValueError("it has no target, so it is neither classification nor regression")
    frame, _, categorical, _ = task.get_dataset().get_data()  # without the id and the ignored columns
    features = task.get_dataset().features if any(isinstance(t, pandas.SparseDtype) for t in frame.dtypes) else {}
    nominal = {feature.name: feature.nominal_values for feature in features.values()}
    for name, is_category in zip(frame.columns, categorical, strict=True):
        if isinstance(frame[name].dtype, pandas.SparseDtype):
            frame[name] = frame[name].sparse.to_dense()
            if is_category and nominal.get(name):  # sparse files give a category's index
                frame[name] = frame[name].map(dict(enumerate(nominal[name])))
    with written_whole(folder / f"{task_id}.parquet") as part:
        frame.to_parquet(part, index=False)
    with written_whole(folder / f"{task_id}.json") as part:
        part.write_text(json.dumps({"target": task.target_name, "regression": regression}))


def _report(**event: Any) -> None:
    print(json.dumps(event), file=sys.__stdout__, flush=True)


def main(order: dict[str, Any], scratch: str) -> None:
    sys.stdout = sys.stderr
    os.environ["OPENML_CACHE_DIR"] = scratch
    _limit_waits(order["timeout"])
    _mend_factorize()
    import openml
    import requests

    openml.config.set_retry_policy("human", n_retries=2)
    openml.config.server = order["server"] or openml.config.server
    try:
        Sources(Path(scratch), timeout=order["timeout"]).reach(openml.config.server)
    except OfflineError as error:
        return _report(down=str(error))
    silent = 0
    for task_id in order["ids"]:
        _report(started=task_id)
        try:
            with tempfile.TemporaryDirectory(dir=scratch) as cache:  # the client keeps three copies of a table
                openml.config.set_root_cache_directory(cache)
                _fetch(task_id, Path(order["folder"]))
            silent = 0
        except Exception as error:  # whatever is wrong with one task must not stop the rest
            _report(failed=task_id, cause=describe(error))
            silent = silent + 1 if isinstance(error, requests.Timeout | requests.ConnectionError) else 0
            if silent == _SILENT_TASKS:
                return _report(down=f"{urlsplit(openml.config.server).hostname} has stopped answering")
    return None


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2])
