"""The released text benchmarks are frozen as they always were, on real rows."""

import pytest

from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.data.sources import Sources
from evalq.tasks.packing import digest
from evalq.tasks.protocols import PROTOCOLS
from tests.needs import shared
from tests.support.scripted import options

pytestmark = pytest.mark.slow

RELEASED = {
    "ptb": "56d0d5c85497c416",
    "lambada": "a818017753da5c11",
    "hellaswag": "de27762ffd721464",
    "storycloze": "35664189c3f4275b",
    "nq": "ea79b249dd0c3ba2",
    "webqs": "7e5511a5bf96a239",
    "triviaqa": "900b622ed2fed13f",
    "wmt14_fr_en": "efb855169ca84d67",
    "wmt14_en_fr": "7cf7656ba49ceedf",
    "wmt16_de_en": "c24ac40ec1f5874e",
    "wmt16_en_de": "4e2203a0cf4631ec",
    "wmt16_ro_en": "cd79b1d55e6a9f9c",
    "wmt16_en_ro": "f94c53b14d62b472",
}
"""Digests of what the first release froze, when these benchmarks were written in Python."""


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_benchmark_keeps_its_job_keys(tmp_path, name):
    benchmark, sources = BENCHMARKS[name], Sources(tmp_path, shared("data/benchmarks"))
    frozen = [
        each for protocol in PROTOCOLS for each in benchmark.freeze(sources, benchmark.ks, options(protocol, limit=40))
    ]
    assert digest([[each.hash, each.rows] for each in frozen])[:16] == RELEASED[name]
