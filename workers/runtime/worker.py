"""A worker's process. It starts the model's process before its own imports, since those of torch take longest."""

import json
import sys
from typing import Any

from evalq import processes
from evalq.errors import EvalqError, redact
from evalq.settings import Settings
from evalq.workers.children.child import Child
from evalq.workers.logs import log_to_stderr


def main(order: dict[str, Any]) -> int:
    stop, settings = processes.stop_signal(), Settings.load()
    child = None if order["kind"] in ("none", "scorer") else Child(settings, "device", order["kind"])
    with processes.importing():
        from evalq.workers.runtime.lanes import serve
    return serve(settings, stop, child, **order)


if __name__ == "__main__":
    log_to_stderr()
    try:
        processes.exit_now(main(json.loads(sys.argv[1])))
    except EvalqError as error:
        sys.exit(redact(str(error)))
