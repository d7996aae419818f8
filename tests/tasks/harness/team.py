"""A team's folder of lm-eval tasks, on model-written rows."""

import json
from pathlib import Path

import yaml

from evalq.tasks.harness.installed import tasks_folder
from tests.tasks.files import example_rows

_COLOURS = ("red", "green", "dark blue")
ROWS = [
    {
        "question": f"What colour is box {n}?",
        "answer": _COLOURS[n % 3],
        "label": n % 3,
        "odd": n % 2,
        "asked": f"2024-01-{n + 1:02} 10:00:00",
        "text": f"Box {n} stands in the hall , and it is {_COLOURS[n % 3]} .",
    }
    for n in range(14)
]
UTILS = """
import json, statistics, sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
import team_words

PENALTIES = json.loads((Path(__file__).parent / "penalties.json").read_text())

def later_rows(dataset):
    return dataset.filter(lambda row: row["label"] > 0)

def judge(doc, results):
    scores = {"errors": PENALTIES["wrong"] * (doc["answer"] not in team_words.tidy(results[0]))}
    scores |= {"length": len(results[0]) + doc["asked"].day, "maybe": float("nan") if doc["odd"] else doc["label"]}
    return scores | ({"on_odd": doc["label"] / 2} if doc["odd"] else {})

def spread(values):
    return statistics.pstdev(values)
"""
_CHOICE = """
output_type: multiple_choice
doc_to_text: "Q: {{question}}\\nA:"
doc_to_choice: [red, green, dark blue]
doc_to_target: label
"""
_WRITTEN = """
doc_to_text: "Q: {{question}}\\nA:"
doc_to_target: answer
generation_kwargs: {until: ["\\n"], max_gen_toks: 6}
"""
TASKS = {
    "colours": _CHOICE + """
description: "Name the colour.\\n\\n"
metric_list: [{metric: acc}, {metric: acc_norm}, {metric: acc_mutual_info}, {metric: brier_score}, {metric: mcc}]
""",
    "later_colours": _CHOICE + "process_docs: !function utils.later_rows\nmetric_list: [{metric: acc}]\ntag: small",
    "begun": _CHOICE + "gen_prefix: It is\nmetric_list: [{metric: acc}]\ntag: small",
    "no_prompt": """
output_type: multiple_choice
doc_to_text: ""
doc_to_choice: '{{["Box " ~ label ~ " is even.", "Box " ~ label ~ " is odd."]}}'
doc_to_target: odd
metric_list: [{metric: f1}, {metric: mcc}]
""",
    "judged": _WRITTEN + """
process_results: !function utils.judge
metric_list:
  - {metric: errors, aggregation: mean, higher_is_better: false}
  - {metric: on_odd, aggregation: mean, higher_is_better: true}
  - {metric: maybe, aggregation: nanmean, higher_is_better: true}
""",
    "spread": _WRITTEN + """
process_results: !function utils.judge
metric_list:
  - {metric: length, aggregation: !function utils.spread, higher_is_better: false}
  - {metric: errors, aggregation: median, higher_is_better: false}
  - {metric: on_odd, aggregation: mean, higher_is_better: true}
  - {metric: maybe, aggregation: nanmean, higher_is_better: true}
""",
    "voted": _WRITTEN + """
repeats: 3
metric_list: [{metric: exact_match}]
filter_list:
  - {name: first, filter: [{function: take_first}]}
  - name: vote
    filter: [{function: regex, regex_pattern: "(red|green)"}, {function: majority_vote}, {function: take_first}]
""",
    "retold": _WRITTEN.replace("target: answer", "target: text")
    + "metric_list: [{metric: bleu}, {metric: chrf}, {metric: ter}]",
}  # fmt: skip
GROUPS = {
    "by_size": {"task": ["colours", "small"], "aggregate_metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}]},
    "alike": {
        "task": ["by_size", {"task": "no_prompt", "num_fewshot": 1}],
        "aggregate_metric_list": [{"metric": "acc", "weight_by_size": False}, {"metric": "mcc"}],
    },
}
THEIRS = {
    "arc": ("arc/arc_easy", [example_rows.arc(n) for n in range(1, 13)]),
    "maths": ("gsm8k/gsm8k", [example_rows.gsm8k(n) for n in range(1, 13)]),
    "last_word": ("lambada/lambada_openai", [{"text": row["text"][:-2]} for row in ROWS]),
    "pages": ("wikitext/wikitext", [{"page": " ".join([row["text"]] * (at + 1))} for at, row in enumerate(ROWS[:9])]),
    "pronouns": ("winogrande/default", [example_rows.winogrande(n) for n in range(1, 13)]),
}


def _data(file, rows):
    file.write_text("\n".join(map(json.dumps, rows)))
    files = dict.fromkeys(("test", "train", "validation"), str(file))
    return {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": files}}


def write(folder: Path) -> Path:
    folder.mkdir(parents=True)
    (folder / "utils.py").write_text(UTILS)
    (folder / "team_words.py").write_text("def tidy(text):\n    return text.lower()\n")
    (folder / "penalties.json").write_text('{"wrong": 2}')
    base = _data(folder / "rows.jsonl", ROWS) | {"test_split": "test", "fewshot_split": "train"}
    (folder / "_base_yaml").write_text(yaml.safe_dump(base))
    for name, fields in TASKS.items():
        (folder / f"{name}.yaml").write_text(f"include: _base_yaml\ntask: {name}\n{fields}")
    for name, fields in GROUPS.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump({"group": name, **fields}))
    for name, (file, rows) in THEIRS.items():
        own = {"include": f"{tasks_folder() / file}.yaml", "task": name, "tag": []}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(own | _data(folder / f"{name}.jsonl", rows)))
    return folder
