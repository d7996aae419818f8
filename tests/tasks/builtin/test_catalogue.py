import subprocess
import sys

import pytest

from evalq.errors import InputError
from evalq.results.records.scores import Cost
from evalq.results.records.storage import store
from evalq.results.records.summarize import summarize
from evalq.tasks.builtin.catalogue import BENCHMARKS, RESERVED_NAMES, SUITES, search
from evalq.tasks.data.sources import Sources
from evalq.tasks.evaluation import first_prompt
from evalq.tasks.packing import digest, unpack
from evalq.tasks.protocols import PROTOCOLS
from evalq.tasks.selection import benchmark_named, select
from evalq.tasks.tables.members import published_score
from tests.needs import ROOT, shared
from tests.support.scripted import Scripted, freeze, options, outcomes, records, scores


class Roomy(Scripted):
    def count(self, context):
        return 0


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return Sources(tmp_path_factory.mktemp("cache"), shared("data/benchmarks"))


@pytest.mark.parametrize("name", sorted(RESERVED_NAMES))
def test_every_benchmark_runs_under_every_protocol(sources, name):
    benchmark, k = BENCHMARKS[name], BENCHMARKS[name].ks[-1]
    for protocol in PROTOCOLS:
        frozen = freeze(benchmark, sources, k, protocol, limit=2)
        found = records(frozen, Roomy())
        assert [record.instance.shots for record in found] == [k] * 2 * len(frozen.shards)
        assert frozen.definition["metric"] in scores(found)
        assert first_prompt(frozen.definition, unpack(frozen.shards[0].blob.data))[0] == found[0].instance.prompt
    texts = benchmark.texts(sources, options(protocol))
    assert frozen.rows == digest(texts)
    assert all(texts[record.instance.id] for record in found)


WITHOUT_REAL_ROWS = ("quac", "gpqa", "aime26", "hmmt", "mmmlu", "global_mmlu", "livecodebench", "ruler")
WITHOUT_REAL_ROWS += ("hle", "arena_hard_v2")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted(name for name in BENCHMARKS.keys() - RESERVED_NAMES if not name.startswith(WITHOUT_REAL_ROWS))
)
def test_every_newer_benchmark_runs_on_real_rows(sources, name):
    benchmark, k = BENCHMARKS[name], BENCHMARKS[name].ks[-1]
    for protocol in ("fast", "harness"):
        frozen = freeze(benchmark, sources, k, protocol, limit=2)
        shards = [unpack(store(outcome).statistics) for outcome in outcomes(frozen, Roomy())]
        summary = summarize(frozen.definition["metric"], k, shards, Cost(), {})
        assert summary.shots == k or "fewer than" in frozen.notes[-1]
        assert summary.headline and summary.n == 2


def test_lm_evals_names_and_a_search():
    assert [work.task for work in select([], ["squadv2", "wmt14-en-fr"], None)] == ["squad2", "wmt14_en_fr"]
    assert [work.benchmark.name for work in search("Adversarial")] == ["anli_r1", "anli_r2", "anli_r3"]
    assert not search("arc_easy") and len(search("")) == len(BENCHMARKS)


@pytest.mark.parametrize(
    ("suite", "jobs"), [("gpt3_full", 151), ("olmes", 20), ("gpt3", 37), ("tabular", 40), ("all", 77), ("nightly", 10)]
)
def test_the_size_of_a_suite(suite, jobs):
    assert sum(len(work.ks) for work in select([suite], [], None)) == jobs


def test_nightly_is_limited_and_whole(sources):
    assert {work.limit for work in select(["nightly"], [], None)} == {1024}
    frozen = freeze(BENCHMARKS["nightly_tables"], sources, 4)
    assert not frozen.partial
    assert all(published_score(shard.label, 4) for shard in frozen.shards)


def test_k_leaves_ptb_at_zero_in_a_suite():
    ks = {work.benchmark.name: work.ks for work in select(["gpt3"], [], [4, 2])}
    assert (ks["ptb"], ks["nq"]) == ((0,), (2, 4))


def test_a_benchmark_asked_for_twice_runs_once_with_all_that_was_asked():
    (nq,) = (work for work in select(["nightly"], ["nq", "nq"], None) if work.benchmark.name == "nq")
    assert (nq.ks, nq.limit, nq.named) == ((0, 1, 5, 64), None, True)


def test_a_suite_file_finds_its_tasks_beside_it(monkeypatch):
    monkeypatch.chdir(ROOT)
    work = select(["examples/suite.yaml"], [str(ROOT / "examples/held_out.yaml")], None)
    assert [(one.benchmark.name, one.ks, one.limit) for one in work] == [
        ("capitals", (0, 4), None),
        ("held_out", (0,), None),
        ("smoke_choice", (0, 2), 8),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- nq\n- lambda", 'Entry 2 of .*Did you mean "lambada"'),
        ("- {task: ptb, k: 4}", "zero-shot only"),
        ("- {task: nq, limit: 0}", 'Entry 1 of .*field "limit"'),
        ("- gpt3", "is a suite"),
        ("- suite.yaml", "is a list"),
        ("shape: choice", "Use --task"),
        ("", "not a list of tasks"),
    ],
)
def test_a_bad_suite_file(tmp_path, text, message):
    (tmp_path / "suite.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        select([str(tmp_path / "suite.yaml")], [], None)


@pytest.mark.parametrize(
    ("suites", "tasks", "ks", "message"),
    [
        ([], [], None, "nothing to run"),
        ([], ["helaswag"], None, 'Did you mean "hellaswag"'),
        ([], ["anli"], None, "Choose from anli_r1, anli_r2, anli_r3"),
        ([], ["gsm8k_cot"], None, "lm-eval:gsm8k_cot"),
        ([], ["gpt3"], None, "Use --suite gpt3"),
        (["nq"], [], None, "Use --task nq"),
        (["nighty"], [], None, 'Did you mean "nightly"'),
        ([], ["nq"], [-1], "0 or more"),
        ([], ["ptb"], [4], "zero-shot only"),
        ([], ["churn.csv"], None, "needs its target column"),
        ([], ["a/churn.csv:y", "b/churn.csv:y"], None, "both be called churn.csv:y"),
        ([], ["absent.yaml"], None, "no file absent.yaml"),
    ],
)
def test_a_bad_choice_of_work(suites, tasks, ks, message):
    with pytest.raises(InputError, match=message):
        select(suites, tasks, ks)


def test_one_table_by_its_name(sources):
    (shard,) = freeze(benchmark_named("openml_cc18/credit-g"), sources).shards
    assert (shard.label, shard.size) == ("openml_cc18/credit-g", 128)
    with pytest.raises(InputError, match='Did you mean "openml_cc18/credit-g"'):
        freeze(benchmark_named("openml_cc18/credit_g"), sources)
    with pytest.raises(InputError, match=r"may mean grinsztajn/num_reg/abalone or grinsztajn/cat_reg/abalone"):
        freeze(benchmark_named("grinsztajn/abalone"), sources)


def test_smoke_needs_no_data(tmp_path):
    assert all(freeze(work.benchmark, Sources(tmp_path), work.ks[-1]).shards for work in SUITES["smoke"])


def test_the_catalogue_imports_nothing_heavy():
    code = "import sys, evalq.tasks.selection, evalq.tasks.metrics, evalq.tasks.packing; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pyarrow", "pandas", "sacrebleu", "jinja2", "torch"} & set(modules.split())
