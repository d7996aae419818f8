"""Resolves `--model baseline:NAME` or `baseline:MODULE:FUNCTION`, and runs its fits."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from types import SimpleNamespace
from typing import cast

import loky
from threadpoolctl import threadpool_limits

from evalq import processes
from evalq.errors import CannotLoadError, EvalqError, InputError, ModelError, describe, suggest
from evalq.scheduler.models.locations import Location
from evalq.scheduler.models.refs import NO_DTYPE, ModelRef, Naming, ResolvedModel
from evalq.tasks.packing import digest
from evalq.tasks.tables.typed import Fit
from evalq.workers.backends.base import Backend, LoadedModel, MeteredModel, ModelOptions, Setup, TokenCounter
from evalq.workers.backends.baseline.estimators import LEARNERS, Learner
from evalq.workers.backends.baseline.fitting import predict
from evalq.workers.backends.baseline.user_code import EstimatorCode

_VERSION = 1
"""Raise it when a baseline would predict otherwise."""
_INSTALL = "pip install 'evalq[baselines]'"
_MAX_PROCESSES = 4
_POOL_AFTER_SECONDS = 5  # of fitting, so that a small job does not wait for more processes to start


def _predict_on_one_thread(learner: Learner, fit: Fit) -> list[str]:
    with threadpool_limits(1):
        return predict(learner, fit)


class Baseline:
    """A `Classifier`. Its counts of tokens stay at 0."""

    def __init__(self, learner: Learner, pool_size: int = 1) -> None:
        self.asked, self.computed, self.path = 0, 0, SimpleNamespace(name="baseline", computed=0)
        self.on_progress: Callable[[float], None] = lambda share: None
        self._learner, self._pool_size, self._seconds = learner, pool_size, 0.0

    def classify(self, fits: Sequence[Fit]) -> list[list[str]]:
        pooled = self._pool_size > 1 and self._seconds > _POOL_AFTER_SECONDS
        run, fit = (processes.pool(self._pool_size).map, _predict_on_one_thread) if pooled else (map, predict)
        start, labels = time.process_time(), []
        try:
            for predicted in run(partial(fit, self._learner), fits):
                labels.append(predicted)
                self.on_progress(len(labels) / len(fits))
        except (EvalqError, loky.BrokenProcessPool):
            raise
        except Exception as error:
            raise ModelError(f"The estimator failed on {len(fits[0].shots)} shots: {describe(error)}") from error
        self._seconds += time.process_time() - start
        return labels


class BaselineBackend(Backend):
    def resolve(self, given: str, naming: Naming, options: ModelOptions) -> ResolvedModel:
        name = given.removeprefix("baseline:")
        if ":" in name:
            code = EstimatorCode.find(name)
            if options.embedded:  # a cluster's workers may have packages that the submitter lacks
                code.check()
            name = json.dumps(vars(code))
        elif name not in LEARNERS:
            known = f"Choose one of {', '.join(LEARNERS)}, or give baseline:MODULE:FUNCTION."
            raise InputError(f'There is no baseline "{name}". {suggest(name, LEARNERS, known)}')
        elif name == "xgboost" and options.embedded and not find_spec("xgboost"):
            raise InputError(f"{given} needs XGBoost, which is an extra. Run {_INSTALL}.")
        # A user's estimator is a model's own code, which a cluster's worker runs only if it allows that.
        ref = ModelRef(digest([_VERSION, name]), NO_DTYPE, name not in LEARNERS, "baseline", name)
        return ResolvedModel(naming, ref, None, frozenset({"classify"}), needs_gpu=False, fitted=True)

    def load(
        self, ref: ModelRef, locations: Sequence[Location], setup: Setup, waiting: Callable[[bool], None]
    ) -> LoadedModel:
        if ref.trust_remote_code:
            baseline = Baseline(Learner(EstimatorCode(**json.loads(ref.options)).load()))
        elif ref.options == "xgboost" and not find_spec("xgboost"):
            raise CannotLoadError(f"lacks XGBoost; run {_INSTALL} there")
        else:
            threadpool_limits(1)
            baseline = Baseline(LEARNERS[ref.options], min(loky.cpu_count(), _MAX_PROCESSES))
        environment = {"device": "cpu", "sklearn_version": version("scikit-learn")}
        for package in ("xgboost", "xgboost-cpu") if ref.options == "xgboost" else ():
            with suppress(PackageNotFoundError):
                environment["xgboost_version"] = version(package)
        return LoadedModel(cast(MeteredModel, baseline), environment)

    def token_counter(self, model: ResolvedModel) -> TokenCounter:
        return cast(TokenCounter, Baseline(LEARNERS["majority"]))
