"""Mistakes that are found in a task file before any data is read."""

from dataclasses import replace

import pytest

from evalq.errors import InputError
from evalq.tasks.data.yaml_file import read_yaml
from evalq.tasks.selection import select
from tests.support.data_files import task
from tests.support.scripted import freeze, prompts

QA = 'shape: generation\ndata: rows.jsonl\nprompt: "{{ q }}"\nanswer: "{{ a }}"\n'
CHOICE = QA.replace("generation", "choice")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should hold the fields"),
        (QA + "promt: x", 'no field "promt". Did you mean "prompt"'),
        (QA + "match: {patern: x}", 'field "match": there is no field "patern". Did you mean "pattern"'),
        (QA + "prompt: again", 'Line 5 .* sets "prompt" a second time'),
        (QA.replace('"{{ q }}"', "{{ q }}"), "Line 3 .* needs quotes"),
        (QA.replace('"{{ q }}"', "Q: {{ q }}"), "Line 3 .* needs quotes"),
        (QA + "match:\n\tpattern: x", "Indent with spaces"),
        (QA + "shown: !function utils.shown", "No code is run"),
        (QA.replace("generation", "generate"), 'field "shape": .*Did you mean "generation"'),
        (QA.replace("data: rows.jsonl\n", ""), 'needs the field "data"'),
        (QA + "k: [0, -1]", 'field "k": it should be greater than or equal to 0'),
        (QA + "metrics: bleu", "which the shape generation does not give"),
        (QA + "metrics: flexible_match", 'needs the field "flexible_match"'),
        (QA + "choices: [a, b]", '"choices" has no meaning for the shape generation'),
        (QA + "demonstrations: {same_part: true}", 'needs the field "part"'),
        (QA + "name: nq", "as a built-in benchmark is"),
        (CHOICE, 'needs the field "choices"'),
        (CHOICE + "choices: [a, b]\nanswer_index: 0", "Keep one"),
    ],
)
def test_a_mistake_names_the_file_the_field_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        task(tmp_path, text)
    assert "mine.yaml" in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_values_stay_as_they_are_written(tmp_path, encoding):
    (tmp_path / "a.yaml").write_bytes("a: [no, 007, 1.10, 'null', café]\r\nb:\r\n".encode(encoding))
    assert read_yaml(tmp_path / "a.yaml") == {"a": ["no", "007", "1.10", "null", "café"], "b": None}


def test_k_overrides_a_tasks_default_unless_it_takes_no_demonstrations(tmp_path):
    task(tmp_path, QA)
    assert select([], [str(tmp_path / "mine.yaml")], [3])[0].ks == (3,)
    task(tmp_path, "shape: perplexity\ndata: a.txt")
    with pytest.raises(InputError, match="zero-shot only"):
        select([], [str(tmp_path / "mine.yaml")], [3])


@pytest.mark.parametrize(("field", "flag"), [("encoding: cp1251", "koi8_r"), ("", "cp1251")])
def test_the_encoding_of_a_tasks_data_is_named_in_its_file_or_by_the_flag(tmp_path, field, flag):
    (tmp_path / "rows.jsonl").write_bytes('{"q": "Москва", "a": "да"}'.encode("cp1251"))
    benchmark, sources = task(tmp_path, QA + field)
    frozen = freeze(benchmark, replace(sources, encoding=flag))
    assert (prompts(frozen), frozen.notes) == (["Москва"], ("rows.jsonl was read as cp1251",))
