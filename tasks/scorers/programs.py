"""Judges generated code by running it with its benchmark's tests."""

import re
from textwrap import dedent

from evalq.tasks.scorers import execution
from evalq.tasks.scorers.score import Output, Row, Score, each_output

_BLOCK = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)(?:```[ \t\r]*$|\Z)", re.DOTALL | re.MULTILINE)


def tested(*parts: str) -> Score:
    outcome = execution.run("\n".join(parts))
    return Score({"pass@1": outcome == execution.PASSED}, outcome, votes=False)


def _code_in(reply: str, tests: str) -> str:
    """The last fenced block that defines a function which the tests call. Failing that the first block, or all."""
    blocks: list[str] = _BLOCK.findall(reply) or [reply]
    called = set(re.findall(r"(\w+) ?\(", tests))
    defining = [block for block in blocks if called & set(re.findall(r"^\s*def (\w+)", block, re.MULTILINE))]
    return dedent(defining[-1]) if defining else blocks[0]


def _humaneval(row: Row, program: str) -> Score:
    return tested(program, row["test"], f"check({row['entry_point']})")


def _mbpp(row: Row, program: str) -> Score:
    return tested(program, row.get("test_setup_code") or "", *row["test_list"])


@each_output
def humaneval(row: Row, output: Output) -> Score:
    return _humaneval(row, row["prompt"] + output.written)


@each_output
def humaneval_chat(row: Row, output: Output) -> Score:
    """The prompt comes first for its imports and helpers. A reply may give the whole function, or only its body."""
    code = _code_in(output.written, f"{row['entry_point']}(")
    futures = re.findall(r"^from __future__ import .*\n", code, re.MULTILINE)  # Python takes these only at the top
    for line in futures:
        code = code.replace(line, "")
    return _humaneval(row, "".join(futures) + row["prompt"] + "\n" + code)


@each_output
def mbpp(row: Row, output: Output) -> Score:
    return _mbpp(row, output.written)


@each_output
def mbpp_chat(row: Row, output: Output) -> Score:
    return _mbpp(row, _code_in(output.written, "\n".join(row["test_list"])))


@each_output
def mbpp_lm_eval(row: Row, output: Output) -> Score:
    """lm-eval leaves out the code that sets up the tests."""
    return tested(output.written, *row["test_list"][:3])
