"""An lm-eval task or group as one of evalq's benchmarks. Nothing here imports lm-eval or runs a task's code."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from evalq import processes
from evalq.errors import InputError
from evalq.tasks.benchmark import Frozen
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.data.splits import FormOnlyError
from evalq.tasks.harness import names
from evalq.tasks.harness.configs import Config, Function, functions_of, listed
from evalq.tasks.harness.groups import Scored

_QUIET = {"TQDM_DISABLE": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1", "DATASETS_VERBOSITY": "error"}
_WITH_SANDBOX = ("humaneval", "mbpp", "cruxeval")


def _in_child(function: str, *arguments: object) -> Any:
    with processes.importing():
        building = import_module("evalq.tasks.harness.building")
    return getattr(building, function)(*arguments)


def _runs_generated_code(config: Config) -> bool:
    """lm-eval marks such tasks. One that is not marked is known by the library that they all use."""
    files = {Path(function.module) for function in functions_of(config) if function.in_file}
    metrics = [each.get("metric") for each in listed(config.get("metric_list")) if isinstance(each, dict)]
    return bool(config.get("unsafe_code") or "code_eval" in metrics) or any(
        b'load("code_eval")' in file.read_bytes().replace(b"'", b'"') for file in files
    )


@dataclass(frozen=True)
class HarnessBenchmark:
    name: str
    scored: Scored
    topic: str = "lm-eval"
    size: str = ""
    chat: bool = True
    """Its prompts differ under a chat template, so results there pair by the prompts without one."""

    @property
    def about(self) -> str:
        first = next(iter(self.scored.tasks.values()))
        if self.scored.aggregates:
            return f"a group of {len(self.scored.tasks):,} tasks"
        return " on ".join(filter(None, [first.get("output_type", "generate_until"), first.get("dataset_path")]))

    @property
    def metric(self) -> str:
        """As far as the files tell. A frozen job has the headline that the task turned out to give."""
        first = next(iter(self.scored.tasks.values()))
        given = [each.get("metric") for each in self.scored.aggregates or listed(first.get("metric_list"))]
        metrics = [each.name if isinstance(each, Function) else str(each) for each in given]
        filters = [str(each.get("name")) for each in listed(first.get("filter_list")) if isinstance(each, dict)]
        return names.metric_name(names.headline(metrics), (*filters, "")[0], len(filters)) if metrics else ""

    @property
    def ks(self) -> tuple[int, ...]:
        return (max(int(config.get("num_fewshot") or 0) for config in self.scored.tasks.values()),)

    @property
    def zero_shot_only(self) -> bool:
        """lm-eval never gives demonstrations to a task whose file says 0."""
        return all(
            config.get("num_fewshot") == 0 or config.get("output_type") == "loglikelihood_rolling"
            for config in self.scored.tasks.values()
        )

    @property
    def refusal(self) -> str | None:
        """Why it cannot run in evalq, in words that follow its name."""
        for name, config in self.scored.tasks.items():
            if config.get("doc_to_image") or config.get("doc_to_audio"):
                return "needs images or sound, and evalq asks only in text. Run it in lm-eval, and import the results."
            if _runs_generated_code(config):
                own = next((each for each in _WITH_SANDBOX if each in name), None)
                advice = f"`evalq tasks {own}` shows evalq's own" if own else "Use a built-in scorer of programs"
                return f"would run generated code outside the sandbox. {advice}, for --allow-code-execution."
        return None

    def check(self) -> None:
        """Raises `InputError` for the fields that are read before lm-eval sees them."""
        for name, config in self.scored.tasks.items():
            if not isinstance(shots := config.get("num_fewshot") or 0, int) or shots < 0:
                raise InputError(f"The num_fewshot of {name} is {shots!r}. Give a whole number, 0 or more.")
            if not all(isinstance(each, dict) and "metric" in each for each in listed(config.get("metric_list"))):
                raise InputError(f'Each entry of the metric_list of {name} needs a "metric". Add it.')
        if not self.scored.tasks:
            raise InputError(f'The group {self.scored.name} has no tasks. List them under "task".')

    def _call(self, function: str, *arguments: object) -> Any:
        if self.refusal:
            raise FormOnlyError(f"it {self.refusal}")
        try:
            return processes.call(_in_child, function, self.scored, *arguments, env=_QUIET)
        except BrokenExecutor:
            raise InputError(f"The process that loads {self.name} died. Check its Python, and free memory.") from None

    def texts(self, sources: Sources, conditions: Conditions) -> dict[str, str]:
        return dict(self._call("texts"))

    def freeze(self, sources: Sources, ks: Sequence[int], conditions: Conditions) -> list[Frozen]:
        frozen: list[Frozen] = self._call("freeze", tuple(ks), self.ks[0], conditions)
        if (conditions.samples or 1) > 1 and "generate" in frozen[0].definition["needs"]:
            raise InputError(f"{self.name} takes its samples from `repeats` in its file. Leave out --samples.")
        return frozen
