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
    """The one of its experiment, with the saved views."""

    @classmethod
    def of(cls, experiment: str, run: Run) -> "RunIds":
        conditions = set_fields(run.conditions) | ({"limit": run.limits} if run.limits else {})
        settings = digest([experiment, conditions])[:16]
        summary = digest([settings, run.model, run.fingerprint, run.computed_with, run.series, run.step])[:32]
        series = digest([settings, run.series, run.computed_with])[:32] if run.series and run.step is not None else None
        return cls(digest([summary, run.benchmark, run.key])[:32], summary, series, leaderboard_id(experiment))


def leaderboard_id(experiment: str) -> str:
    return digest(["leaderboard", experiment])[:16]
