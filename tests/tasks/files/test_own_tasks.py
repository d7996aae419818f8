import math
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet
import pytest

from evalq.errors import InputError
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.data.sources import Sources
from evalq.tasks.files.rows import MAX_DATA_BYTES
from evalq.tasks.packing import digest
from evalq.tasks.requests import ScoreText
from evalq.tasks.scorers import matching
from evalq.tasks.selection import select
from tests.needs import ROOT
from tests.support.data_files import data_folder, questions, task, write_rows
from tests.support.scripted import Scripted, freeze, options, prompts, records, scores

QA = 'shape: generation\ndata: rows.jsonl\nprompt: "{{ q }}"\nanswer: "{{ a }}"\n'
CHOICE = QA.replace("generation", "choice")
ROW = {"q": "two and two", "a": "4", "wrong": ["3", "5"], "nothing": None}
NQ_COPY = """
shape: generation
data: {test: nq/test.jsonl, demonstrations: nq/demos.jsonl}
prompt: "Q: {{ question[0] | upper }}{{ question[1:] }}?\\nA:"
answer: "{{ answer }}"
max_tokens: 32
"""


@pytest.mark.parametrize("protocol", ["fast", "paper"])
def test_a_yaml_copy_of_a_benchmark_gives_the_same_prompts_and_scores(tmp_path, protocol):
    sources = data_folder(tmp_path, "nq", questions(40), questions(20, "shot"))
    model = Scripted(lambda prompt: " thing 7\n")
    copy, built_in = (freeze(one, sources, 3, protocol) for one in (task(tmp_path, NQ_COPY)[0], BENCHMARKS["nq"]))
    assert records(copy, model) == records(built_in, model)
    assert copy.definition == built_in.definition
    assert scores(records(copy, model))["accuracy"] == 1 / 40


def test_a_frozen_task_needs_no_file_and_its_hash_no_name(tmp_path):
    first = freeze(*task(tmp_path, QA, [ROW]))
    assert first.hash == freeze(*task(tmp_path, QA + "about: other", name="other.yml")).hash
    for file in tmp_path.iterdir():
        file.unlink()
    assert prompts(first) == ["two and two"]


def test_csv_json_lines_and_parquet_give_the_same(tmp_path):
    rows = [{"the question": "Bond?", "items": "007"}, {"the question": "Namibia, in short?", "items": "NA"}]
    (tmp_path / "a.csv").write_text("the question;items\r\nBond?;007\r\n\r\nNamibia, in short?;NA\r\n", "utf-16")
    write_rows(tmp_path / "part-1.jsonl", rows[:1]), write_rows(tmp_path / "part-2.jsonl", rows[1:])
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    text = "shape: completion\nprompt: \"{{ row['the question'] }}\"\nanswer: '{{ row.items }}'\ndata: "
    found = [records(freeze(*task(tmp_path, text + name), 1)) for name in ("a.csv", "part-*.jsonl", "a.parquet")]
    assert found[0] == found[1] == found[2]
    assert {record.instance.prompt for record in found[0]} == {
        "Bond? 007\n\nNamibia, in short?",
        "Namibia, in short? NA\n\nBond?",
    }


def test_the_local_examples_run(tmp_path):
    capitals, held_out, _ = (work.benchmark for work in select([str(ROOT / "examples/suite.yaml")], [], None))
    found = records(freeze(capitals, Sources(tmp_path), 4), Scripted(lambda prompt: " paris\n"))
    assert [record.part for record in found if record.statistics["accuracy_normalized"]] == ["Europe"]
    one_bit_a_character = Scripted(like=lambda prompt, text: -len(text) * math.log(2))
    assert scores(records(freeze(held_out, Sources(tmp_path)), one_bit_a_character))["bits_per_byte"] == pytest.approx(
        1
    )


def test_plain_text_is_scored_once_in_passages_and_by_its_bytes(tmp_path):
    (tmp_path / "book.txt").write_text(text := "größer als gestern\n\n" * 500)
    model = Scripted()
    found = records(freeze(*task(tmp_path, "shape: perplexity\ndata: book.txt"), protocol="harness"), model)
    assert len(found) == 3 and "".join(request.text for request in model.requests) == text
    assert model.requests[2] == ScoreText(model.requests[2].text, full_last_window=True)
    assert scores(found)["bits_per_byte"] == pytest.approx(20 / 22 / math.log(2))


def test_a_choice_by_its_text_and_the_words_to_look_for(tmp_path):
    text = CHOICE.replace("{{ q }}", "Sum of {{ q }}:") + "choices: ['{{ wrong }}', '{{ a }}', no]"
    benchmark, sources = task(tmp_path, text, [ROW])
    frozen, model = freeze(benchmark, sources), Scripted(like=lambda prompt, text: -1 if text == " 4" else -9)
    assert records(frozen, model)[0].instance.correct
    assert [request.continuation for request in model.requests] == [" 3", " 5", " 4", " no"]
    assert benchmark.texts(sources, options()) == {"0": "two and two 4"}
    assert frozen.rows == digest({"0": "two and two 4"})


