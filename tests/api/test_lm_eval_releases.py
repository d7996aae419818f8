"""`evalq import` on model-written files in the layouts of lm-eval's releases."""

import json
import math
from pathlib import Path

import pytest

import evalq
from tests.needs import shared
from tests.support.training import names

STAMP = "2024-10-08T10-00-00.000001"


def write(folder, results, model_args="pretrained=org/tiny", file=f"results_{STAMP}.json", without=(), **fields):
    content = {
        "results": results,
        "n-shot": dict.fromkeys(results, 0),
        "n-samples": {task: {"original": 6, "effective": 6} for task in results},
        "config": {"model": "hf", "model_args": model_args, "limit": None, "num_fewshot": 5},
        "date": 1728381600.0,
    }
    Path(folder).mkdir(parents=True)
    Path(folder, file).write_text(json.dumps({k: v for k, v in (content | fields).items() if k not in without}))


def log(folder, task, metric, *by_filter):
    sample = {"target": "7", "arguments": {"gen_args_0": {"arg_0": "Q", "arg_1": {}}}, "resps": [["7"]]}
    rows = [
        sample | {"doc_id": n, "filtered_resps": ["7"], metric: v} for each in by_filter for n, v in enumerate(each)
    ]
    Path(folder, f"samples_{task}_{STAMP}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def test_samples_that_name_no_filter_are_told_apart_by_their_order(run):
    write("old", {"sums": {"exact_match,strict-match": 2 / 6, "exact_match,flexible-extract": 1.0}})
    log("old", "sums", "exact_match", [1, 0, 0, 1, 0, 0], [1] * 6)
    run("import", "old")
    assert evalq.instances("lm-eval:org/tiny", task="sums")["correct"].sum() == 2


@pytest.mark.parametrize(
    ("suffix", "without", "k"), [(",none", ["n-samples"], 0), ("", ["n-samples", "n-shot", "date"], 5)]
)
def test_older_releases_are_imported(run, suffix, without, k):
    scores = {f"acc{suffix}": 0.25, f"acc_stderr{suffix}": math.sqrt(0.25 * 0.75 / 199)}
    write("old", {"quiz": scores, "prose": {f"bits_per_byte{suffix}": 1.5}}, file="results.json", without=without)
    assert "2 results added" in run("import", "old")[0]
    Path("old/results.json").touch()
    assert "2 already here" in run("import", "old")[0]
    found = {row.benchmark: (row.k, row.n, row.value) for row in evalq.scores("lm-eval:org/tiny").itertuples()}
    assert found == {"quiz": (k, 200, 0.25), "prose": (k, 1, 1.5)}
    assert "does not say how many" in run("report", "lm-eval:org/tiny")[0]


def test_other_weights_under_one_name_are_other_models(run):
    variants = ["batch_size=4,load_in_4bit=False", "gguf_file=q4.gguf", "gguf_file=q8.gguf", "load_in_4bit=True"]
    for at, variant in enumerate([*variants, "subfolder=step/2"]):
        write(f"old/{at}", {"quiz": {"acc,none": at / 10}}, f"pretrained=org/tiny,{variant}")
    run("import", "old")
    ends = ["", "+gguf_file=q4.gguf", "+gguf_file=q8.gguf", "+load_in_4bit", "+subfolder=step_2"]
    assert sorted(names()) == [f"lm-eval:org/tiny{end}" for end in ends]
    assert [evalq.scores(f"lm-eval:org/tiny{end}")["value"].item() for end in ends] == [0, 0.1, 0.2, 0.3, 0.4]


def test_a_metric_that_is_better_when_lower_keeps_its_name(run, read):
    for model, errors in (("good", [0, 1, 0, 1, 0, 1]), ("bad", [8, 9, 9, 8, 9, 9])):
        results = {"quiz": {"errors,none": sum(errors) / 6}}
        write(model, results, f"pretrained={model}", higher_is_better={"quiz": {"errors": False}})
        log(model, "quiz", "errors", errors)
        run("import", model)
    (cell,) = read("compare", "lm-eval:good", "lm-eval:bad", code=1)["cells"]
    assert (cell["metric"], cell["verdict"]) == ("errors", "regressed")


def test_files_that_older_releases_wrote(run):
    run("import", shared("data/replies/lm-eval"))
    scores = evalq.scores("lm-eval:*").query("headline").set_index(["model", "benchmark"])
    assert scores.loc[("lm-eval:EleutherAI/pythia-v1.1-70m@step1000", "arc_easy"), "n"] == 2376
    assert scores.loc[("lm-eval:meta-llama/Meta-Llama-3-8B-Instruct", "gsm8k"), "n"] == 1319
    assert evalq.instances("lm-eval:acme/m045", task="gsm8k")["correct"].sum() == 2
