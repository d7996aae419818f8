"""Which results of earlier releases are marked as possibly wrong. They stay readable, and are not reused."""

import json
import shutil
from dataclasses import replace

import pytest
import sqlalchemy as sa

import evalq
from evalq.results.records import storage
from evalq.scheduler.ledger.schema import jobs, records
from evalq.tasks.packing import pack, unpack
from evalq.tasks.requests import Generate, Generated
from tests import inprocess
from tests.support.costless import Costless, checkpoint
from tests.support.data_files import write_rows

ASKING = "data: rows.jsonl\nprompt: 'Say {{ n }}'\n"
CHOICE = ASKING + "shape: choice\nchoices: '{{ gold }}'\nanswer_index: '1'"
WRITING = ASKING + "answer: '{{ gold }}'\nshape: generation\n"
TRANSLATION = ASKING + "answer: '{{ gold }}'\nshape: translation\nlanguage: "


@pytest.fixture
def write_task(user):
    def write(task, gold="Oslo"):
        write_rows(user.folder / "rows.jsonl", [{"n": n, "gold": gold} for n in range(20)])
        (user.folder / "mine.yaml").write_text(task)

    with inprocess.as_user(user):
        yield write


def evaluate(model, **options):
    return inprocess.evaluate(model, task="mine.yaml", **options).jobs[0]


def change(statement):
    with inprocess.ledger() as ledger, ledger.write() as db:
        db.execute(statement)


def stored(column):
    with inprocess.ledger() as ledger, ledger.read() as db:
        return db.scalar(sa.select(column))


def is_reused(old, model, **options):
    """It also checks that exactly a result that is not reused carries the mark, and that it stays readable."""
    marked = "may be wrong" in evalq.scores(old.model)["notes"][0]
    new = evaluate(model, **options)
    assert new.reused == (new.key == old.key) == (not marked)
    assert len(evalq.instances(old.key)) == 20
    assert evalq.scores(new.model)["key"][0] == new.key
    assert evaluate(model, **options).reused
    return new.reused


@pytest.mark.parametrize(
    ("task", "gold", "says", "options", "reused"),
    [
        (CHOICE, ["x", "y"], "", {"dtype": "float32"}, True),
        (CHOICE, ["y", "y", "x"], "", {"dtype": "float32"}, False),
        (CHOICE, ["x", "y"], "", {"dtype": "bfloat16"}, False),
        (WRITING, "Oslo", "...", {}, True),
        (WRITING, "A", "...", {}, False),
        (WRITING, "北京", "北京。", {}, False),
        (TRANSLATION + "de", "Guten Tag", "Tag", {}, True),
        (TRANSLATION + "zh", "你好", "好", {}, False),
        (WRITING + "stops: ['<|sep|>']", "Oslo", "Oslo", {}, False),
        (WRITING + "stops: ['</s>', 'Q:']", "Oslo", "Oslo", {}, True),
        (WRITING, "Oslo", "<think>", {}, False),
        (WRITING, "Oslo", "Oslo", {"chat_template": True}, False),
    ],
)
def test_a_result_of_the_first_format(user, write_task, upgrade, task, gold, says, options, reused):
    write_task(task, gold)
    (model := checkpoint(user.folder / "model", says=says)).joinpath("chat_template.jinja").write_text("{{ messages }}")
    old = evaluate(model, **options)
    instances = storage.read_text(stored(records.c.text))
    for each in instances if gold == "A" else ():
        each.scores["accuracy_normalized"] = 1.0  # as format 1 had it
    instances = [replace(each, output=says) for each in instances] if says == "<think>" else instances
    change(records.update().values(format=1, text=storage._pack_text(instances)))
    upgrade()
    assert is_reused(old, model, **options) == reused


@pytest.mark.parametrize("beside_the_weights", [False, True])
def test_an_adapter_of_the_first_format(user, write_task, upgrade, monkeypatch, beside_the_weights):
    monkeypatch.setattr(inprocess.costless, "load", lambda *_: Costless({}))
    write_task(WRITING)
    base, folder = checkpoint(user.folder / "base"), user.folder / "tuned"
    again = shutil.copytree(checkpoint(folder, skill=0.9), user.folder / "clean") if beside_the_weights else folder
    folder.mkdir(exist_ok=True)
    shutil.copy(base / "model.safetensors", folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    old = evaluate(folder)
    change(records.update().values(format=1))
    upgrade()
    assert not is_reused(old, again)


@pytest.mark.parametrize(("protocol", "reused"), [("fast", False), ("harness", True)])
def test_a_prompt_that_lost_its_start(user, write_task, upgrade, protocol, reused):
    write_task(WRITING)
    old = evaluate(model := checkpoint(user.folder / "model"), protocol=protocol)
    change(records.update().values(statistics=pack(unpack(stored(records.c.statistics)) | {"truncated": 1})))
    upgrade()
    assert is_reused(old, model, protocol=protocol) == reused


def test_only_what_may_have_been_a_servers_failure_is_asked_again(user, write_task, upgrade, monkeypatch):
    asked = []

    def respond(self, request, original=Costless._respond):
        if not isinstance(request, Generate):
            return original(self, request)
        asked.append(request.context[0])
        fails = request.context[0].endswith("Say 7") and len(asked) <= 20
        return Generated("" if fails else "Oslo", None, finish_reason="eos")

    monkeypatch.setattr(Costless, "_respond", respond)
    write_task(WRITING)
    old = evaluate(model := checkpoint(user.folder / "model"))
    spec = stored(jobs.c.spec)
    change(jobs.update().values(spec=spec | {"backend": "openai"}))
    upgrade()
    assert not is_reused(old, model)
    assert asked[20:] == ["Say 7"]
    assert (old.metrics["accuracy"], evalq.report().results[0][1].summary.headline.value) == (0.95, 1)


@pytest.mark.parametrize(("earned", "reused"), [(1.0, True), (0.25, False)])
def test_a_part_of_a_point_that_counted_as_a_pass(user, write_task, upgrade, earned, reused):
    write_task(WRITING + "temperature: 1\nsamples: 2")
    old = evaluate(model := checkpoint(user.folder / "model", says="Oslo"))
    statistics = unpack(stored(records.c.statistics))
    statistics["columns"]["accuracy"][0] = earned
    change(records.update().values(statistics=pack(statistics)))
    upgrade()
    assert is_reused(old, model) == reused
