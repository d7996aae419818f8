"""Which stored results of format 1 are computed again because a scoring rule was wrong."""

import pytest

import evalq
from evalq.results.records import storage
from evalq.scheduler.ledger.schema import records
from tests import inprocess
from tests.support.costless import checkpoint
from tests.support.data_files import write_rows

ASKING = "data: rows.jsonl\nprompt: 'Say {{ n }}'\n"
CHOICE = ASKING + "shape: choice\nchoices: '{{ gold }}'\nanswer_index: '1'"
WRITING = ASKING + "answer: '{{ gold }}'\nshape: generation"
TRANSLATION = ASKING + "answer: '{{ gold }}'\nshape: translation\nlanguage: "


@pytest.mark.parametrize(
    ("task", "gold", "says", "dtype", "reused"),
    [
        (CHOICE, ["x", "y"], "", "float32", True),
        (CHOICE, ["y", "y", "x"], "", "float32", False),
        (CHOICE, ["x", "y"], "", "bfloat16", False),
        (WRITING, "Oslo", "...", "float32", True),
        (WRITING, "A", "...", "float32", False),
        (WRITING, "北京", "北京。", "float32", False),
        (TRANSLATION + "de", "Guten Tag", "Tag", "float32", True),
        (TRANSLATION + "zh", "你好", "好", "float32", False),
    ],
)
def test_only_a_wrong_result_is_computed_again_and_it_stays_readable(user, task, gold, says, dtype, reused):
    model = checkpoint(user.folder / "model", says=says)
    write_rows(user.folder / "rows.jsonl", [{"n": n, "gold": gold} for n in range(20)])
    (user.folder / "mine.yaml").write_text(task)
    with inprocess.as_user(user):
        (old,) = inprocess.evaluate(model, task="mine.yaml", dtype=dtype).jobs
        with inprocess.ledger() as ledger, ledger.write() as db:
            instances = storage.read_text(db.execute(records.select()).one().text)
            for each in instances if gold == "A" else ():
                each.scores["accuracy_normalized"] = 1.0  # as format 1 had it
            db.execute(records.update().values(format=1, text=storage._pack_text(instances)))
        (new,) = inprocess.evaluate(model, task="mine.yaml", dtype=dtype).jobs
        assert (new.reused, new.key == old.key) == (reused, reused)
        assert len(evalq.instances(old.key)) == 20
