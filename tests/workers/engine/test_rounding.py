"""In bfloat16 an answer depends on its batch, on nothing else, and too little for a verdict."""

import pytest
import torch

from evalq.tasks.data.sources import Sources
from evalq.tasks.selection import benchmark_named
from evalq.workers.engine.loading.load import engine_for
from tests import tiny
from tests.support import costless, scripted
from tests.workers.engine import layouts, plain


def _engine(seed=0):
    return engine_for(tiny.model(seed).to(torch.bfloat16), tiny.tokenizer())


def test_two_loads_give_the_same_bits():
    assert plain.ask(_engine()) == plain.ask(_engine())


@pytest.mark.parametrize("seed", range(3))
def test_a_model_in_two_layouts_of_shards_never_regresses_against_itself(tmp_path, seed):
    frozen = scripted.freeze(benchmark_named("lambada"), Sources(tmp_path, costless.lambada(tmp_path, 64)))
    whole, cut = (layouts.asked(frozen, _engine(seed), pieces) for pieces in (1, 13))
    assert whole.statistics != cut.statistics
    assert layouts.verdict(whole, cut).verdict == layouts.verdict(cut, whole).verdict == "passed"
