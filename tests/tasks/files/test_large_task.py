"""A small limit on a large task file pays for the rows that it uses, and changes no job."""

import json

import psutil
import pytest

import evalq
from evalq.errors import InputError
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.files import examples, template_process
from evalq.tasks.selection import benchmark_named
from tests import inprocess
from tests.nightly.nights import working
from tests.support.costless import checkpoint

ROWS = 2000
TASK = """
shape: generation
data: {test: rows.jsonl}
prompt: "Q: {{ question }} A:"
answer: "{{ answer }}"
few_shot: {prompt: "{{ question }} ="}
"""


def question(at):
    return f"Which of all the numbers that there are comes just after {at}"


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "LARGE_SPLIT", 1000)
    rows = ({"question": question(at), "answer": str(at + 1)} for at in range(ROWS))
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "large.yaml").write_text(TASK)
    return tmp_path / "large.yaml"


def freeze(task, ks, **conditions):
    return benchmark_named(str(task)).freeze(Sources(task.parent), ks, Conditions(**conditions))


@pytest.mark.parametrize("protocol", ["fast", "harness"])
def test_only_the_rows_in_use_are_filled_and_the_jobs_are_the_same(task, monkeypatch, protocol):
    filled, collect, before = [], template_process._collect, set(psutil.Process().children())
    monkeypatch.setattr(template_process, "_collect", lambda *given: filled.append(given[2]) or collect(*given))
    sparse = freeze(task, [0, 3], limit=16, protocol=protocol)
    assert 16 < len(filled) < ROWS // 5
    assert set(psutil.Process().children()) <= before
    monkeypatch.setattr(examples, "LARGE_SPLIT", ROWS)
    whole = freeze(task, [0, 3], limit=16, protocol=protocol)
    assert len(filled) > ROWS
    assert [each.hash for each in sparse] == [each.hash for each in whole]


def test_a_bad_row_that_is_used_is_named(task):
    lines = (task.parent / "rows.jsonl").read_text().splitlines()
    lines[2] = '{"question": "?"}'
    (task.parent / "rows.jsonl").write_text("\n".join(lines))
    with pytest.raises(InputError, match='field "answer", row 3 of'):
        freeze(task, [0], limit=8, protocol="harness")


def test_a_contamination_check_finds_its_jobs(task, user, capsys):
    (corpus := task.parent / "train.txt").write_text("\n".join(map(question, range(ROWS))))
    with inprocess.as_user(user), working():
        inprocess.evaluate(checkpoint(user.folder / "model"), task=str(task), k=[0, 2], limit=8)
        inprocess.command(capsys, "contamination", "--corpus", corpus, "--task", task)
        assert [each["clean"]["dirty"] for each in evalq.report().to_dict()["results"]] == [8, 8]
