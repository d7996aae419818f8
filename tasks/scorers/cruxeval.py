"""Judges the input or the output that a model gives for one of CRUXEval's functions, by running the assertion."""

import ast
import warnings

from evalq.tasks.scorers.answers.code import pieces
from evalq.tasks.scorers.programs import tested
from evalq.tasks.scorers.score import Output, Row, Score, each_output

_SECONDS = 3


def _expression(text: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            (statement,) = ast.parse(text.strip().strip("`")).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return statement.test if isinstance(statement, ast.Assert) else getattr(statement, "value", None)


def _stated(output: str) -> ast.expr | None:
    """What stands between the last tags, or else the last assertion."""
    text = output.rpartition("[ANSWER]")[2].partition("[/ANSWER]")[0]
    assertions = [line for line in text.splitlines() if line.strip(" `").startswith("assert ")]
    return next(filter(None, map(_expression, [text, *reversed(assertions), *reversed(pieces(text))])), None)


def _calls_f(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "f"


@each_output
def cruxeval(row: Row, output: Output) -> Score:
    """Only the side that was asked for is taken from the model. An output may not be computed by calling `f`."""
    stated = _stated(output.written)
    sides = (stated.left, stated.comparators[0]) if isinstance(stated, ast.Compare) else (stated, stated)
    if (side := sides[row["wanted"] == "output"]) is None:
        return tested(None)
    if row["wanted"] == "input":
        is_fair, assertion = _calls_f(side), f"assert {ast.unparse(side)} == ({row['output']})"
    else:
        is_fair = not any(isinstance(node, ast.Name) and node.id == "f" for node in ast.walk(side))
        assertion = f"assert f({row['input']}) == ({ast.unparse(side)})"
    return tested(row["code"] if is_fair else None, assertion, seconds=_SECONDS)
