"""`--protocol harness` against the real lm-eval on real rows, for the benchmarks beyond the suite `gpt3`.

One scripted model answers both tools, so any difference is one of prompts or of scoring.
"""

import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from evalq.tasks.builtin.catalogue import BENCHMARKS, SUITES
from evalq.tasks.requests import Generate, Score, ScoreText
from evalq.tasks.scorers import reading
from tests.needs import shared
from tests.support.data_files import data_folder
from tests.support.scripted import Scripted, freeze, records, scores
from tests.tasks.builtin.test_lm_eval import first_rows

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::(lm_eval|datasets|multiprocess|dill|sklearn)")]

ROWS, POOL = 16, 8
TASK_FILES = {
    "arc_easy": "arc/arc_easy",
    "arc_challenge": "arc/arc_challenge",
    "commonsense_qa": "commonsense_qa/default",
    "mmlu": "mmlu/default/mmlu_abstract_algebra",
    "race_high": "race/race",
    "social_iqa": "siqa/siqa",
    "squad2": "squadv2/squadv2",
    "truthfulqa": "truthfulqa/truthfulqa_mc2",
    "truthfulqa_mc1": "truthfulqa/truthfulqa_mc1",
    "wikitext2": "wikitext/wikitext",
    **{name: f"{name}/{name}" for name in ("openbookqa", "piqa", "sciq")},
    **{name: f"{name}/default" for name in ("coqa", "drop", "winogrande", "wsc273")},
    **{
        name: f"super_glue/{name}/default" for name in ("boolq", "cb", "copa", "multirc", "record", "rte", "wic", "wsc")
    },
    **{
        work.benchmark.name: f"{folder}/{work.benchmark.name}"
        for work in SUITES["gpt3_full"]
        for word, folder in (("anli", "anli"), ("arithmetic", "arithmetic"), ("scrambling", "unscramble"))
        if word in (work.benchmark.topic, work.benchmark.name[:4])
    },
}
OUR_NAMES = {"em": "exact_match", "word_perplexity": "perplexity", ("cb", "f1"): "macro_f1"}
OUR_NAMES |= {("truthfulqa", "acc"): "gold_probability"}
WAYS = (" {}\nQ: and", " the {}.", " {} or so", "{}", " 3.5", " {}, 12", " no idea", "\n {}")


def scripted(frozen):
    """Gives each instance its gold answer, changed in one of several ways."""
    golds = {record.instance.prompt: record.instance.gold for record in records(frozen)}
    written = {prompt: WAYS[at % len(WAYS)].format(gold) for at, (prompt, gold) in enumerate(golds.items())}
    return Scripted(
        lambda prompt: written.get(prompt, ""),
        lambda prompt, text: -1 - zlib.crc32((prompt + text).encode()) % 999 / 99,
    )


def for_lm_eval(model):
    from lm_eval.api.model import LM

    class Theirs(LM):
        def loglikelihood(self, requests):
            answers = model.answer([Score((one.args[0],), one.args[1]) for one in requests], window=0)
            return [(answer.logprob, answer.greedy) for answer in answers]

        def loglikelihood_rolling(self, requests):
            return [answer.logprob for answer in model.answer([ScoreText(one.args[0]) for one in requests], window=0)]

        def generate_until(self, requests):
            asked = [Generate((one.args[0],), tuple(one.args[1]["until"]), 256) for one in requests]
            return [answer.text for answer in model.answer(asked, window=0)]

    return Theirs()


def their_task(name, test, pool, k):
    import datasets
    import lm_eval
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    settings = load_yaml(Path(lm_eval.__file__).parent / "tasks" / f"{TASK_FILES[name]}.yaml", resolve_func=True)
    splits = {settings.get(kind) or "train": pool or test for kind in ("training_split", "fewshot_split")}
    splits[settings.get("test_split") or settings.get("validation_split") or "validation"] = test
    data = datasets.DatasetDict({split: datasets.Dataset.from_list(rows) for split, rows in splits.items()})
    if "class" in settings:
        task = type("Local", (settings["class"],), {"download": lambda self, *given: setattr(self, "dataset", data)})()
    else:
        task = ConfigurableTask(config=settings | {"num_fewshot": k, "custom_dataset": lambda **unused: data})
    task.set_fewshot_seed(1234)
    return task


def asked(requests):
    return {
        (each.text,)
        if isinstance(each, ScoreText)
        else (*each.context, getattr(each, "stops", None) or each.continuation)
        for each in requests
    }


@pytest.fixture(autouse=True)
def squad_metrics(monkeypatch):
    """lm-eval's CoQA and ReCoRD import this module, which transformers no longer has. Only its words' F1 is ours."""
    functions = SimpleNamespace(
        compute_f1=reading.overlap, compute_exact=lambda *texts: len(set(map(reading.RULES["squad"], texts))) == 1
    )
    import transformers

    monkeypatch.setattr(transformers, "data", SimpleNamespace(metrics=SimpleNamespace(squad_metrics=functions)), False)
    for module in ("transformers.data.metrics", "transformers.data.metrics.squad_metrics"):
        monkeypatch.setitem(sys.modules, module, functions)


@pytest.mark.parametrize("name", TASK_FILES)
def test_the_same_requests_and_scores(name, tmp_path):
    from lm_eval.evaluator import evaluate

    folder = name.removesuffix("_mc1")
    reference, count = shared(f"data/benchmarks/{folder}"), {"mmlu": 5, "wikitext2": 62}.get(name, ROWS)
    test = first_rows(reference / "test.jsonl", count)
    pool = first_rows(reference / "demos.jsonl", min(POOL, count)) if (reference / "demos.jsonl").exists() else []
    for k in (0,) if name in ("wikitext2", "squad2") else (0, 2):  # few-shot SQuAD crashes lm-eval 0.4.13
        frozen = freeze(BENCHMARKS[name], data_folder(tmp_path, folder, test, pool), k, "harness")
        ours, theirs, task = scripted(frozen), scripted(frozen), their_task(name, test, pool, k)
        found = records(frozen, ours)
        if name == "squad2":  # its scorer is a download
            task.build_all_requests()
            assert {one.args[0] for one in task.instances} == {record.instance.prompt for record in found}
            continue
        result = evaluate(for_lm_eval(theirs), {"tasks": {"task": task}, "groups": {}}, bootstrap_iters=0)
        kind = type(theirs.requests[0])
        assert asked(each for each in ours.requests if isinstance(each, kind)) == asked(theirs.requests)
        compared = set()
        for metric in result["samples"]["task"][0]["metrics"]:
            if (our_name := OUR_NAMES.get((name, metric), OUR_NAMES.get(metric, metric))) != "byte_perplexity":
                assert scores(found)[our_name] == pytest.approx(result["results"]["task"][f"{metric},none"])
                compared.add(our_name)
            if our_name in found[0].instance.scores:
                by_instance = [float(sample[metric]) for sample in result["samples"]["task"]]
                assert [record.statistics[our_name] for record in found] == pytest.approx(by_instance)
        assert frozen.definition["metric"] in compared or name == "record"
