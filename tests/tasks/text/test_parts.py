"""One part of a benchmark."""

import pytest

from evalq.errors import InputError
from evalq.tasks.selection import benchmark_name, benchmark_named, select
from tests.support.data_files import data_folder
from tests.support.scripted import freeze, prompts, records
from tests.tasks.files import example_rows


@pytest.fixture
def sources(tmp_path):
    return data_folder(tmp_path, "mmlu", *([example_rows.mmlu(n) for n in range(at, at + 10)] for at in (0, 50)))


@pytest.mark.parametrize("protocol", ["fast", "harness"])
def test_a_part_is_asked_as_in_the_whole(sources, protocol):
    whole = records(freeze(benchmark_named("mmlu"), sources, 2, protocol))
    part = prompts(freeze(benchmark_named("mmlu/anatomy"), sources, 2, protocol))
    assert len(part) == 5
    assert sorted(part) == sorted(each.instance.prompt for each in whole if each.part == "anatomy")


def test_lm_evals_spelling_names_the_same_part(sources):
    assert [work.benchmark.name for work in select([], ["mmlu_anatomy", "mmlu/anatomy"], None)] == ["mmlu/anatomy"]
    assert benchmark_name("mmlu_pro_computer_science") == "mmlu_pro/computer_science"
    with pytest.raises(InputError, match=r'no part "anatomie"\. Did you mean "anatomy"'):
        freeze(benchmark_named("mmlu/anatomie"), sources)
    for typo, meant in (("mmlu_por", "mmlu_pro"), ("lambada/x", "lambada")):
        with pytest.raises(InputError, match=f'Did you mean "{meant}"'):
            benchmark_named(typo)
