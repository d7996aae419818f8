"""Judges a program for LiveCodeBench. It must pass every test, and each test is one run in the sandbox."""

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from evalq.errors import ScorerError
from evalq.tasks.builtin.livecodebench import tests_file
from evalq.tasks.packing import zstd
from evalq.tasks.scorers.programs import tested
from evalq.tasks.scorers.score import Output, Row, Score, each_output, report_progress

_SECONDS = 6
_BLOCK = re.compile(r"(?ms)^[ \t]*```[ \t]*([\w+]*)[ \t]*\r?\n(.*?)(?:^[ \t]*```|\Z)")


@cache
def _harness() -> str:
    return Path(__file__).with_name("livecodebench_case.py").read_text()


def _program(row: Row, output: str) -> str | None:
    """The last block that can be the solution, as examples may follow it. A base model writes inside an open block."""
    blocks = [code for language, code in _BLOCK.findall(output) if language.lower() in ("", "py", "python", "python3")]
    sign = rf"\bdef {re.escape(row['function'])}\b" if row["function"] else r"\b(?:print|write|writelines)\b"
    return next((code for code in reversed(blocks or [output]) if re.search(sign, code)), None)


@each_output
def livecodebench(row: Row, output: Output) -> Score:
    if not (file := tests_file(row["tests"])).exists():
        raise ScorerError("this worker lacks LiveCodeBench's tests. Run `evalq tasks NAME --fetch` where it runs")
    score = tested(None)
    if program := _program(row, output.written):
        with zstd.open(file) as lines:
            for number, test in enumerate(map(json.loads, lines), 1):
                call = f"check({program!r}, {row['function']!r}, {test['input']!r}, {test['output']!r})"
                if not (score := tested(_harness(), call, seconds=_SECONDS)).named["pass@1"]:
                    return replace(score, explanation=f"it fails test {number}")
                report_progress.get()()
    return score
