"""A model that only waits, as a GPU does for long outputs: `slots` at once, each for a time of its own.

It takes the place of the `transformers` back end. Its config.json has `slots`, the median `output_seconds`, and a
`journal`, to which it appends each output's worker, request, start and end.
"""

import json
import os
import random
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from evalq.tasks.requests import Generate, Generated
from tests.support import costless

ENVIRONMENT = costless.ENVIRONMENT | {"EVALQ_BACKENDS": "transformers=tests.support.waiting:WaitingBackend"}
_LONGEST = 6  # times the median, as an output's limit cuts it


class Waiting(costless.Costless):
    def __init__(self, config):
        super().__init__(config | {"journal": None})
        self._slots, self._journal = ThreadPoolExecutor(config["slots"]), Path(config["journal"])
        self.on_room = lambda: False

    def _write(self, request, started):
        started.release()
        if not isinstance(request, Generate):
            return self._respond(request)
        key, start = zlib.crc32(repr(request).encode()), time.time()
        draws = random.Random(key)
        time.sleep(self._config["output_seconds"] * min(draws.lognormvariate(0, 1), _LONGEST))
        with self._journal.open("a") as file:
            file.write(f"{os.getppid()} {key} {start} {time.time()}\n")
        return Generated(str(draws.randrange(3)), None, finish_reason="eos")

    def stream(self, requests, **_):
        started, waiting = threading.Semaphore(0), len(requests)
        futures = {self._slots.submit(self._write, each, started): at for at, each in enumerate(requests)}
        for future in as_completed(futures):
            while waiting and started.acquire(blocking=False):
                if not (waiting := waiting - 1):
                    self.on_room()
            yield futures[future], future.result()


class WaitingBackend(costless.CostlessBackend):
    def loader(self, setup):
        return lambda model, *_, **__: Waiting(json.loads(Path(model, "config.json").read_text()))


def problems(folder, count, samples):
    """A task like AIME."""
    (folder / "problems.jsonl").write_text("".join(json.dumps({"q": f"Problem {at}"}) + "\n" for at in range(count)))
    task = "shape: generation\ndata: problems.jsonl\nprompt: '{{ q }}'\nanswer: '1'\nmax_tokens: 32768\n"
    (folder / "problems.yaml").write_text(f"{task}temperature: 1\nsamples: {samples}\n")
    return folder / "problems.yaml"


def outputs_in(journal):
    """The worker, request, start and end of each."""
    lines = journal.read_text().splitlines() if journal.exists() else []
    return [(worker, key, float(start), float(end)) for worker, key, start, end in map(str.split, lines)]
