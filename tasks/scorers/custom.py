"""A task's scorer: a user's `my_rules.py:function`, whose source travels with the job, or a built-in one by name."""

import math
import numbers
import re
import symtable
import sys
import tokenize
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from evalq.errors import InputError, RetryLaterError, ScorerError, describe, suggest
from evalq.tasks.metrics import METRICS
from evalq.tasks.records import CAUSES
from evalq.tasks.scorers import answers
from evalq.tasks.scorers.score import Output, Row, Score, report_progress

MAX_SOURCE_BYTES = 1 << 20
MAX_TEXT = 20_000
"""Characters of an answer or an explanation that are kept."""
_MODULE = "evalq_scorer"
_NAME = re.compile(r"[A-Za-z][\w@.-]{0,63}(?<!_stderr)(?<!_low)(?<!_high)", re.ASCII)
_RESERVED = ("weight", "logprob", "tokens", "words", "bytes", "gold_bytes", "random", "majority", "n", "seconds")
_NOT_MEANS = ("macro_f1", "f1a", "balanced_accuracy", "gold_logprob")
_IN_MODULE = {
    "reading": "coqa coqa_lm_eval drop drop_lm_eval quac record squad squad_lm_eval wsc",
    "maths": "gsm8k math500 math500_lm_eval",
    "programs": "humaneval humaneval_chat humaneval_lm_eval mbpp mbpp_chat mbpp_lm_eval",
    "instructions": "ifeval",
    "judges": "judge_grades judge_prefers judge_resists",
    "ifbench": "ifbench",
    "ruler": "ruler",
    "livecodebench": "livecodebench",
    "cruxeval": "cruxeval",
    "multilingual": "translated_letter translated_number",
}
BUILT_IN = {function: module for module, functions in _IN_MODULE.items() for function in functions.split()}
"""By function, its module in this package."""
_RUN_CODE = ("programs", "livecodebench", "cruxeval")
_UNREVISED = ("instructions", "reading")


def runs_generated_code(definition: Mapping[str, Any]) -> bool:
    scorer = definition.get("scorer", {})
    return not scorer.get("source") and BUILT_IN.get(scorer.get("function")) in _RUN_CODE


@dataclass(frozen=True)
class CustomScorer:
    """The scorer that a task file names, as it is frozen with a job."""

    source: str
    """Empty for a built-in scorer."""
    function: str
    metrics: tuple[str, ...] = ()
    """Those that the task file lists, and that the function must therefore give."""
    env: tuple[str, ...] = ()
    """The names of the environment variables that its process gets."""
    revision: int = 0
    """Of a built-in scorer's rules, so that stored responses are scored again when they change."""

    @classmethod
    def read(cls, folder: Path, given: str, metrics: Sequence[str], env: Sequence[str] = ()) -> "CustomScorer":
        """The scorer called `given`. Its file is checked, but not run."""
        if given in BUILT_IN:
            revised = given == "wsc" or (BUILT_IN[given] not in _UNREVISED and given != "math500_lm_eval")
            return cls("", given, tuple(metrics), revision=answers.REVISION * revised)
        file, _, function = given.rpartition(":")
        path = folder / Path(file).expanduser()
        if path.suffix != ".py" or not function.isidentifier():
            advice = suggest(given, BUILT_IN, "Write it as my_rules.py:function.")
            raise InputError(f'"{given}" names no function. {advice}')
        try:
            if path.stat().st_size > MAX_SOURCE_BYTES:
                raise InputError(f"{path} is over the limit of 1 MiB. Move its data into the task's rows.")
            with tokenize.open(path) as opened:
                source = opened.read()
            names = [
                symbol.get_name()
                for symbol in symtable.symtable(source, path.name, "exec").get_symbols()
                if symbol.is_assigned() or symbol.is_imported()
            ]
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            raise InputError(f"{path} cannot be used ({describe(error)}). Fix it, or its path.") from None
        if function not in names:
            raise InputError(f'{path} has no function "{function}". {suggest(function, names, "Define it.")}')
        return cls(source, function, tuple(metrics), tuple(env))

    @cached_property
    def _loaded(self) -> Callable[..., object]:
        if self.source:
            module = sys.modules[_MODULE] = ModuleType(_MODULE)
            exec(compile(self.source, _MODULE, "exec"), vars(module))
        else:
            module = import_module(f"evalq.tasks.scorers.{BUILT_IN[self.function]}")
        function: Callable[..., object] = getattr(module, self.function)
        return function

    def score(self, row: Row, outputs: list[Output], on_output: Callable[[], None]) -> Score | list[Score]:
        """The instance's score, or one for each output. `on_output` is called whenever an output has been scored."""
        report_progress.set(on_output)
        with self._explaining_errors():
            given = self._loaded(dict(row), list(outputs))
            if not isinstance(given, list | tuple | Iterator):
                return self._checked(given)
            scores = []
            for each in islice(given, len(outputs) + 1):
                scores.append(self._checked(each))
                on_output()
        if len(scores) != len(outputs):
            raise ScorerError(f"{self.function} gives a list that does not hold one score for each output")
        if differing := {name for each in scores for name in each.named.keys() ^ scores[0].named.keys()}:
            raise ScorerError(f"{self.function} gives {min(differing)} for some outputs only")
        return scores

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (ScorerError, RetryLaterError):
            raise
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == _MODULE]
            where = f" in line {lines[-1]}" if lines else ""
            raise ScorerError(f"{self.function} raised {describe(error)}{where}") from error

    def _checked(self, given: Any) -> Score:
        score = given if isinstance(given, Score) else Score(given)
        named = score.values if isinstance(score.values, Mapping) else {self.function: score.values}
        values = {name: self._checked_value(name, value) for name, value in named.items()}
        known = {"weight", *values, *score.sums}
        missing = [name for name in self.metrics if name not in values and not set(METRICS[name].needs) <= known]
        if missing or not values:
            raise ScorerError(f"{self.function} does not give {missing[0] if missing else 'any metric'}")
        if score.cause is not None and score.cause not in CAUSES:
            raise ScorerError(f"{self.function} gives the cause {score.cause!r}. Choose from {', '.join(CAUSES)}")
        if self.source and score.sums:
            raise ScorerError(f"{self.function} gives `sums`, which only the built-in metrics read")
        answer = _text(score.answer) if score.extracts else ...
        correct = None if score.correct is None else bool(score.correct)
        texts = {"answer": answer, "explanation": _text(score.explanation), "vote": _text(score.vote)}
        return replace(score, values=values, correct=correct, **texts)  # type: ignore[arg-type]

    def _checked_value(self, name: object, value: Any) -> float:
        metric = METRICS[name] if isinstance(name, str) and _NAME.fullmatch(name) else None
        if not metric or metric.kind in ("perplexity", "loss", "bleu") or name in _RESERVED + _NOT_MEANS:
            raise ScorerError(f"{self.function} gives a metric the name {name!r}, which is taken or not a plain word")
        if not (isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)):
            raise ScorerError(f"{self.function} gives {repr(value)[:80]} for {name}, which is no finite number")
        if metric.kind == "share" and not 0 <= float(value) <= 1:
            raise ScorerError(f"{self.function} gives {value} for {name}, which lies between 0 and 1")
        return float(value)


def _text(value: object) -> str | None:
    """An answer or an explanation as it is stored. A scorer may give a number, say."""
    return None if value is None else str(value)[:MAX_TEXT]
