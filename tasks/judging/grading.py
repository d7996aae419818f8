"""The questions that an output raises for its judge, and the score that the judge's replies give it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from evalq.tasks.judging import prompts
from evalq.tasks.judging.spec import Brief, Judging
from evalq.tasks.packing import digest
from evalq.tasks.requests import Generated
from evalq.tasks.scorers.score import Score

Judgments = Mapping[str, Generated]
"""A judge's replies, by the key of their question."""


@dataclass(frozen=True)
class Question:
    prompt: str
    verdicts: tuple[str, ...]
    max_tokens: int

    @property
    def key(self) -> str:
        """It holds no model's name, so two checkpoints that give one answer get one judgment."""
        return digest([self.prompt, self.max_tokens])[:32]


def _shown(output: Generated) -> str:
    """What the judge sees: the answer and its calls, and never the thought. Nothing, of an unfinished output."""
    calls = (call.as_text() for call in output.tool_calls)
    return "" if output.finish_reason in ("length", "blocked") else "\n".join([output.text.strip(), *calls]).strip()


def questions(judging: Judging, brief: Brief, output: Generated) -> Iterator[Question]:
    if not (response := _shown(output)):
        return
    if judging.form == "pair":
        for order in ((response, brief.baseline), (brief.baseline, response)):
            yield Question(
                prompts.pair_prompt(brief.question, *order, brief.criteria), prompts.PREFERENCES, judging.max_tokens
            )
        return
    verdicts = prompts.WITH_ABSTENTION if judging.abstain else prompts.GRADES
    for criteria in [item for item, _ in brief.rubric] or [brief.criteria]:
        prompt = prompts.grading_prompt(brief.question, response, criteria, brief.reference, judging.abstain)
        yield Question(prompt, verdicts, judging.max_tokens)


def _values(judging: Judging, brief: Brief, verdicts: Sequence[str | None]) -> dict[str, float]:
    """With no verdict, those of a wrong answer."""
    if judging.form == "pair":
        points = [
            {ours: 1.0, "tie": 0.5}.get(verdict or "", 0.0) for ours, verdict in zip("AB", verdicts, strict=False)
        ]
        return {"win_rate": fmean(points or [0]), "position_flips": len(set(points)) > 1}
    if judging.form == "rubric":
        earned = sum(
            weight for (_, weight), verdict in zip(brief.rubric, verdicts, strict=False) if verdict == "correct"
        )
        return {"rubric_score": min(max(earned / sum(weight for _, weight in brief.rubric if weight > 0), 0), 1)}
    abstained = {"not_attempted": "not attempted" in verdicts} if judging.abstain else {}
    return {"accuracy": "correct" in verdicts, **abstained}


def score(judging: Judging, brief: Brief, output: Generated, judgments: Judgments) -> Score:
    asked = list(questions(judging, brief, output))
    replies = [judgments[question.key] for question in asked]
    verdicts = [prompts.verdict_in(reply, question.verdicts) for reply, question in zip(replies, asked, strict=True)]
    headings = [f"{item} ({weight:g})" for item, weight in brief.rubric] or ["As response A", "As response B"] * (
        judging.form == "pair"
    )
    reasons = ["The prompt is too long for the judge." if reply.truncated else reply.text.strip() for reply in replies]
    explanation = "\n\n".join(
        f"{heading}: {reason}" for heading, reason in zip(headings, reasons, strict=False)
    ) or "".join(reasons)
    values = _values(judging, brief, verdicts if all(verdicts) else ())
    main = next(iter(values.values()))
    return Score(
        values,
        explanation=explanation or None,
        correct=bool(main) if main in (0, 1) else None,
        cause="no_answer" if not asked else None if all(verdicts) else "ungraded",
    )
