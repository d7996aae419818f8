"""Model-written rows in the files' own form, for the benchmarks of model cards whose rows may not be shared.

`write(folder)` makes a data folder that holds them as a copy of the hub would.
"""

import base64
import csv
import json
import pickle
import zlib

import pyarrow as pa
import pyarrow.parquet

from evalq.tasks.packing import unpack
from tests.support.data_files import write_rows
from tests.support.scripted import Scripted, records

SUM = "import sys\nprint(sum(map(int, sys.stdin.read().split())))\n"
DOUBLE = (
    "class Solution:\n    def double(self, items: List[int], add: int):\n        return [2 * n + add for n in items]\n"
)


def problem(number, date="2025-03-01T00:00:00", function=False):
    if function:
        tests = [{"input": f"[{n}, 1]\n0", "output": f"[{2 * n}, 2]", "testtype": "functional"} for n in range(3)]
    else:
        tests = [
            {"input": f"{n}\n{number}\n", "output": f"{n + number}\n", "testtype": "stdin"} for n in (1, 2, 424242)
        ]
    return {
        "question_title": f"Problem {number}",
        "question_content": f"Double each item, and add {number}." if function else f"Add two numbers ({number}).",
        "platform": "leetcode" if function else "atcoder",
        "question_id": f"made_{number}",
        "contest_id": "made",
        "contest_date": date,
        "starter_code": DOUBLE.rpartition("return")[0] if function else "",
        "difficulty": "easy",
        "public_test_cases": json.dumps(tests[:1]),
        "private_test_cases": base64.b64encode(zlib.compress(pickle.dumps(json.dumps(tests[1:])))).decode(),
        "metadata": json.dumps({"func_name": "double"} if function else {}),
    }


def _csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def _parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)


def write(folder):
    numbers = range(2, 14)
    gpqa = [
        {"Question": f'What is {n} "times" {n}?\n', "Correct Answer": f"{n * n} ", "High-level domain": "Physics"}
        | {f"Incorrect Answer {at}": str(n * n + at) for at in (1, 2, 3)}
        for n in numbers
    ]
    _csv(folder / "Idavidrein/gpqa/gpqa_diamond.csv", gpqa)
    sums = [{"id": n, "problem": f"What is {n} + {n}?", "answer": 2 * n} for n in numbers]
    write_rows(folder / "math-ai/aime26/aime2026.jsonl", sums)
    halves = [
        {"problem_idx": n, "problem": f"Halve the root of {n}.", "answer": f"\\frac{{\\sqrt{{{n}}}}}{{2}}"}
        for n in numbers
    ]
    for name in ("feb_2025", "nov_2025", "feb_2026"):
        _parquet(folder / f"MathArena/hmmt_{name}/data/train-00000-of-00001.parquet", halves)
    for locale, word in (("DE-DE", "Wie viel ist"), ("JA-JP", "計算せよ"), ("PL-PL", "Ile to")):
        options = [{letter: str(n + at - n % 4) for at, letter in enumerate("ABCD")} for n in numbers]
        asked = [(f"{word} {n} + 0?", each, "ABCD"[n % 4]) for n, each in zip(numbers, options, strict=True)]
        rows = [
            {"": at, "Question": q, **each, "Answer": gold, "Subject": "sums"}
            for at, (q, each, gold) in enumerate(asked)
        ]
        _csv(folder / f"openai/MMMLU/test/mmlu_{locale}.csv", rows)
        rows = [
            {
                "sample_id": f"sums/{at}",
                "question": q,
                "answer": gold,
                **{f"option_{k.lower()}": v for k, v in each.items()},
            }
            for at, (q, each, gold) in enumerate(asked)
        ]
        for split, kept in (("test", rows[:6]), ("dev", rows[6:])):
            _parquet(folder / f"CohereLabs/Global-MMLU-Lite/{locale[:2].lower()}/{split}-00000-of-00001.parquet", kept)
    code = folder / "livecodebench/code_generation_lite"
    write_rows(code / "test.jsonl", [problem(1, "2023-06-01T00:00:00")])
    write_rows(code / "test4.jsonl", [problem(2, "2024-07-31T00:00:00"), problem(3, "2024-08-01T00:00:00")])
    write_rows(
        code / "test6.jsonl", [problem(4, "2025-01-31T00:00:00"), *(problem(n, function=n > 6) for n in range(5, 9))]
    )
    return folder


def answered(frozen, reply):
    """The instances, when the model makes `reply(gold)` of each one's gold answer."""
    model, golds = Scripted(), [item["example"] for shard in frozen.shards for item in unpack(shard.blob.data)["items"]]
    by_question = {example["context"]: example["targets"][0] for example in golds}

    def write(prompt):
        prompt = prompt.removesuffix("<assistant>")
        return reply(next(gold for question, gold in by_question.items() if prompt.endswith(question)))

    model.write = write
    return [record.instance for record in records(frozen, model)]
