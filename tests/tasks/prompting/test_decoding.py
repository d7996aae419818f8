"""System prompts, thoughts and samples, from the options to a job's summary."""

from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalq.errors import InputError
from evalq.results.records.scores import Cost
from evalq.results.records.storage import read_text, store, without_text
from evalq.results.records.summarize import summarize
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.conditions import Conditions
from evalq.tasks.evaluation import question_keys
from evalq.tasks.packing import unpack
from evalq.tasks.prompting.decoding import THINKING_TOKENS
from evalq.tasks.prompting.outputs import THOUGHT_MARKS, read_output
from evalq.tasks.requests import Generate
from evalq.tasks.scorers.samples import majority_vote, pass_at_k
from evalq.tasks.tables.definition import TERMINATOR
from tests.support.data_files import data_folder, questions, table, task
from tests.support.scripted import Scripted, freeze, outcomes, records

SUMS = "shape: generation\ndata: rows.jsonl\nprompt: 'Q{{ n }}'\nanswer: '7'\n"
ROWS = [{"n": n} for n in range(4)]
SAMPLED = {"temperature": 0.7, "samples": 4}


class Writer(Scripted):
    """Writes its texts in turn, a character a token."""

    def __init__(self, *texts, **more):
        super().__init__(**more)
        self.texts, self.generated = texts, []

    def chat(self, turns, system="", thinking=False):
        return system + super().chat(turns) + ("<may think>" if thinking else "")

    def _respond(self, request):
        if not isinstance(request, Generate):
            return super()._respond(request)
        text = self.texts[len(self.generated) % len(self.texts)]
        self.generated.append(request)
        return read_output(request, text[: request.max_tokens], "length" if len(text) > request.max_tokens else "eos")


@pytest.fixture(scope="module")
def sums(tmp_path_factory):
    return task(tmp_path_factory.mktemp("sums"), SUMS + "match: {pattern: '([0-9,]+)', ignore: ','}", ROWS)


def summary(frozen, model):
    shards = [unpack(store(outcome).statistics) for outcome in outcomes(frozen, model)]
    return summarize(frozen.definition["metric"], frozen.k, shards, Cost(), {})


def values(found, *names):
    return [found.scores[name].value for name in names]


@pytest.mark.parametrize(("opening", "closing"), THOUGHT_MARKS.items())
def test_stops_and_patterns_never_fire_in_a_thought(sums, opening, closing):
    found = records(freeze(*sums, thinking=True), Writer(f"{opening}\nIs it 3?\nNo.\n{closing}\n\nIt is 7\nQ5"))[0]
    assert (found.instance.thought, found.instance.output, found.instance.correct) == ("Is it 3?\nNo.", "It is 7", True)


def test_a_thought_that_runs_out_is_no_answer_and_its_share_is_reported(sums):
    model = Writer("<think>7 7 7 7 7 7 7 7 7 7 7</think>7", *["<think>3</think>7"] * 3)
    found = summary(freeze(*sums, thinking=True, max_tokens=20), model)
    assert values(found, "accuracy", "unfinished_thought") == [0.75, 0.25]
    assert found.notes == (
        "1 of 4 outputs (25.0%) ended inside the thought, with no answer; --max-tokens gives more room",
    )


@pytest.mark.parametrize(
    ("written", "conditions", "note"),
    [
        ("<think>\n3</think>7", {}, "not asked for; --thinking"),
        ("7", {"thinking": True}, "no thought was found"),
        ("7 and so on", {"max_tokens": 3}, "4 of 4 outputs (100.0%) were cut"),
    ],
)
def test_a_surprise_in_the_outputs_gets_a_note(sums, written, conditions, note):
    found = summary(freeze(*sums, **conditions), Writer(written))
    assert found.headline.value == 1 and note in found.notes[0]


def test_a_task_whose_pattern_looks_for_the_end_of_the_thought_gets_the_whole_output(tmp_path, sums):
    frozen = freeze(*task(tmp_path, SUMS + "match: {pattern: '<\\/think>(\\d)'}", ROWS))
    assert records(frozen, Writer("<think>3</think>7"))[0].instance.correct
    keys = [set(question_keys(each.definition, unpack(each.shards[0].blob.data))) for each in (frozen, freeze(*sums))]
    assert not keys[0] & keys[1]


def test_a_system_prompt_opens_the_chat_and_the_conversation_travels_with_the_request(sums):
    model = Writer("7")
    prompt = records(freeze(*sums, system="Be brief.", thinking=True), model)[0].instance.prompt
    request = model.generated[0]
    assert prompt.startswith("Be brief.<user>Q") and prompt.endswith("<may think>")
    assert [message["role"] for message in request.conversation.messages] == ["system", "user"]
    assert request.conversation.thinking and request.max_tokens == THINKING_TOKENS


def test_the_mean_pass_at_k_and_the_vote_of_samples(sums):
    frozen, texts = freeze(*sums, temperature=0.7, samples=5), ("7", "1,000", "1000", "none", "none")
    found, instance = summary(frozen, Writer(*texts)), records(frozen, Writer(*texts))[0].instance
    assert values(found, "accuracy", "pass@1", "pass@2", "pass@5", "majority_vote") == pytest.approx(
        [0.2, 0.2, 0.4, 1, 0]
    )
    assert found.n == 4 and instance.outputs == list(texts) and instance.correct is False
    assert [sample["correct"] for sample in instance.samples] == [True, False, False, False, False]


