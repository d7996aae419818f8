"""Whose clean score a contamination check changes."""

import json
from functools import partial

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

import evalq
from evalq.scheduler.ledger import migrations, records, schema
from evalq.scheduler.ledger.database import Ledger
from tests import inprocess
from tests.nightly.nights import working
from tests.support.costless import checkpoint


@pytest.fixture
def run(user, capsys):
    with inprocess.as_user(user), working():
        yield partial(inprocess.command, capsys)


def test_each_corpus_concerns_its_own_models(run, user):
    def check(folder, passages, *models):
        (path := user.folder / folder / "train.txt").parent.mkdir(exist_ok=True)
        path.write_text("\n".join(f"Passage {at} of the test ends in word{at}" for at in passages))
        return run("contamination", "--corpus", path, "--task", "lambada", *(f"--model={name}" for name in models))[1]

    def evaluate(name):
        inprocess.evaluate(
            checkpoint(user.folder / name, nonce=name), task="lambada", k=0, protocol="harness", limit=40
        )

    def dirty():
        return {each["model"]: each["clean"] and each["clean"]["dirty"] for each in evalq.report().to_dict()["results"]}

    for name in ("a", "b", "c"):
        evaluate(name)
    check("first", range(3), "a")
    assert "kept for when it has results" in check("second", range(2, 7), "b", "run7")
    evaluate("run7/step_1")
    assert dirty() == {"a": 3, "b": 5, "c": None, "run7/step_1": 5}
    check("first", range(4), "b")
    check("third", [30])
    assert dirty() == {"a": 5, "b": 8, "c": 1, "run7/step_1": 6}


def test_a_check_of_the_first_release_is_kept_for_every_model(ledger_url):
    engine = sa.create_engine(ledger_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    with engine.begin() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", migrations.__path__[0])
        command.upgrade(config, "0001")
        matches = json.dumps({"7": {}})
        db.execute(sa.text("""INSERT INTO "overlaps" VALUES ('r', 'pile', true, 1, :found)"""), {"found": matches})
    with Ledger(ledger_url) as ledger:

        def stored():
            with ledger.read() as db:
                return sorted(
                    (row.corpus, row.models, *row.matches) for row in db.execute(schema.overlap_checks.select())
                )

        records.store_overlap(ledger, records.OverlapCheck("r", "paths", "c4", ["a"], True, {"8": {}}))
        assert stored() == [("c4", ["a"], "8"), ("pile", [], "7")]
        records.store_overlap(ledger, records.OverlapCheck("r", "others", "pile", ["b"], True, {"9": {}}))
        assert stored() == [("c4", ["a"], "8"), ("pile", [], "7"), ("pile", ["b"], "9")]
