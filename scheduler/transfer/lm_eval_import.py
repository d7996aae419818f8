"""Reads what lm-evaluation-harness writes to its --output_path, as finished jobs.

The scores are lm-eval's own. Logged samples become the job's instances, and its headline can be tested where they add
up to lm-eval's score. A group with a score of its own, such as MMLU, is one benchmark whose tasks are its parts.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from evalq.errors import InputError, describe, redact
from evalq.results.records import storage
from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Cost, Estimate, Part, Run, Summary
from evalq.results.statistics import jackknife
from evalq.scheduler.models.inspection import step_of
from evalq.scheduler.models.names import IMPORTED, check_name
from evalq.scheduler.models.refs import Naming
from evalq.scheduler.queue.jobs import VERSION, JobSpec
from evalq.scheduler.transfer.exports import MAX_BYTES, ExportedJob, ExportedRecords, ExportedRun
from evalq.scheduler.transfer.lm_eval_releases import in_newest_layout, is_results_file
from evalq.tasks.builtin.catalogue import LM_EVAL_NAMES
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.text import check_file
from evalq.tasks.harness import names
from evalq.tasks.harness.samples import Sample, is_number
from evalq.tasks.metrics import METRICS
from evalq.tasks.packing import digest, unpack
from evalq.tasks.records import Instance, Outcome, Record, Statistics
from evalq.tasks.scorers import bleu

_STAMPED = re.compile(r".*_(\d{4}-\d\d-\d\dT[\d.-]+)\.json")
_OF_WEIGHTS = re.compile(r"gguf_file|subfolder|delta|load_in_\dbit|bnb_\w+|\w*gptq\w*|quantization\w*|lora_local_path")
"""The --model_args that choose other weights under the same name."""
_SECRET = re.compile(r"(?i)(token|key|secret|password|headers?)$")
_SHARD = 256

Json = Mapping[str, Any]


def may_be(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".json"


def read(path: Path, say: Callable[[str], None]) -> list[ExportedJob]:
    """Of one results file, or of all under a folder."""
    found = (
        file
        for file in path.rglob("*.json")
        if _STAMPED.fullmatch(file.name) or (file.is_file() and is_results_file(file))
    )
    files = sorted(found) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no results_DATE.json of lm-eval. Give its --output_path, or an export's file.")
    jobs: list[ExportedJob] = []
    for file in files:
        check_file(file, MAX_BYTES)
        try:
            jobs += _ResultsFile(file, in_newest_layout(json.loads(file.read_bytes()))).jobs(say)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise InputError(
                f"{file} or its samples are damaged, or not lm-eval's ({describe(error)[:160]}). Nothing was imported. "
                "Copy them again, or move them away."
            ) from None
    if not jobs:
        raise InputError(f"{path} holds no score. Give the output of an lm-eval run without --predict_only.")
    return jobs


def _metric_name(metric: str, applied: str, first: str) -> str:
    """A metric under the first filter keeps its name, and under another it gets that filter's too."""
    name = metric if applied == first else re.sub(r"\W", "_", f"{metric}_{applied}")
    return names.IMPORTED.get(name, name)


def _estimate(name: str, value: float, stderr: Any) -> Estimate:
    if not (is_number(stderr) and stderr):
        return Estimate(value)
    kind = METRICS[name].kind
    low, high = (-math.inf if kind == "score" else 0), (1 if kind == "share" and value <= 1 else math.inf)
    return Estimate(value, stderr, max(value - 1.96 * stderr, low), min(value + 1.96 * stderr, high))


@dataclass(frozen=True)
class _Headline:
    name: str
    metric: str
    """What lm-eval calls it."""
    filter: str

    def statistics(self, value: Any) -> Statistics:
        """From what lm-eval logged for one sample."""
        needs = METRICS[self.name].needs
        if self.name in bleu.NAMES:
            return {self.name: bleu.sentence_statistics(self.name, value[1], value[0], "en"), "weight": 1}
        terms = list(map(float, value if isinstance(value, list) else (value, 1)))
        bridged = zip(names.columns(self.metric, self.filter), terms, strict=True)  # as a task run through lm-eval has
        return {"weight": 1, **dict(zip(needs, terms, strict=True)), **dict(bridged)}


