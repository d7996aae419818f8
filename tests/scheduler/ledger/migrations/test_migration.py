"""A ledger of format 1 opens whole on SQLite and on PostgreSQL, also if its upgrade was killed half way.

The stored ledger is that of `format-1`, with one more job: of its three shards one is done and one is under lease.
`expected.json` is what that release read from it, and what it scored when it finished the job.
"""

import json
import signal
import subprocess
import sys
import tarfile

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

import evalq
from evalq.scheduler.ledger import migrations, schema
from evalq.scheduler.ledger.database import Ledger
from tests import inprocess
from tests.needs import ROOT
from tests.support import costless, synthetic

KILLED_HALF_WAY = """
import os, signal, sys, sqlalchemy
from evalq.scheduler.ledger.database import Ledger

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if "DROP COLUMN queue" in statement:
        os.kill(os.getpid(), signal.SIGKILL)

Ledger(sys.argv[1])
"""


def _copy(source, url):
    """Build the first schema at `url`, and fill it with the rows of the SQLite file."""
    old, new, tables = sa.create_engine(f"sqlite:///{source}"), sa.create_engine(url), sa.MetaData()
    with old.connect() as reading, new.begin() as writing:
        config = Config(attributes={"connection": writing})
        config.set_main_option("script_location", migrations.__path__[0])
        command.upgrade(config, "0001")
        tables.reflect(reading, only=lambda name, _: name != "evalq_version")
        for table in tables.sorted_tables:
            for column in table.columns:
                column.type = sa.JSON(none_as_null=True) if isinstance(column.type, sa.JSON) else column.type
            kept = [column for column in table.columns if (table.name, column.name) != ("shards", "id")]
            for row in reading.execute(sa.select(*kept)).mappings():
                writing.execute(table.insert().values(**row))
    old.dispose()
    new.dispose()


@pytest.fixture
def expected(user, ledger_url, tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/stored/format-1-unfinished.tar.xz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    _copy(tmp_path / "stored/ledger.db", ledger_url)
    monkeypatch.setenv("EVALQ_DATABASE_URL", ledger_url)
    with inprocess.as_user(user):
        yield json.loads((tmp_path / "stored/expected.json").read_text())


def test_a_ledger_of_format_1_opens_whole_after_a_killed_upgrade(user, ledger_url, expected):
    killed = subprocess.run([sys.executable, "-c", KILLED_HALF_WAY, ledger_url], check=False)
    assert killed.returncode == -signal.SIGKILL

    assert {job.key: job.metrics for job in evalq.status(expected["submission"]).jobs} == expected["metrics"]
    fields = ["id", "prompt", "gold", "logprob", "shots"]
    for key, instances in expected["instances"].items():
        assert evalq.instances(key)[fields].values.tolist() == [[row[name] for name in fields] for row in instances]
    cells = evalq.compare("release", "run/checkpoint-1").cells
    assert [[cell.benchmark, cell.k, cell.verdict] for cell in cells] == expected["verdicts"]

    with Ledger(ledger_url) as ledger:
        with ledger.read() as db:
            assert db.scalar(sa.select(sa.func.count()).select_from(schema.baselines)) == 13
            assert db.execute(sa.select(schema.entries.c.priority).where(schema.entries.c.wanted)).all() == [(3,)]
        assert synthetic.work_off(ledger) == 2
    (resumed,) = evalq.status().jobs
    assert {name: resumed.metrics[name] for name in expected["resumed"]} == pytest.approx(expected["resumed"])
    assert len(evalq.instances(resumed.key)) == 600

    costless.checkpoint(user.folder / "release", skill=0.9)
    assert all(job.reused for job in evalq.submit("release", suite="smoke", limit=4, dtype="float32").status().jobs)
