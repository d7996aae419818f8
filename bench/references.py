"""Is every reference solution of the code benchmarks judged right? It exits 1 if not.

python -m bench.references DATA [--task humanevalplus]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from evalq.tasks.data.sources import Sources
from evalq.tasks.selection import benchmark_named
from tests.support.card_rows import answered
from tests.support.scripted import freeze


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", nargs="+", default=["humanevalplus", "mbppplus", "cruxeval"])
    options, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as cache:
        for name in options.task:
            found = answered(freeze(benchmark_named(name), Sources(Path(cache), options.data), temperature=0), str)
            wrong = {each.id: each.answer for each in found if not each.correct}
            print(f"{name}: {len(found) - len(wrong)} of {len(found)} pass", wrong or "")
            failed = failed or bool(wrong)
    sys.exit(failed)


if __name__ == "__main__":
    main()
