"""`--protocol harness` against the real lm-eval, on the same rows.

A tiny random model checks prompts, log-probabilities and generated text. It gets next to nothing right, so a scripted
model that is right now and then checks the scores.
"""

import csv
import json
import zlib
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from evalq.tasks.data.sources import Sources
from evalq.tasks.requests import Generate, Score
from evalq.tasks.selection import benchmark_named
from tests import tiny
from tests.needs import ROOT, shared
from tests.support.data_files import data_folder
from tests.support.scripted import Scripted, freeze, records, scores
from tests.tasks.files import example_rows

pytestmark = pytest.mark.filterwarnings("ignore:::(lm_eval|datasets|transformers|torch|multiprocess|dill)")

ROWS, POOL = 24, 12
WMT = ("wmt14_fr_en", "wmt14_en_fr", "wmt16_de_en", "wmt16_en_de", "wmt16_ro_en", "wmt16_en_ro")
BUILT_IN = {
    "lambada": ("lambada/lambada_openai", "test", None),
    "hellaswag": ("hellaswag/hellaswag", "validation", "train"),
    "storycloze": ("storycloze/storycloze_2016", "test", "validation"),
    "nq": ("nq_open/nq_open", "validation", "train"),
    "webqs": ("webqs/webqs", "test", "train"),
    "triviaqa": ("triviaqa/default", "validation", "train"),
    **{name: (f"translation/{name[:8]}-{name[9:]}", "test", "validation") for name in WMT},
}
"""lm-eval's task file, and its names for the evaluated split and the pool."""
EXAMPLES = {
    "arc_easy": ("arc/arc_easy", "test", "train", example_rows.arc, "allenai/ai2_arc/ARC-Easy/{}-0"),
    "piqa": ("piqa/piqa", "validation", "train", example_rows.piqa, "baber/piqa/piqa_{}"),
    "winogrande": (
        "winogrande/default", "validation", "train", example_rows.winogrande, "allenai/winogrande/winogrande_xl/{}-0",
    ),
    "mmlu": ("mmlu/default/mmlu_{}", "test", "dev", example_rows.mmlu, "cais/mmlu/all/{}-0"),
    "gsm8k": ("gsm8k/gsm8k", "test", "train", example_rows.gsm8k, "openai/gsm8k/main/{}-0"),
}  # fmt: skip
OUR_NAMES = {"bleu,none": "sacrebleu", "exact_match,flexible-extract": "flexible_match"}


@dataclass
class Case:
    benchmark: object
    sources: Sources
    config: str
    splits: dict


def first_rows(path, count):
    with path.open(encoding="utf-8") as file:
        return list(islice(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file), count))


def story(row):
    names = {f"input_sentence_{n}": f"InputSentence{n}" for n in (1, 2, 3, 4)}
    names |= {f"sentence_quiz{n}": f"RandomFifthSentenceQuiz{n}" for n in (1, 2)}
    return {theirs: row[ours] for theirs, ours in names.items()} | {
        "answer_right_ending": int(row["AnswerRightEnding"])
    }


def built_in(name, folder, rows):
    config, evaluated, drawn = BUILT_IN[name]
    local = f"{name[:5]}_{name[6:].replace('en', '').strip('_')}_en" if name in WMT else name
    reference = shared(f"data/benchmarks/{local}")
    if name == "storycloze":
        files = sorted(reference.glob("*.csv"))
        test, pool = (first_rows(file, count) for file, count in zip(files, (rows, POOL), strict=True))
        for file, own in zip(files, (test, pool), strict=True):
            with (folder / file.name).open("w", newline="") as copy:
                csv.writer(copy).writerows([own[0], *(row.values() for row in own)])
        splits = {evaluated: list(map(story, test)), drawn: list(map(story, pool))}
        return Case(benchmark_named(name), Sources(folder, folder), config, splits)
    test, pool = first_rows(reference / "test.jsonl", rows), first_rows(reference / "demos.jsonl", POOL)
    if name == "hellaswag":
        test[0] = pool[0] = test[0] | example_rows.WIKIHOW
    elif name == "nq":
        pool[:6] = [test[1]] * 6  # lm-eval draws again when too many of its draws are the evaluated row
    splits = {evaluated: test} | ({drawn: pool} if drawn else {})
    return Case(benchmark_named(name), data_folder(folder, local, test, pool), config, splits)


def example(name, folder, rows):
    config, evaluated, drawn, row, file = EXAMPLES[name]
    splits = {evaluated: [row(n) for n in range(1, rows + 1)], drawn: [row(n) for n in range(50, 50 + POOL)]}
    for split, own in splits.items():
        (path := folder / f"{file.format(split)}.parquet").parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pa.Table.from_pylist(own), path)
    return Case(benchmark_named(str(ROOT / "examples" / f"{name}.yaml")), Sources(folder, folder), config, splits)


