from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.prompting.shots import lm_eval_draws, shuffled
from evalq.tasks.protocols import PROTOCOLS
from tests.support.data_files import data_folder, questions
from tests.support.scripted import Scripted, freeze, prompts, records

NQ = BENCHMARKS["nq"]
protocols, seeds = st.sampled_from(list(PROTOCOLS)), st.integers(0, 2**32)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return data_folder(tmp_path_factory.mktemp("data"), "nq", questions(200), questions(40, "shot"))


def shots_of(prompt):
    return prompt.split("\n\n")[:-1]


@given(st.integers(0, 300), seeds)
def test_a_shuffle_is_a_permutation(size, seed):
    assert sorted(shuffled(size, seed, "rows")) == list(range(size))


@given(protocols, seeds, st.integers(0, 5), st.integers(1, 70))
def test_shards_change_no_record(sources, protocol, seed, k, size):
    model = Scripted(lambda prompt: f" thing {len(prompt) % 3 * 7}\n", lambda prompt, text: -len(prompt))
    whole, cut = (freeze(replace(NQ, shard_size=n), sources, k, protocol, seed=seed, limit=71) for n in (999, size))
    assert len(whole.shards) == 1 < len(cut.shards)
    assert records(whole, model) == records(cut, model)


@given(protocols, seeds, st.integers(0, 5), st.integers(1, 199))
def test_a_limit_takes_the_start_of_a_larger_one(sources, protocol, seed, k, limit):
    few, many = (records(freeze(NQ, sources, k, protocol, seed=seed, limit=n)) for n in (limit, 200))
    assert few == many[:limit]


@given(st.sampled_from(["fast", "paper"]), seeds, st.integers(1, 7))
def test_fewer_shots_are_the_first_of_more(sources, protocol, seed, k):
    few, many = (prompts(freeze(NQ, sources, n, protocol, seed=seed, limit=40)) for n in (k, 8))
    assert [shots_of(prompt) for prompt in few] == [shots_of(prompt)[:k] for prompt in many]


@pytest.mark.parametrize(("protocol", "draws"), [("fast", 3), ("paper", 96)])
def test_a_block_shares_a_draw_and_is_a_cluster(sources, protocol, draws):
    found = records(freeze(NQ, sources, 4, protocol, limit=96))
    assert len({(record.cluster, *shots_of(record.instance.prompt)) for record in found}) == draws
    assert len({tuple(shots_of(record.instance.prompt)) for record in found}) == draws


def test_the_seed_picks_the_instances_except_under_harness(sources):
    def ids(protocol, seed):
        return [record.instance.id for record in records(freeze(NQ, sources, 0, protocol, seed=seed, limit=3))]

    assert ids("fast", 1) == ids("paper", 1) != ids("fast", 2)
    assert ids("harness", 1) == ["0", "1", "2"]


@pytest.mark.parametrize("protocol", ["fast", "paper"])
def test_no_instance_or_duplicate_of_it_is_its_own_demonstration(tmp_path, protocol):
    rows = questions(6)
    shouted = [row | {"question": row["question"].upper() + " ?"} for row in rows]
    for prompt in prompts(freeze(NQ, data_folder(tmp_path, "nq", rows, rows + shouted), 10, protocol)):
        *shown, own = (part.split("\n")[0].lower().rstrip(" ?") for part in prompt.split("\n\n"))
        assert len(shown) == 10 and own not in shown


def test_lm_evals_draws():
    assert lm_eval_draws(2, 30, 2, seed=1234, equal=None) == [[24, 14], [3, 0]]
    assert lm_eval_draws(2, 30, 2, seed=1234, equal=lambda instance, shot: False) == [[24, 14], [0, 2]]
