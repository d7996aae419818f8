"""What a frozen lm-eval task holds, and the faults that are found before any model runs."""

import shutil

import pytest

from evalq.errors import InputError
from evalq.tasks.evaluation import question_keys
from evalq.tasks.packing import unpack
from evalq.tasks.requests import Generate
from evalq.tasks.selection import benchmark_named
from tests.support.lm_eval_oracle import Model, summary_of
from tests.support.scripted import Scripted, freeze, records

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("built_here"),
    pytest.mark.filterwarnings("ignore:::(lm_eval|datasets|multiprocess|dill|sklearn|numpy)"),
]


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def frozen(file, k=0, protocol="harness", **options):
    return freeze(benchmark_named(str(file)), None, k, protocol, **options)


def questions(job):
    return [key for shard in job.shards for key in question_keys(job.definition, unpack(shard.blob.data))]


def test_the_code_travels_and_a_new_scorer_keeps_the_responses(folder, copy):
    before = frozen(copy / "judged.yaml")
    assert before.hash == frozen(folder / "judged.yaml").hash
    assert before.version == frozen(folder / "judged.yaml", k=1, limit=3, chat_template=True).version
    (copy / "penalties.json").write_text('{"wrong": 6}')
    after = frozen(copy / "judged.yaml")
    shutil.rmtree(copy)
    assert questions(after) == questions(before)
    assert after.version != before.version
    assert [summary_of(job, Scripted()).headline.value for job in (before, after)] == [2, 6]


def test_the_frozen_document_is_scored_though_each_reading_is_shuffled(copy):
    (copy / "shuffling.py").write_text(
        "import random, datasets\n"
        "def shuffle(rows):\n"
        "    orders = [random.sample(['red', 'green', 'dark blue'], 3) for _ in rows]\n"
        "    return datasets.Dataset.from_list([\n"
        "        {'order': order, 'gold': order.index(row['answer']), **row} for row, order in zip(rows, orders)])\n"
    )
    (copy / "shuffled.yaml").write_text(
        "include: _base_yaml\ntask: shuffled\noutput_type: multiple_choice\nprocess_docs: !function shuffling.shuffle\n"
        "doc_to_text: '{{answer}}'\ndoc_to_choice: order\ndoc_to_target: gold"
    )
    knowing = Scripted(like=lambda prompt, text: -1 if text.strip() == prompt else -99)
    assert summary_of(frozen(copy / "shuffled.yaml"), knowing).scores["acc"].value == 1


def test_repeats_are_sampled_apart_and_flags_win(copy):
    (copy / "warm.yaml").write_text(
        "include: voted.yaml\ntask: warm\ngeneration_kwargs: {temperature: 0.7, top_p: 0.9}"
    )
    for options, expected in [({}, (3, 0.7, 0.9, 256)), ({"temperature": 0, "max_tokens": 9}, (1, 0, 1, 9))]:
        (record,) = records(frozen(copy / "warm.yaml", limit=1, **options), model := Scripted(lambda prompt: "red"))
        first = model.requests[0]
        assert isinstance(first, Generate) and record.instance.correct
        assert (
            len({each.seed for each in model.requests}),
            first.temperature,
            first.top_p,
            first.max_tokens,
        ) == expected


def test_evalqs_own_protocol_draws_its_limit_from_the_whole_group(folder):
    whole = {each.instance.id: each.instance.prompt for each in records(frozen(folder / "by_size.yaml", 2), Model())}
    drawn = {r.instance.id: r.instance.prompt for r in records(frozen(folder / "by_size.yaml", 2, "fast", limit=9))}
    assert len(drawn) == 9 and drawn.items() <= whole.items()
    assert len({name.partition("/")[0] for name in drawn}) > 1


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ("doc_to_text: '{{nothing}}'", {}, "nothing"),
        ("process_results: !function utils.missing", {}, "missing"),
        ("process_results: !function absent_package.score", {}, "needs a package.*absent_package"),
        ("process_results: !function utils.later_rows", {}, "cannot score"),
        ("generation_kwargs: {repetition_penalty: 1.3}", {}, "repetition_penalty"),
        ("dataset_kwargs: {data_files: nowhere.jsonl}", {}, "nowhere.jsonl"),
        ("metric_list: [{metric: bypass}]", {}, "gives no score"),
        ("metric_list: [{metric: bleu, aggregation: mean}]", {}, "has no mean"),
        ("num_fewshot: 1", {"samples": 4, "temperature": 1}, "--samples"),
    ],
)
def test_a_fault_is_found_at_submit(copy, fields, options, message):
    (copy / "bad.yaml").write_text(f"include: voted.yaml\ntask: bad\n{fields}")
    with pytest.raises(InputError, match=message):
        frozen(copy / "bad.yaml", **options)
