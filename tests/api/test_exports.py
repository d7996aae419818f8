"""`evalq export` and `evalq import`.

tests/stored/export-1.zip is the export of `lambada` at k = 0 and 1 with a limit of 4, for the model that
`test_an_export_of_the_first_version_opens_whole` makes. Never write it again: a new version gets a file of its own.
"""

import json
import random
import zipfile
from pathlib import Path

import pytest

import evalq
from evalq.errors import InputError
from evalq.scheduler.transfer import exports
from tests.needs import ROOT
from tests.support.costless import checkpoint
from tests.support.training import evaluate, names, trained

STORED = ROOT / "tests/stored/export-1.zip"


def test_an_export_of_the_first_version_opens_whole(run):
    assert "2 results added" in run("import", STORED)[0]
    (model,) = evalq.models(tags={"mix": "A"})
    assert (model.name, model.series, model.step) == ("run7/checkpoint-10", "run7", 10)
    assert evalq.instances("run7", k=1)["prompt"].str.contains("Passage").sum() == 4
    assert all(job.reused for job in evaluate(trained("run7", {10: 0.5}), k=[0, 1], limit=4).jobs)
    assert names() == [model.name]


def test_an_export_of_the_second_version_opens_whole(run):
    """It is that of the model `release` in the home tests/stored/release-0.2.0.tar.xz."""
    assert "13 results added" in run("import", STORED.with_name("export-2.zip"))[0]
    assert len(evalq.instances("release", task="smoke_qa", k=4)) == 4
    model = checkpoint(Path("release"), skill=0.9)
    assert all(job.reused for job in evalq.submit(model, suite="smoke", limit=4, dtype="float32").status().jobs)


def test_a_model_of_another_home_takes_no_name_that_is_in_use(run, user, monkeypatch):
    evaluate(trained("laptop/run7", {10: 0.5}), limit=4)
    evaluate(checkpoint(Path("laptop/m")), name="best", limit=4)
    evaluate(checkpoint(Path("private"), skill=0.1), limit=4)
    run("export", "run7", "best", "--output", "laptop.zip")
    monkeypatch.setenv("EVALQ_HOME", str(user.folder / "team"))
    evaluate(trained("team/run7", {10: 0.7}), limit=4)
    ours = evaluate(checkpoint(Path("team/m"), skill=0.7), name="best", limit=4).results[0].run.fingerprint
    assert "is named laptop/run7/checkpoint-10" in run("import", "laptop.zip")[1]
    assert "0 results added, 2 already here" in run("import", "laptop.zip")[0]
    assert [name[:16] for name in names() if "@" not in name] == ["best", "laptop/run7/chec", "run7/checkpoint-"]
    assert evalq.models("best")[0].fingerprint == ours
    assert evalq.compare("best", "best@*").cells[0].interval


def rewritten(change):
    """The stored export with other contents of its last job, under valid checksums."""
    with zipfile.ZipFile(STORED) as old, zipfile.ZipFile("changed.zip", "w") as new:
        last = [name for name in old.namelist() if name.startswith("jobs/")][-1]
        for name in old.namelist():
            content = old.read(name)
            if name == last:
                change(job := json.loads(content))
                content = json.dumps(job)
            new.writestr(name, content)
    return "changed.zip"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda job: job["records"].clear(), "lacks some of its instances"),
        (lambda job: job["records"][0].update(text=job["records"][0]["text"][:40]), "is damaged"),
        (lambda job: job["spec"].update(k=7), "another job's key"),
        (lambda job: job.update(definition={"scorer": {"source": "print()"}}), "a field, definition, of a newer"),
        (lambda job: job["runs"][0]["run"]["conditions"].update(later=1), "a field, later, of a newer"),
        (lambda job: job["records"][0].update(format=99), "newer evalq"),
    ],
)
def test_a_file_with_one_bad_job_changes_nothing(run, change, message):
    assert message in run("import", rewritten(change), code=2)[1]
    assert names() == []


def test_other_files_are_refused(run, monkeypatch):
    Path("text.zip").write_text("no archive")
    Path("list.json").write_text("[]")
    Path("empty").mkdir()
    for path, message in (
        ("text.zip", "damaged"),
        ("list.json", "damaged"),
        ("empty", "no results"),
        ("no", "no file"),
    ):
        assert message in run("import", path, code=2)[1]
    monkeypatch.setattr(exports, "MAX_BYTES", 100)
    assert "larger than" in run("import", STORED, code=2)[1]


def test_damage_is_found_wherever_it_matters(tmp_path):
    whole, path, rng = STORED.read_bytes(), tmp_path / "damaged.zip", random.Random(0)
    expected, refused = list(exports.read(STORED)), 0
    for at in rng.sample(range(len(whole)), 100):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]):
            path.write_bytes(data)
            try:
                assert list(exports.read(path)) == expected
            except InputError:
                refused += 1
    assert refused > 150
