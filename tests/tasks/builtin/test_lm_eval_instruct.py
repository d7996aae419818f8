"""`--protocol harness` against the real lm-eval on real rows, for the benchmarks of the suite `instruct`.

One scripted model answers both tools. Where lm-eval needs a download or another parser, a stand-in takes its place.
"""

import importlib.metadata
import sys
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import pytest

from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.requests import Generate
from evalq.tasks.scorers import execution, instructions
from tests.needs import program
from tests.support.data_files import data_folder
from tests.support.scripted import Scripted, freeze, prompts, records, scores
from tests.tasks.builtin.test_instruct import real_rows
from tests.tasks.builtin.test_lm_eval_more import asked, for_lm_eval

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::(lm_eval|datasets|multiprocess|dill|sklearn)")]

# lm-eval's file, the field that selects its rows, and ways to write the gold answer.
TASKS = {
    "gsm8k": ("gsm8k/gsm8k", None, (" So.\n#### {}", " It is ${}.", " #### {}.00", " 1 #### {} 7\nQuestion: 3", " No")),
    "math500": (
        "minerva_math/minerva_math500",
        None,
        (" Final Answer: The final answer is ${}$. I hope it is correct.", " So $\\boxed{{{}}}$.", " No idea"),
    ),
    "mmlu_pro": (
        "mmlu_pro/mmlu_pro_computer_science",
        ("category", "computer science"),
        (" The answer is ({}).", " The answer is C, no, the answer is {}", " Answer: {}"),
    ),
    "bbh": (
        "bbh/cot_fewshot/snarks",
        ("subject", "snarks"),
        ("So the answer is {}.", "So the answer is {}", "Quite: the answer is {}.", "The answer is {}."),
    ),
    "humaneval": ("humaneval/humaneval", None, ("{}", "{}\nprint(1 / 0)", "    return 1", "\n{}\nassert 0")),
    "mbpp": ("mbpp/mbpp", None, ("{}\n[DONE] and", "x = 1", "{}", "{}\nassert 0")),
}
OUR_NAMES = {"flexible-extract": "flexible_match", "pass_at_1": "pass@1"}
REPLIES = (
    '"<<A Title>>\n\nFirst, *one* and **two** [name] [place].\n\n***\n\nSection 1 IS HERE. P.S. My answer is yes."',
    "Sure:\n* one\n- two\n* three\n******\nsecond thoughts\nP.P.S Any other questions?",
    '```json\n{"word": "peace"}\n```',
    "THIS IS THE WHOLE OF THE ANSWER THAT I AM WRITING IN ENGLISH. I DON'T HAVE MORE.",
    "this is the whole of the answer that i am writing in english. " * 40,
    "",
)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    """Its test runner and sentence model are downloads, and its LaTeX parser needs an older ANTLR."""
    from latex2sympy2_extended import latex2sympy

    def compute(references, predictions, k):
        return [{"pass@1": float(execution.run(f"{predictions[0][0]}\n{references[0]}") == execution.PASSED)}]

    version = importlib.metadata.version
    monkeypatch.setitem(sys.modules, "evaluate", SimpleNamespace(load=lambda name: SimpleNamespace(compute=compute)))
    monkeypatch.setattr("importlib.metadata.version", lambda name: "4.11" if "antlr" in name else version(name))
    monkeypatch.setattr("sympy.parsing.latex.parse_latex", latex2sympy)
    monkeypatch.setattr("nltk.data.find", lambda name: name)
    monkeypatch.setattr("nltk.data.load", lambda name: instructions.sentence_splitter())
    monkeypatch.setattr(
        "nltk.tokenize.sent_tokenize", lambda text, language: instructions.sentence_splitter().tokenize(text)
    )
    monkeypatch.setitem(sys.modules, "immutabledict", SimpleNamespace(immutabledict=dict))


def their_task(file, test, pool):
    import datasets
    import lm_eval
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    settings = load_yaml(Path(lm_eval.__file__).parent / "tasks" / f"{file}.yaml", resolve_func=True)
    splits = {settings.get("fewshot_split") or "train": pool or test, settings["test_split"]: test}
    data = datasets.DatasetDict({split: datasets.Dataset.from_list(rows) for split, rows in splits.items()})
    task = ConfigurableTask(config=settings | {"custom_dataset": lambda **unused: data})
    task.set_fewshot_seed(1234)
    return task


def their_result(model, task):
    from lm_eval.evaluator import evaluate

    tasks = {"tasks": {"task": task}, "groups": {}}
    return evaluate(for_lm_eval(model), tasks, bootstrap_iters=0, confirm_run_unsafe_code=True)


@pytest.mark.parametrize("name", TASKS)
def test_the_same_requests_and_scores(name, tmp_path):
    program("bwrap")
    file, part, ways = TASKS[name]
    test, pool = (
        [row for row in real_rows(name, split) if not part or row[part[0]] == part[1]][:12]
        if split == "test" or name not in ("math500", "humaneval")
        else []
        for split in ("test", "demos")
    )
    sources = data_folder(tmp_path, name, test, pool)
    if not pool:
        (tmp_path / name / "demos.jsonl").unlink()
    task = their_task(file, test, pool)
    frozen = freeze(BENCHMARKS[name], sources, task.config.num_fewshot, "harness")
    golds = [
        row.get("canonical_solution") or each.instance.gold for row, each in zip(test, records(frozen), strict=True)
    ]
    written = {prompt: way.format(gold) for prompt, gold, way in zip(prompts(frozen), golds, cycle(ways))}
    ours, theirs = (Scripted(lambda prompt: written.get(prompt, "")) for _ in range(2))
    found, samples = records(frozen, ours), their_result(theirs, task)["samples"]["task"]

    generated = [each for each in ours.requests if isinstance(each, Generate)]
    assert asked(generated) == asked(theirs.requests)
    assert {each.max_tokens for each in generated} == {task.config.generation_kwargs.get("max_gen_toks", 256)}
    assert frozen.k == BENCHMARKS[name].ks[0] and 0 < sum(each.instance.correct for each in found) < len(found)
    assert len(samples) >= len(found)
    for sample in samples:
        for metric in sample["metrics"]:
            our_name = OUR_NAMES.get(sample["filter"], OUR_NAMES.get(metric, metric))
            assert found[sample["doc_id"]].statistics[our_name] == sample[metric], (metric, sample["resps"])


def test_ifevals_checks_agree_on_every_prompt(tmp_path):
    rows = [row for row in real_rows("ifeval") if row["key"] not in (1122, 1129)]  # lm-eval draws a letter for these
    frozen = freeze(BENCHMARKS["ifeval"], data_folder(tmp_path, "ifeval", rows), 0, "harness")
    written = {row["prompt"]: reply for row, reply in zip(rows, cycle(REPLIES))}
    written |= {row["prompt"]: row["prompt"] + "\n\nDone." for row in rows[::7]}
    ours, theirs = Scripted(written.get), Scripted(written.get)
    found, result = records(frozen, ours), their_result(theirs, their_task("ifeval/ifeval", rows, []))
    assert [each.context for each in ours.requests] == [each.context for each in theirs.requests]
    for record, sample in zip(found, result["samples"]["task"], strict=True):
        followed = [record.statistics[name] for name in ("followed_strictly", "followed_loosely")]
        assert followed == [sum(sample[f"inst_level_{way}_acc"]) for way in ("strict", "loose")], sample["doc"]
    for metric in sample["metrics"]:
        assert scores(found)[metric] == pytest.approx(result["results"]["task"][f"{metric},none"])
