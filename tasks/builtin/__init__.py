"""The benchmarks and suites that come with evalq. This module imports nothing heavy, since `--help` reads it."""

from pathlib import Path

SUITE_FOLDER = Path(__file__).parent / "suites"


def suite_names() -> list[str]:
    return sorted(path.stem for path in SUITE_FOLDER.glob("*.yaml"))
