"""The files of a job's run: its instances, their short form, and the scores of its parts."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from evalq.results.records.scores import Result
from evalq.results.reports.transcripts import as_turns, reply
from evalq.tasks.packing import zstd
from evalq.tasks.records import Instance
from evalq.tasks.tables.members import published_score

Instances = Callable[[], Iterator[Instance]]
WHOLE_PROMPTS = 50_000_000
"""Characters of prompts that `instances.json` holds whole. A browser has to load that file."""
_PROMPT_END, _QUESTION_END, _GOLD_START = 1000, 110, 60


def write_job(result: Result, instances: Instances, folder: Path) -> None:
    """A private benchmark's rows are left out."""
    if not result.run.private:
        _write_instances(instances, folder)
    summary, k = result.summary, result.run.k
    parts = [
        {"table": name, "n": part.n, summary.metric: part.score.value, "low": part.score.low, "high": part.score.high}
        | part.baselines
        | {"tabula_8b": published_score(name, k)}
        for name, part in summary.parts.items()
    ]
    if listed := [*parts, *({"table": name, "n": 0, "left_out": why} for name, why in summary.left_out.items())]:
        _write_table(folder / "tables.json", listed)


def _write_instances(instances: Instances, folder: Path) -> None:
    whole = sum(len(instance.prompt) for instance in instances()) <= WHOLE_PROMPTS
    if not whole:
        with zstd.open(folder / "prompts.jsonl.zst", "wt", encoding="utf-8") as file:
            file.writelines(json.dumps({"id": each.id, "prompt": each.prompt}) + "\n" for each in instances())
    rows, answers = [], []
    for instance in instances():
        row = dict(vars(instance))
        if instance.messages:
            row["messages"] = as_turns(instance.messages) if whole else _end(as_turns(instance.messages), _PROMPT_END)
        if not whole and len(instance.prompt) > _PROMPT_END:
            row["prompt"] = "[all of it is in prompts.jsonl.zst] " + _end(instance.prompt, _PROMPT_END)
        scores = row.pop("scores")
        del row["samples"]  # their thoughts would be too much for a browser
        rows.append(row | scores)
        answers.append(_side_by_side(instance))
    if rows:
        _write_table(folder / "instances.json", rows)
        _write_table(folder / "answers.json", answers)


def _end(text: str, length: int) -> str:
    return text if len(text) <= length else "…" + text[-length:]


def _side_by_side(instance: Instance) -> dict[str, str]:
    """MLflow joins runs on a table's first column, and shows only that and `output`.

    The first column scrolls out of view, so a wrong output repeats the gold answer.
    """
    question = _end(as_turns(instance.messages) if instance.messages else instance.prompt, _QUESTION_END)
    gold = instance.gold if len(instance.gold) <= _GOLD_START else instance.gold[:_GOLD_START] + "…"
    mark = {True: "✓ right: ", False: "✗ wrong: ", None: ""}[instance.correct]
    lines = [mark + reply(instance), f"gold: {gold}" if gold and not instance.correct else ""]
    lines += [f"why: {instance.explanation}"] if instance.explanation else []
    return {
        "instance": f"{instance.id}: {question}" + f" → gold: {gold}" * bool(gold),
        "output": " · ".join(filter(None, lines)),
        "prompt": instance.prompt[-200:],
    }


def _write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    path.write_text(json.dumps({"columns": columns, "data": [[row.get(name) for name in columns] for row in rows]}))
