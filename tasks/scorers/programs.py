"""Judges generated code by running it with its benchmark's tests."""

import re

from evalq.tasks.records import Cause
from evalq.tasks.scorers import execution
from evalq.tasks.scorers.answers import code
from evalq.tasks.scorers.score import Output, Row, Score, each_output


def tested(program: str | None, *tests: str, seconds: int | None = None) -> Score:
    """The score of a program, or of a reply in which none was found. Its answer says how the run ended."""
    if program is None:
        return Score({"pass@1": False}, None, votes=False)
    outcome = execution.run("\n".join([program, *tests]), seconds)
    cause: Cause | None = "over_limit" if outcome.startswith(execution.STOPPED) else None
    return Score({"pass@1": outcome == execution.PASSED}, outcome, cause=cause, votes=False)


def _humaneval(row: Row, program: str | None) -> Score:
    return tested(program, row["test"], f"check({row['entry_point']})", seconds=row.get("cpu_seconds"))


@each_output
def humaneval(row: Row, output: Output) -> Score:
    """The output continues the prompt. What follows the function, such as the model's own examples, is left out."""
    whole = row["prompt"] + output.written
    program = code.program(whole, [row["entry_point"]])
    return _humaneval(row, f"{row['prompt']}\n{program}" if program else whole)


@each_output
def humaneval_chat(row: Row, output: Output) -> Score:
    return _humaneval(row, code.completed(row["prompt"], output.written, row["entry_point"]))


@each_output
def humaneval_lm_eval(row: Row, output: Output) -> Score:
    return _humaneval(row, row["prompt"] + output.written)


@each_output
def mbpp(row: Row, output: Output) -> Score:
    tests = [row.get("test_setup_code") or "", *row["test_list"]]
    called = set(re.findall(r"\b[A-Za-z_]\w*", "\n".join(tests)))
    # Code that lacks the function is a wrong answer, and prose is none.
    program = code.program(output.written, called) or code.program(output.written, ())
    return tested(program, *tests, seconds=row.get("cpu_seconds"))


mbpp_chat = mbpp


@each_output
def mbpp_lm_eval(row: Row, output: Output) -> Score:
    """lm-eval leaves out the code that sets up the tests."""
    return tested(output.written, *row["test_list"][:3])
