"""Has the real lm-eval evaluate a tiny random model on made-up rows, with its own task files."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests import tiny
from tests.tasks.files import example_rows

_PASSAGES = [{"text": f"Passage {at} of the test ends in word{at}"} for at in range(24)]
_PAGES = [{"page": f"This is page {at}, which has few words."} for at in range(6)]
_PAIRS = [{"translation": {"de": f"Das ist Satz {at}.", "en": f"That is sentence {at}."}} for at in range(4)]
ROWS = {
    "lambada_openai": ("lambada/lambada_openai", _PASSAGES),
    "arc_easy": ("arc/arc_easy", [example_rows.arc(n) for n in range(1, 25)]),
    "gsm8k": ("gsm8k/gsm8k", [example_rows.gsm8k(n) for n in range(1, 5)]),
    "wikitext": ("wikitext/wikitext", _PAGES),
    "wmt16-de-en": ("translation/wmt16_de-en", _PAIRS),
    "mmlu_anatomy": ("mmlu/default/mmlu_anatomy", [example_rows.mmlu(n) for n in range(1, 9)]),
    "mmlu_astronomy": ("mmlu/default/mmlu_astronomy", [example_rows.mmlu(n) for n in range(9, 14)]),
}
_GROUP = {
    "group": "two_subjects",
    "task": ["mmlu_anatomy", "mmlu_astronomy"],
    "aggregate_metric_list": [{"metric": "acc", "weight_by_size": True}],
}
TASKS = [*(name for name in ROWS if name not in _GROUP["task"]), _GROUP["group"]]


def write(folder):
    """Gives the checkpoint. lm-eval's output is in `logged`, with samples, and in `plain`, at k = 2 without."""
    theirs, tasks = Path(find_spec("lm_eval").origin).parent / "tasks", folder / "tasks"
    tasks.mkdir()
    for name, (config, rows) in ROWS.items():
        (data := folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        files = {"data_files": dict.fromkeys(("test", "train", "validation", "dev"), str(data))}
        task = {"include": f"{theirs / config}.yaml", "dataset_path": "json", "dataset_name": None}
        (tasks / f"{name}.yaml").write_text(json.dumps(task | {"task": name, "tag": [], "dataset_kwargs": files}))
    (tasks / "group.yaml").write_text(json.dumps(_GROUP))
    checkpoint = folder / "run7/checkpoint-10"
    tiny.model().save_pretrained(checkpoint)
    tiny.tokenizer().save_pretrained(checkpoint)
    common = ["lm-eval", "run", "--model", "hf", "--model_args", f"pretrained={checkpoint},token=hf_madeupsecret"]
    common += ["--include_path", str(tasks), "--device", "cpu", "--batch_size", "8", "--gen_kwargs", "max_gen_toks=8"]
    runs = [
        [*common, "--tasks", ",".join(TASKS), "--num_fewshot", "0", "--output_path", "logged", "--log_samples"],
        [*common, "--tasks", "arc_easy", "--num_fewshot", "2", "--output_path", "plain"],
    ]
    code = f"import sys; from lm_eval.__main__ import cli_evaluate\nfor sys.argv in {runs}: cli_evaluate()"
    offline = {"HF_HOME": str(folder / "cache"), "HF_HUB_OFFLINE": "1", "DISABLE_MULTIPROC": "1"}
    subprocess.run([sys.executable, "-c", code], cwd=folder, env=os.environ | offline, check=True)
    return checkpoint
