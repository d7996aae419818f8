"""The ids of the MLflow runs that show a job."""

from dataclasses import dataclass

from evalq.results.records.scores import Run
from evalq.tasks.packing import digest, set_fields


@dataclass(frozen=True)
class RunIds:
    """Names the MLflow objects that show a job. They are published in this order, each after the one before it."""

    job: str
    summary: str
    series: str | None
    leaderboard: str
    """The stored views of one experiment under one set of conditions."""

    @classmethod
    def of(cls, experiment: str, run: Run) -> "RunIds":
        conditions = set_fields(run.conditions) | ({"limit": run.limits} if run.limits else {})
        leaderboard = digest([experiment, conditions])[:16]
        summary = digest([leaderboard, run.model, run.fingerprint, run.computed_with, run.series, run.step])[:32]
        series = (
            digest([leaderboard, run.series, run.computed_with])[:32] if run.series and run.step is not None else None
        )
        return cls(digest([summary, run.benchmark, run.key])[:32], summary, series, leaderboard)