def test_a_translation(tmp_path):
    rows = [{"q": "x", "a": "das ist ein ganzer Satz."}]
    frozen = freeze(*task(tmp_path, QA.replace("generation", "translation") + "language: de\nmetrics: chrf", rows))
    found = scores(records(frozen, Scripted(lambda prompt: rows[0]["a"])))
    assert (frozen.definition["metric"], found["chrf"], found["bleu"]) == ("chrf", 100, pytest.approx(100))


def test_demonstrations_of_the_same_part_are_shared_within_it(tmp_path):
    rows = [{"q": f"{'ab'[at % 2]}{at}", "a": "x"} for at in range(80)]
    text = QA + "part: '{{ q[0] }}'\ndemonstrations: {same_part: true}"
    found = records(freeze(*task(tmp_path, text, rows), 3))
    assert all(re.findall("[ab]", record.instance.prompt) == [record.part] * 4 for record in found)
    assert {record.cluster for record in found} == {"a block 0", "a block 1", "b block 0", "b block 1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (QA.replace("{{ q }}", "{{ Q }}"), "row 1 of rows.jsonl: 'Q' is undefined. The row has the fields q, a"),
        (QA.replace("{{ a }}", "{{ a }"), '"answer": it is not a valid template'),
        (QA.replace("{{ a }}", "{{ nothing }}"), '"answer", row 1 .* is null'),
        (QA.replace("{{ q }}", "{{ q.strip }}"), "prints a function"),
        (QA.replace("{{ q }}", "{{ wrong }}"), "prints a list"),
        (QA.replace("{{ q }}", "{{ wrong | random }}"), "No filter named 'random'"),
        (QA.replace("{{ a }}", "{{ a[1:] }}"), '"answer", row 1 .* it is empty'),
        (QA.replace("rows", "absent"), '"data.test": there is no file .*absent.jsonl'),
        (QA + "match: {pattern: '(a'}", r'"match": \(a is not a regular expression'),
        (CHOICE + "choices: '{{ wrong }}'", '"answer", row 1 .* "4" is none of the choices'),
        (CHOICE + "choices: '{{ a }}'", '"choices", row 1 .* two or more'),
        (CHOICE.replace("answer", "answer_index") + "choices: [a, b]", '"4" is not a number from 0 to 1'),
    ],
    ids=lambda value: value[-25:],
)  # fmt: skip
def test_a_mistake_is_found_at_freeze(tmp_path, text, message):
    with pytest.raises(InputError, match=f"mine.yaml, field .*{message}"):
        freeze(*task(tmp_path, text, [ROW]))


def test_a_pattern_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(matching, "_PATTERN_SECONDS", 0.05)
    with pytest.raises(InputError, match="Simplify it"):
        matching.Match(r"(a|aa)+\1b$").extract("a" * 80 + "cb")


def prompted(template):
    return QA.replace("{{ q }}", template)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}x]\n" for n in range(1, 12))
BOMBS = {
    prompted("{{ q.__class__.__mro__ }}"): "reaches for __class__",
    prompted("{{ cycler.__init__.__globals__ }}"): "reaches for __init__",
    prompted("{{ ('{0.__class__}' | attr('format'))(q) }}"): "reaches for __class__",
    prompted("{% include 'mine.yaml' %}"): "no loader",
    prompted("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"): "takes too long",
    prompted("{{ 9 ** (9 ** 9) }}"): "takes too long",
    prompted("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}"): "RecursionError",
    prompted("{{ q * 10 ** 10 }}"): "over 1 GiB of memory",
    prompted("{{ q * 2000000 }}"): "over the limit of 16,777,216 characters",
    prompted("{{ " + "(" * 5000 + " }}"): "RecursionError",
    LAUGHS: "expands past 1,000,000 characters",
    "a: &a [*a]": "nested over the limit of 20 levels",
    "[" * 100_000: "nested over the limit of 20 levels",
    "#" * 300_000: "over the limit of 256 KiB",
    QA.replace("rows", "long"): "Line 1 .* over the limit of 16,777,216 characters",
    QA.replace("rows", "large"): "over the limit of 256 MiB",
}
CAPPED = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, (3 << 29, 3 << 29))
from evalq.errors import InputError
from evalq.tasks.conditions import Conditions
from evalq.tasks.selection import benchmark_named
from evalq.tasks.data.sources import Sources
for path in sys.argv[1:]:
    try:
        print(benchmark_named(path).freeze(Sources(Path()), [0], Conditions()) and "accepted")
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's memory")
def test_bombs_are_refused_under_a_memory_cap(tmp_path):
    write_rows(tmp_path / "rows.jsonl", [ROW])
    write_rows(tmp_path / "long.jsonl", [{"q": "x" * (17 << 20)}])
    with (tmp_path / "large.jsonl").open("wb") as file:
        file.truncate(MAX_DATA_BYTES + 1)
    for number, text in enumerate(BOMBS):
        (tmp_path / f"{number}.yaml").write_text(text)
    command = [sys.executable, "-P", "-c", CAPPED, *(f"{number}.yaml" for number in range(len(BOMBS)))]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line for line, message in zip(said, BOMBS.values(), strict=True) if not re.search(message, line)] == []
