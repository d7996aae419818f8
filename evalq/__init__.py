"""An experiment-tracked job scheduler for evaluating language models. docs/reference/python.md describes this API.

Names are imported on first use, so that the engine can run where Celery, MLflow and SQLAlchemy are not installed.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalq.api.instances import instances, logs
    from evalq.api.models import forget, models, rename
    from evalq.api.reports import report, scores
    from evalq.api.transfer import export_results, import_results
    from evalq.api.verdicts import best, compare
    from evalq.callback import EvalqCallback
    from evalq.errors import EvalqError
    from evalq.nightly.bisection import bisect
    from evalq.nightly.gate import gate
    from evalq.results.reports.report import Report
    from evalq.results.verdicts.verdict import Comparison
    from evalq.submitting.submission import JobStatus, Status, Submission, status
    from evalq.submitting.submitter import submit
    from evalq.tasks.scorers.score import Score

__all__ = [
    "Comparison", "EvalqCallback", "EvalqError", "JobStatus", "Report", "Score", "Status", "Submission",
    "best", "bisect", "compare", "export_results", "forget", "gate", "import_results", "instances", "logs", "models",
    "rename", "report", "scores", "status", "submit",
]  # fmt: skip

_MODULES = {
    "nightly.bisection": ("bisect",),
    "nightly.gate": ("gate",),
    "tasks.scorers.score": ("Score",),
    "api.models": ("forget", "models", "rename"),
    "api.instances": ("instances", "logs"),
    "api.reports": ("report", "scores"),
    "api.verdicts": ("best", "compare"),
    "submitting.submission": ("JobStatus", "Status", "Submission", "status"),
    "submitting.submitter": ("submit",),
    "api.transfer": ("export_results", "import_results"),
    "callback": ("EvalqCallback",),
    "errors": ("EvalqError",),
    "results.verdicts.verdict": ("Comparison",),
    "results.reports.report": ("Report",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("evalq")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"evalq.{module}"), name)
    raise AttributeError(f"module 'evalq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
