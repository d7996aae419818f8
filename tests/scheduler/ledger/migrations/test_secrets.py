"""A password in a data file's address is in no ledger or export, and an upgrade clears those that were stored."""

import zipfile
from pathlib import Path

import pytest
import sqlalchemy as sa

import evalq
from evalq.errors import redact
from evalq.scheduler.ledger.schema import runs
from evalq.tasks.data import splits
from tests import inprocess
from tests.support.costless import checkpoint
from tests.support.stand_in_http import Reply, serving

PASSWORD = "open-sesame"


def stored():
    with inprocess.ledger() as ledger, ledger.read() as db:
        return str([tuple(row) for row in db.execute(sa.select(runs))])


@pytest.mark.parametrize("by_an_earlier_release", [False, True])
def test_a_password_in_an_address(user, upgrade, monkeypatch, by_an_earlier_release):
    with inprocess.as_user(user), serving(lambda *_: Reply(b'{"q": "Say a", "a": "a"}\n')) as server:
        data = f"{{url: '{server.url.replace('://', f'://me:{PASSWORD}@')}', test: rows.jsonl}}"
        Path("t.yaml").write_text(f"shape: generation\ndata: {data}\nprompt: '{{{{ q }}}}'\nanswer: '{{{{ a }}}}'\n")
        if by_an_earlier_release:
            monkeypatch.setattr(splits, "redact", str)
        inprocess.evaluate(checkpoint(Path("m")), task="t.yaml")
        assert (PASSWORD in stored()) == by_an_earlier_release
        upgrade()
        evalq.export_results(output="all.zip")
        with zipfile.ZipFile("all.zip") as archive:
            exported = b"".join(map(archive.read, archive.namelist()))
        assert PASSWORD not in stored() and PASSWORD.encode() not in exported and b"me:***@" in exported


@pytest.mark.parametrize("option", ["--hf-token hf_abc", "--hf-token=hf_abc", "--api-key 'hf_abc'"])
def test_a_token_among_vllms_options(option):
    shown = redact(f"vllm {option} --max-num-seqs 8")
    assert "hf_abc" not in shown and shown.endswith("--max-num-seqs 8")