def run_lm_eval(model, config, splits, k):
    import datasets
    import lm_eval
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.evaluator import evaluate
    from lm_eval.tasks._yaml_loader import load_yaml

    data = datasets.DatasetDict({split: datasets.Dataset.from_list(rows) for split, rows in splits.items()})
    settings = load_yaml(Path(lm_eval.__file__).parent / "tasks" / f"{config}.yaml", resolve_func=True)
    task = ConfigurableTask(config=settings | {"num_fewshot": k, "custom_dataset": lambda **unused: data})
    task.set_fewshot_seed(1234)
    result = evaluate(model, {"tasks": {"task": task}, "groups": {}}, bootstrap_iters=0)
    named = {name: value for name, value in result["results"]["task"].items() if "," in name and "stderr" not in name}
    return task.instances, {OUR_NAMES.get(name, name.partition(",")[0]): value for name, value in named.items()}


class Recorded:
    def __init__(self, model):
        self.model, self.answers = model, {}

    def __getattr__(self, name):
        return getattr(self.model, name)

    def answer(self, requests, **limits):
        responses = self.model.answer(requests, **limits)
        for request, response in zip(requests, responses, strict=True):
            self.answers[request.context[0], request.continuation if isinstance(request, Score) else None] = response
        return responses


def compare(case, k, our_model, their_model):
    """Asserts that both tools ask, get and score the same, and gives the scores."""
    recorded, all_scores = Recorded(our_model), []
    found = records(freeze(case.benchmark, case.sources, k, "harness"), recorded)
    for part in sorted({record.part for record in found}):
        splits = {name: [row for row in rows if row.get("subject", "") == part] for name, rows in case.splits.items()}
        instances, their_scores = run_lm_eval(their_model, case.config.format(part), splits, k)
        own = [record for record in found if record.part == part]
        assert {instance.doc_id for instance in instances} == set(range(len(own)))
        assert {(at, record.instance.prompt) for at, record in enumerate(own)} <= {
            (instance.doc_id, instance.args[0]) for instance in instances
        }
        for instance in instances:
            (theirs,), generated = instance.resps, instance.request_type == "generate_until"
            ours = recorded.answers[instance.args[0], None if generated else instance.args[1]]
            if generated:
                assert ours.text == theirs
            else:
                assert (ours.logprob, ours.greedy) == (pytest.approx(theirs[0], abs=1e-3), theirs[1])
        assert their_scores, "lm-eval's metrics were not found, so nothing would be compared"
        assert {name: scores(own)[name] for name in their_scores} == pytest.approx(their_scores, rel=1e-3)
        all_scores += their_scores.values()
    assert all_scores, "the benchmark gave no instance"
    return all_scores


@cache
def tiny_models():
    from lm_eval.models.huggingface import HFLM

    from evalq.workers.engine.loading.load import engine_for

    theirs = HFLM(tiny.model(), tokenizer=tiny.tokenizer(), batch_size=8, device="cpu")
    return engine_for(tiny.model(), tiny.tokenizer()), theirs


def scripted_models(case):
    """Each question gets its gold answer, changed in one of several ways."""
    from lm_eval.api.model import LM

    golds = {
        record.instance.prompt.rpartition("\n\n")[2]: record.instance.gold
        for record in records(freeze(case.benchmark, case.sources, 0, "harness"))
    }
    ways = (" {}\n", " the {}.", " {}, I think\n", "\n{}", " {}!", " no", " 3 and ${}.", " 7\n#### {}\nQuestion: 9")

    def write(prompt):
        at, gold = next((at, gold) for at, (end, gold) in enumerate(golds.items()) if prompt.endswith(end))
        return ways[at % len(ways)].format(gold.upper() if at > len(ways) * 2 else gold)

    generates = case.benchmark.style.definition.shape != "choice"
    ours = Scripted(
        write if generates else str, lambda prompt, text: -1 - zlib.crc32((prompt + text).encode()) % 999 / 99
    )

    class Theirs(LM):
        loglikelihood_rolling = None

        def loglikelihood(self, requests):
            answers = ours.answer([Score((one.args[0],), one.args[1]) for one in requests], window=0)
            return [(answer.logprob, answer.greedy) for answer in answers]

        def generate_until(self, requests):
            asked = [Generate((one.args[0],), tuple(one.args[1]["until"]), 256) for one in requests]
            return [answer.text for answer in ours.answer(asked, window=0)]

    return ours, Theirs()


@pytest.fixture(params=[*BUILT_IN, *EXAMPLES])
def case_of(request, tmp_path):
    return lambda rows: (built_in if request.param in BUILT_IN else example)(request.param, tmp_path, rows)


def ks(case):
    return (0,) if case.benchmark.name == "webqs" else (0, 3)  # few-shot webqs crashes lm-eval 0.4.13


def test_the_same_prompts_log_probabilities_and_text(case_of):
    case = case_of(4)
    for k in ks(case):
        compare(case, k, *tiny_models())


def test_the_same_scores(case_of):
    case = case_of(ROWS)
    assert all(score not in (0, 1) for score in compare(case, ks(case)[-1], *scripted_models(case)))
