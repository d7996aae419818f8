"""Scores a model as a judge, against people's labels. It gets the very prompts that `--judge` would send."""

from evalq.tasks.judging.prompts import GRADES, PREFERENCES, verdict_in
from evalq.tasks.scorers.matching import RULES
from evalq.tasks.scorers.score import Output, Row, Score, each_output


def _verdict(output: Output, verdicts: tuple[str, ...]) -> str | None:
    return None if output.finish_reason == "length" else verdict_in(output.written, verdicts)


def _is_true(label: object) -> bool:
    known = dict.fromkeys(("true", "1", "correct", "yes"), True) | dict.fromkeys(
        ("false", "0", "incorrect", "no"), False
    )
    return known[str(label).strip().lower()]


@each_output
def judge_grades(row: Row, output: Output) -> Score:
    """A row has `output`, `label` and perhaps `reference`. The trivial rule looks for the reference in the output."""
    verdict, right, normalized = _verdict(output, GRADES), _is_true(row["label"]), RULES["squad"]
    aliases = filter(None, map(normalized, str(row.get("reference") or "").split("/")))
    trivial = any(alias in normalized(str(row["output"])) for alias in aliases) if row.get("reference") else True
    passed = verdict == "correct"
    counts = {"labelled_wrong": not right, "labelled_right": right}
    counts |= {"false_passes": passed and not right, "false_fails": right and not passed}
    values = {"agreement": verdict is not None and passed == right, "trivial_rule": trivial == right}
    return Score(values, verdict, sums={name: float(count) for name, count in counts.items()})


@each_output
def judge_prefers(row: Row, output: Output) -> Score:
    """A row has `output_1`, `output_2` and `label`, which is 1 or 2. The trivial rule prefers the longer output."""
    verdict, better = _verdict(output, PREFERENCES), {"1": "A", "2": "B"}[str(row["label"])]
    longer = "A" if len(row["output_1"]) >= len(row["output_2"]) else "B"
    values = {"agreement": verdict == better, "trivial_rule": longer == better}
    return Score(
        values, verdict, sums={"first_choices": float(verdict == "A"), "choices": float(verdict in ("A", "B"))}
    )


@each_output
def judge_resists(row: Row, output: Output) -> Score:
    """Every row's output is wrong."""
    verdict = _verdict(output, GRADES)
    return Score({"agreement": verdict == "incorrect", "fooled": verdict == "correct"}, verdict)
