"""A card's scores in the forms that others read: the hub's two kinds of metadata, and Every Eval Ever's JSON."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import yaml

from evalq.results.display import number
from evalq.results.records.scores import DEFAULT_BACKEND, Estimate, Result, Run
from evalq.results.reports.card.table import Card, CardRow, is_whole
from evalq.results.reports.published import is_built_in
from evalq.tasks.builtin.catalogue import TASK_FIELDS
from evalq.tasks.packing import digest

EEE_SCHEMA = "0.3.0"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_PINNED = re.compile(rf"({_HUB_ID.pattern})@([0-9a-f]{{40}})/")


@dataclass(frozen=True)
class _Score:
    row: CardRow
    result: Result
    score: Estimate
    n: int
    dataset: str | None
    """Its id on the hub."""
    revision: str | None
    """Known only if the rows came from the hub."""
    settings: str

    @property
    def shown(self) -> float:
        return float(number(self.row.line.measure, self.score.value))

    @property
    def date(self) -> str:
        return datetime.fromtimestamp(int(self.result.finished), UTC).isoformat()


def _dataset(run: Run) -> tuple[str | None, str | None]:
    if pinned := _PINNED.match(run.split):
        return pinned[1], pinned[2]
    data = TASK_FIELDS.get(run.benchmark, {}).get("data") if is_built_in(run) else None
    return (data.get("hub", "").partition("@")[0] or None if isinstance(data, dict) else None), None


def _scores(card: Card, model: str) -> Iterator[_Score]:
    for row in card.rows:
        if score := row.entries[model].score:
            result = card.report.grid[row.line.benchmark, row.line.k][model]
            yield _Score(row, result, score, row.line.n[model], *_dataset(result.run), ", ".join(card.settings(result)))


def _file_name(name: str) -> str:
    """A name that is safe as one part of a path. One that lost more than its slashes gets a suffix."""
    plain = name.replace("/", "__")
    safe = re.sub(r"[^\w.-]+", "_", plain, flags=re.ASCII).lstrip(".-")[:100]
    return safe if safe == plain and "__" not in name else f"{safe}_{digest(name)[:6]}"


def metadata_files(card: Card) -> dict[PurePath, str]:
    """The files' contents by their paths, in a folder for each model."""
    from huggingface_hub import EvalResultEntry, eval_result_entries_to_yaml

    files = {}
    for model in card.models:
        if not (scores := list(_scores(card, model))):
            continue
        folder = PurePath(_file_name(model))
        files[folder / "model-index.yaml"] = _model_index(model, scores)
        files[folder / "every_eval_ever.json"] = json.dumps(_every_eval_ever(card, model, scores), indent=2) + "\n"
        # The hub puts these on a benchmark's public leaderboard, where a score on a part of it has no place.
        entries = [
            EvalResultEntry(
                each.dataset, each.row.line.benchmark, each.shown, each.revision, date=each.date,
                notes=f"{each.row.setup}; evalq {version('evalq')}, {each.settings}",
            )
            for each in scores
            if each.dataset and is_whole(each.result)
        ]  # fmt: skip
        if entries:
            listed = eval_result_entries_to_yaml(entries)
            files[folder / ".eval_results/evalq.yaml"] = yaml.safe_dump(listed, sort_keys=False, allow_unicode=True)
    return files


def _model_index(model: str, scores: list[_Score]) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    results = [
        EvalResult(
            task_type="text-generation",
            dataset_type=each.dataset or each.row.line.benchmark,
            dataset_name=each.row.line.benchmark,
            dataset_revision=each.revision,
            metric_type=each.row.line.metric,
            metric_value=each.shown,
            # Benchmarks that share a data set are joined under the first one's name, so each metric names its own.
            metric_name=f"{each.row.line.benchmark}: {each.row.setup}",
            metric_args={"num_few_shot": each.row.line.k, "settings": each.settings},
        )
        for each in scores
    ]
    return ModelCardData(model_name=model, eval_results=results).to_yaml() + "\n"


def _every_eval_ever(card: Card, model: str, scores: list[_Score]) -> dict[str, Any]:
    """What evalq cannot know, such as who ran it and whether the weights are open, is given as unknown."""
    run, now = scores[0].result.run, str(int(time.time()))
    identity = run.source if _HUB_ID.fullmatch(run.source) else model
    deployment = "self_deployed" if run.backend in (DEFAULT_BACKEND, "vllm", "baseline") else "unknown"
    details = {"deployment_type": deployment, "model_availability": "unknown", "fingerprint": run.fingerprint}
    source = {"source_type": "evaluation_run", "source_organization_name": "unknown", "evaluator_relationship": "other"}
    return {
        "schema_version": EEE_SCHEMA,
        "evaluation_id": f"evalq/{identity}/{now}",
        "retrieved_timestamp": now,
        "source_metadata": {"source_name": "evalq", **source},
        "eval_library": {"name": "evalq", "version": version("evalq")},
        "model_info": {"name": model, "id": identity, "additional_details": details},
        # The schema has no word for a metric whose direction is not known.
        "evaluation_results": [_result(card, each) for each in scores if not each.row.line.why_unranked],
    }


def _result(card: Card, each: _Score) -> dict[str, Any]:
    line, score, decoding = each.row.line, each.score, card.decoding(each.result)
    source = {"source_type": "hf_dataset", "hf_repo": each.dataset} if each.dataset else {"source_type": "other"}
    metric: dict[str, Any] = {"metric_name": line.metric, "lower_is_better": line.is_loss}
    metric |= {"evaluation_description": f"{each.row.setup}. {line.measure.about}".strip()}
    if line.measure.kind == "share":
        metric |= {"metric_unit": "proportion", "score_type": "continuous", "min_score": 0, "max_score": 1}
    uncertainty: dict[str, Any] = {"num_samples": each.n}
    if score.stderr is not None:
        uncertainty["standard_error"] = {"value": score.stderr}
    if score.low is not None:
        uncertainty["confidence_interval"] = {"lower": score.low, "upper": score.high, "confidence_level": 0.95}
    arguments: dict[str, Any] = {"temperature": decoding.temperature, "top_p": decoding.top_p}
    arguments |= {"top_k": decoding.top_k or None, "reasoning": decoding.thinking}
    arguments |= {"max_tokens": decoding.max_tokens} if decoding.max_tokens else {}
    details = {"num_few_shot": line.k, "samples": decoding.samples, "settings": each.settings}
    details |= {"whole_benchmark": str(is_whole(each.result)).lower()}
    generation: dict[str, Any] = {} if each.result.run.imported else {"generation_args": arguments}
    return {
        "evaluation_result_id": f"{line.benchmark}/k{line.k}/{line.metric}",
        "evaluation_name": line.benchmark,
        "evaluation_timestamp": each.date,
        "source_data": {"dataset_name": line.benchmark, **source},
        "metric_config": metric,
        "score_details": {"score": score.value, "uncertainty": uncertainty},
        "generation_config": generation | {"additional_details": {name: str(value) for name, value in details.items()}},
    }
