"""The process to which `EvalqCallback` hands a checkpoint. It submits it, waits, and lets go of its files."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from evalq.errors import EvalqError
from evalq.scheduler.models.checkpoints import release
from evalq.scheduler.upkeep import note_holds
from evalq.settings import Settings
from evalq.submitting.submitter import submit


def main(checkpoint: str, held: str | None, options: dict[str, Any]) -> int:
    os.nice(10)  # training comes first, also before the workers that this starts
    path = Path(checkpoint)
    try:
        if held:  # so that it is collected if this process is killed
            note_holds(Settings.load(), Path(held))
        status = submit(held or checkpoint, **options).wait()
        errors = {job.error for job in status.jobs if job.error} | {each.reason for each in status.unavailable}
        print(f"{path.name}: submission {status.submission} has ended", *errors, sep="\n  ")
        return 0 if status.complete else 3
    except EvalqError as error:
        print(f"{path.name}: error: {error}")
        return 2
    finally:
        if held:
            release(Path(held))


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])))