@dataclass(frozen=True)
class _ResultsFile:
    path: Path
    content: Json

    @cached_property
    def _arguments(self) -> dict[str, str]:
        """Those of --model_args that are no secret."""
        given = self.content["config"].get("model_args") or {}
        pairs = given.items() if isinstance(given, dict) else (each.partition("=")[::2] for each in given.split(","))
        return {name: redact(str(value)) for name, value in pairs if name and not _SECRET.search(name)}

    @cached_property
    def _naming(self) -> Naming:
        """As `submit` would name it, though its folder may be on another machine."""
        arguments, fallback = self._arguments, self.content.get("model_name") or self.content["config"]["model"]
        source = str(PurePosixPath(arguments.get("peft") or arguments.get("pretrained") or redact(fallback)))
        folder, variant = PurePosixPath(source), self._variant
        if (step := step_of(folder.name)) is not None and folder.parent.name:
            series = IMPORTED + folder.parent.name + variant
            return Naming(f"{series}/{folder.name}", IMPORTED + source + variant, series, step)
        source += f"@{arguments['revision']}" if arguments.get("revision", "main") != "main" else ""
        return Naming(
            IMPORTED + (folder.name if folder.is_absolute() else source) + variant, IMPORTED + source + variant
        )

    @property
    def _variant(self) -> str:
        """What tells these weights from others of the same source, such as `+load_in_4bit`."""
        chosen = {name: value for name, value in sorted(self._arguments.items()) if _OF_WEIGHTS.fullmatch(name)}
        words = [
            name if value.lower() == "true" else f"{name}={value}"
            for name, value in chosen.items()
            if value.lower() not in ("", "false", "none")
        ]
        text = "".join("+" + re.sub(r"[^\w.=-]+", "_", word) for word in words)
        return text if len(text) <= 100 else f"{text[:90]}-{digest(words)[:8]}"

    def jobs(self, say: Callable[[str], None]) -> Iterator[ExportedJob]:
        check_name(self._naming.name)
        inner = {task for tasks in self.content.get("group_subtasks", {}).values() for task in tasks}
        todo = [name for name in self.content["results"] if name not in inner]
        for name in todo:
            if found := self._scores(name):
                yield self._job(name, *found)
            elif members := self._members(name):
                todo += [member for member in members if member not in todo]
            else:
                say(f"{name} in {self.path} has no score, so it is left out")

    def _members(self, name: str) -> list[str]:
        return list(self.content.get("group_subtasks", {}).get(name, ()))

    def _tasks(self, name: str) -> list[str]:
        return [task for member in self._members(name) for task in self._tasks(member)] or [name]

    def _scores(self, task: str) -> tuple[dict[str, Estimate], _Headline] | None:
        given, scores, origins = self.content["results"].get(task, {}), {}, {}
        listed = [key.split(",", 1) for key in given if "," in key and "_stderr," not in key and is_number(given[key])]
        for metric, applied in listed:
            name = _metric_name(metric, applied, listed[0][1])
            scores[name] = _estimate(name, given[f"{metric},{applied}"], given.get(f"{metric}_stderr,{applied}"))
            origins[name] = _Headline(name, metric, applied)
        of_tasks = [self._keys(each) for each in self._tasks(task)]
        common = [name for name, own in origins.items() if all([own.metric, own.filter] in keys for keys in of_tasks)]
        return (scores, origins[names.headline(common or list(scores))]) if scores else None

    def _keys(self, task: str) -> list[list[str]]:
        """Each metric and filter of a task, in the order that lm-eval computed them."""
        return [key.split(",", 1) for key in self.content["results"].get(task, {}) if "," in key]

    def _directions(self, task: str) -> dict[str, bool]:
        """What lm-eval says of the metrics whose direction evalq does not know by their name."""
        stated = self.content.get("higher_is_better", {}).get(task) or {}
        keys = self._keys(task)
        named = {_metric_name(metric, applied, keys[0][1]): stated.get(metric) for metric, applied in keys}
        return {name: up for name, up in named.items() if isinstance(up, bool) and METRICS[name].kind == "score"}

    def _size(self, task: str) -> int:
        return int(self.content["n-samples"][task]["effective"])

    def _samples(self, task: str, applied: str) -> list[Json]:
        stamp = _STAMPED.fullmatch(self.path.name)
        file = self.path.with_name(f"samples_{task}_{stamp and stamp[1]}.jsonl".replace("/", "_"))
        if not file.exists():
            return []
        check_file(file, MAX_BYTES)
        with file.open("rb") as lines:
            rows = [json.loads(line) for line in lines if line.strip()]
        by_document: dict[int, list[Json]] = defaultdict(list)
        for row in rows:
            by_document[row["doc_id"]] += [row] if row.get("filter", applied) == applied else []
        # Before 0.4.6 a sample does not name its filter. A document is then logged under each filter in turn.
        place = list(dict.fromkeys(name for _, name in self._keys(task))).index(applied)
        samples = {
            number: found[0 if "filter" in found[0] else place] for number, found in by_document.items() if found
        }
        if len(samples) != (self._size(task) or len(samples)):
            raise ValueError(f"{file.name} has {len(samples):,} of {self._size(task):,} samples")
        return [samples[number] for number in sorted(samples)]

    def _records(self, name: str, headline: _Headline, k: int) -> tuple[list[Record], str]:
        """Also a hash of what was asked. There are none unless every task has its samples."""
        records, asked = [], []
        for task in self._tasks(name):
            if not (samples := self._samples(task, headline.filter)):
                return [], ""
            metrics = [metric for metric, _ in self._keys(task)]
            for sample in samples:
                instance = _instance(sample, headline, k, "" if task == name else task, metrics)
                sums: Statistics = {"weight": 1}
                with suppress(KeyError, TypeError, ValueError):  # a metric that is no sum, such as F1
                    sums = headline.statistics(sample[headline.metric])
                records.append(Record(instance, sums, instance.id, instance.part))
                texts = [
                    text for each in sample["arguments"].values() for text in each.values() if isinstance(text, str)
                ]
                asked.append(digest([instance.id, instance.gold, texts]))
        summable = all(record.statistics.keys() == records[0].statistics.keys() for record in records)
        return records if summable else [replace(each, statistics={"weight": 1}) for each in records], digest(asked)

    def _conditions(self, n: int) -> Conditions:
        config, seed = self.content["config"], self.content["config"].get("fewshot_seed")
        limit = config.get("limit") and int(config["limit"] if config["limit"] >= 1 else n)
        chat, system = bool(self.content.get("chat_template")), self.content.get("system_instruction")
        return Conditions(
            "harness", Conditions.seed if seed is None else seed, limit, chat_template=chat, system=system
        )

    def _setup(self, task: str) -> list[Any]:
        """What is known of the prompts where no samples were logged."""
        config = self.content.get("configs", {}).get(task, {})
        fields = [config.get(name) for name in ("dataset_path", "dataset_name", "doc_to_text", "description")]
        return [task, self._size(task), self.content.get("versions", {}).get(task), *fields]

    def _job(self, name: str, scores: dict[str, Estimate], headline: _Headline) -> ExportedJob:
        content, naming, tasks = self.content, self._naming, self._tasks(name)
        k, n = int(content["n-shot"].get(name, content["n-shot"].get(tasks[0])) or 0), sum(map(self._size, tasks))
        records, asked = self._records(name, headline, k)
        n = len(records) or n
        shards = _stored(records)
        tool = f"lm-eval {content.get('lm_eval_version', '')}".strip()
        notes = [f"imported from {tool}" + ("" if shards else ", without samples")]
        notes += [] if n else ["its file does not say how many instances were scored, so n is given as 1"]
        if measured := _measured(headline.name, scores[headline.name].value, shards):
            scores = scores | {headline.name: measured}
        elif shards:  # nothing may be tested on other numbers than those shown
            shards = _stored([replace(record, statistics={"weight": 1}) for record in records])

        conditions, finished = self._conditions(n), float(content.get("date") or self.path.stat().st_mtime)
        data = asked or digest([k, str(conditions), *map(self._setup, tasks)])
        dtype = str(content["config"].get("model_dtype") or self._arguments.get("dtype") or "unknown")
        dtype, weights = dtype.removeprefix("torch."), digest([naming.source, content["config"].get("model_sha") or ""])
        spec = JobSpec(VERSION, weights, dtype, data, "harness", k, conditions.seed, conditions.limit)
        spec = replace(
            spec, backend="lm-eval", options=digest([name, float(content.get("date") or 0), content["results"][name]])
        )
        benchmark = LM_EVAL_NAMES.get(name, name)
        run = Run(spec.key, naming.name, weights, benchmark, k, conditions, dtype, data, source=naming.source)
        run = replace(run, series=naming.series, step=naming.step, notes=tuple(notes), imported=tool)
        run = replace(run, higher_is_better=self._directions(name))

        parts = {
            task: Part(self._size(task), found[0][headline.name])
            for task in tasks
            if task != name and (found := self._scores(task)) and headline.name in found[0]
        }
        environment = {"device": str(content["config"].get("device") or "unknown")}
        environment["model_args"] = ",".join(map("=".join, self._arguments.items()))
        summary = Summary(headline.name, n or 1, scores, parts=parts, shots=k, environment=environment)
        common: Json = {"format": storage.FORMAT, "cost": Cost(), "environment": {}, "finished": finished}
        return ExportedJob(
            spec=spec,
            summary=summary,
            finished=finished,
            runs=[ExportedRun(run=replace(run, metrics=tuple(scores)), submitted=finished)],
            records=[
                ExportedRecords.model_validate({**vars(shard), **common, "prompts": shard.prompts.hash, "number": at})
                for at, shard in enumerate(shards)
            ],
            prompts={shard.prompts.hash: shard.prompts.data for shard in shards},
        )


def _stored(records: list[Record]) -> list[storage.Stored]:
    return [storage.store(Outcome(records[at : at + _SHARD])) for at in range(0, len(records), _SHARD)]


def _measured(name: str, reported: float, shards: list[storage.Stored]) -> Estimate | None:
    """The score with evalq's interval, if the instances add up to what lm-eval reported."""
    sample = InstanceStats.of([unpack(shard.statistics) for shard in shards])
    if not set(METRICS[name].needs) <= sample.columns.keys():
        return None
    found = jackknife.estimate(METRICS[name], sample)
    return replace(found, value=reported) if math.isclose(found.value, reported, rel_tol=1e-6, abs_tol=1e-9) else None


def _instance(sample: Json, headline: _Headline, k: int, part: str, metrics: Iterable[str]) -> Instance:
    logged = Sample(
        [list(request.values()) for request in sample["arguments"].values()],
        sample["resps"],
        sample["filtered_resps"],
        str(sample["target"]),
        {name: sample[name] for name in metrics if name in sample},
    )
    name = f"{part}/{sample['doc_id']}" if part else str(sample["doc_id"])
    return logged.instance(name, part, k, headline.metric, is_share=METRICS[headline.name].kind == "share")