def test_samples_that_agree_do_not_narrow_the_interval(sums):
    once = summary(freeze(*sums), Writer("7", "3"))
    assert summary(freeze(*sums, **SAMPLED), Writer(*"77773333")).headline == once.headline


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.booleans(), min_size=1, max_size=9))
def test_pass_at_k_is_the_share_of_subsets_with_a_right_sample(right):
    for name, value in pass_at_k(right).items():
        assert value == pytest.approx(fmean(map(any, combinations(right, int(name.removeprefix("pass@"))))))


@pytest.mark.parametrize(
    ("votes", "credit"), [("aab", 1), ("ab", 0.5), ("ba", 0.5), ([None, None, "a"], 1), ([None], 0)]
)
def test_a_tied_vote_shares_the_point_and_no_answer_is_no_vote(votes, credit):
    assert majority_vote(votes, [vote == "a" for vote in votes]) == credit


def test_a_seed_follows_from_job_instance_and_sample_alone(sums):
    def seeds(**conditions):
        records(freeze(*sums, **SAMPLED | conditions), model := Writer("7"))
        return {(request.context, request.seed) for request in model.generated}

    assert len({seed for _, seed in seeds()}) == 16
    assert seeds(limit=2, samples=2) < seeds() and not seeds(seed=1) & seeds()


def test_tables_are_sampled_and_may_think(tmp_path):
    benchmark, sources = table(tmp_path, "n,kind\n" + "1,a\n2,b\n" * 100, "kind")
    model = Writer(*(f"<think>b{TERMINATOR}</think>\n{label}{TERMINATOR}" for label in "aaab"))
    frozen = freeze(benchmark, sources, thinking=True, **SAMPLED)
    share = fmean(record.instance.gold == "a" for record in records(frozen, model))
    found = values(summary(frozen, model), "accuracy", "majority_vote", "pass@4")
    assert found == pytest.approx([0.25 + share / 2, share, 1])


def test_sampled_translations_are_scored_as_one_corpus(tmp_path):
    frozen = task(tmp_path, SUMS.replace("generation", "translation").replace("7", "a b c d e"), ROWS)
    texts = ("a b c d e", "a b c d", "a b x", "e")
    once, sampled = (summary(freeze(*frozen, **conditions), Writer(*texts)) for conditions in ({}, SAMPLED))
    assert sampled.headline.value == pytest.approx(once.headline.value) and "pass@1" not in sampled.scores


def test_a_flag_wins_over_the_task_file(tmp_path):
    def asked(**flags):
        records(freeze(benchmark, sources, limit=1, **flags), model := Writer("7"))
        first = model.generated[0]
        chat = first.conversation and (first.conversation.system, first.conversation.thinking)
        return chat, first.max_tokens, first.temperature, first.top_p, len(model.generated)

    fields = "system: Hi\nthinking: true\nmax_tokens: 50\ntemperature: 0.5\ntop_p: 0.9\nsamples: 3"
    benchmark, sources = task(tmp_path, SUMS + fields, ROWS)
    assert asked() == (("Hi", True), 50, 0.5, 0.9, 3)
    assert asked(system="Ho", max_tokens=9, temperature=1, top_p=1, samples=2) == (("Ho", True), 9, 1, 1, 2)
    assert asked(system="", thinking=False, temperature=0) == (None, 50, 0, 1, 1)


def test_thinking_lifts_a_built_in_limit_without_cutting_the_question(tmp_path):
    frozen = freeze(BENCHMARKS["nq"], data_folder(tmp_path, "nq", questions(1)), 0, "harness", thinking=True)
    records(frozen, model := Writer("x", length=9000))
    assert model.generated[0].max_tokens == THINKING_TOKENS and model.generated[0].reserve <= 256


def test_flags_that_cannot_apply_to_likelihoods_leave_the_job_as_it_is_and_say_so(tmp_path):
    benchmark, sources = task(tmp_path, SUMS.replace("generation", "completion"), ROWS)
    plain, flagged = (
        freeze(benchmark, sources, chat_template=True),
        freeze(benchmark, sources, thinking=True, **SAMPLED),
    )
    assert plain.hash == flagged.hash and flagged.notes[0].endswith("--thinking, --temperature, --samples")


@pytest.mark.parametrize(
    "bad",
    [{"samples": 0}, {"samples": 2.5}, {"top_p": 0}, {"temperature": float("nan")}, {"max_tokens": -1}, {"system": 3}],
)
def test_a_value_out_of_range_names_its_flag(bad):
    with pytest.raises(InputError, match=f"--{next(iter(bad)).replace('_', '-')} cannot be"):
        Conditions(**bad)


@pytest.mark.parametrize("conditions", [{"samples": 2}, {"top_p": 0.9}, {"samples": 2, "temperature": 0}])
def test_sampling_options_are_not_ignored_under_greedy_decoding(sums, conditions):
    with pytest.raises(InputError, match="--temperature above 0"):
        freeze(*sums, **conditions)


def test_pruning_leaves_no_thought_and_no_sample(sums):
    stored = store(outcomes(freeze(*sums, **SAMPLED), Writer("<think>secret</think>secret"))[0])
    assert "secret" in repr(read_text(stored.text)) and "secret" not in repr(read_text(without_text(stored.text)))
