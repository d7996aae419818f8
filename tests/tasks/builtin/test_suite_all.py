"""`--suite all`, with every table from loopback stand-ins that hold the awkward ones. All rows are model-written."""

import csv
import io
import json
from urllib.parse import urlsplit

import pytest

from evalq.tasks.builtin.catalogue import GPT3, TABULAR
from evalq.tasks.data.sources import Sources
from evalq.tasks.data.web import web_file
from evalq.tasks.selection import benchmark_named
from evalq.tasks.tables import suites
from evalq.tasks.tables.members import members
from tests import inprocess
from tests.needs import shared
from tests.support.costless import checkpoint
from tests.support.scripted import freeze, prompts
from tests.support.stand_in_http import Reply, serving
from tests.tasks.data.test_downloads import hub, parquet  # noqa: F401 (hub is a fixture)
from tests.tasks.data.test_openml import TITANIC, Recordings

(AMAZON,) = (member.name for member in members("unipredict") if "amazon-consumer" in member.name)
SOLAR_FLARE, FLARE_TASK = "openml_ctr23/solar_flare", 361244
GATEWAY_PAGES = [
    Reply(b"<html><body><h1>503 Service Unavailable</h1><hr></body></html>", 503),
    Reply(b"<html><body>504 Gateway Time-out</body></html>", 504),
]
AMLB_LABELS = {"salary": ["0to3", "3to6"], "channel": [" data_channel_is_bus", " data_channel_is_tech"]}


def as_csv(names, rows):
    csv.writer(text := io.StringIO()).writerows([names, *rows])
    return text.getvalue().encode()


def released(name, columns=("x", "y")):
    """A table in the layout of the authors' release. Its last column is the target."""
    rows = [[*range(len(columns) - 1), "ab"[at % 2]] for at in range(8)]
    listed = [{"name": column, "is_target": at == len(columns)} for at, column in enumerate(columns, 1)]
    return {
        f"{name}/table.csv": as_csv(columns, rows),
        f"{name}/task.yaml": b"labels_mapping: null",
        f"{name}/feature_list.jsonl": "\n".join(map(json.dumps, listed)).encode(),
    }


def amlb_file(member):
    labels = AMLB_LABELS.get(member.target, [False, True] if member.target == "target" else [0, 1])
    rows = [{" num_imgs": at, "job_desig": "analyst", member.target: labels[at % 2]} for at in range(8)]
    return parquet(rows) if member.source.endswith(".pq") else as_csv(rows[0], map(dict.values, rows))


@pytest.fixture
def sources(hub, tmp_path, monkeypatch):  # noqa: F811
    """OpenML answers for `solar_flare` after two time-outs, and for nothing else. The release lacks that table."""
    recordings, passing = Recordings(), list(GATEWAY_PAGES)
    files = {urlsplit(member.source).path: amlb_file(member) for member in members("amlb")}
    flares = parquet([{"area": at, "fare": max(at - 82, 0)} for at in range(100)])

    def respond(method, path):
        if path in files:
            return Reply(files[path])
        if path.endswith(".pq"):
            return Reply(flares, headers={"ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"})
        if path.endswith(f"/task/{FLARE_TASK}"):
            return passing.pop() if passing else recordings.reply(f"task/{TITANIC}", server.url)
        return GATEWAY_PAGES[0] if "/task/" in path else recordings.reply(path, server.url)

    for member in (member for suite in TABULAR if suite.name != "amlb" for member in members(suite.name)):
        hub.files |= released(member.name) if member.name != SOLAR_FLARE else {}
    hub.files |= released(AMAZON, ["Frequency", "Frequency ", "", "Rating "])
    with serving(respond) as server:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
        monkeypatch.setattr(suites, "web_file", lambda given, url: web_file(given, server.url + urlsplit(url).path))
        yield Sources(tmp_path / "cache", openml_server=f"{server.url}/api/v1/xml")


def test_a_published_table_is_not_refused_for_its_names(sources):
    prompt = prompts(freeze(benchmark_named(AMAZON), sources))[0]
    assert "The Frequency is 0. The Frequency_1 is 1. The Unnamed: 2 is 2. What is the value of Rating?" in prompt


@pytest.mark.parametrize(
    ("table", "words", "labels"),
    [
        ("data_scientist_salary", "job designation is analyst. What is the value of Salary in", {"[0,3)", "[3,6)"}),
        ("news_channel", "The Number of images is", {"business", "tech"}),
        ("jigsaw_unintended_bias100K", "Predict the value of is toxic:", {"0", "1"}),
        ("melbourne_airbnb", "Predict the value of price per night:", {"[0,46)", "[46,60)"}),
    ],
)
def test_amlb_has_tabulas_names_and_labels(sources, table, words, labels):
    prompt = prompts(freeze(benchmark_named(f"amlb/{table}"), sources))[0]
    assert words in prompt and set(prompt.split("||")[1:3]) == labels


@pytest.mark.slow
def test_suite_all_is_complete(sources, user, capsys):
    (data := user.folder / "texts").mkdir()
    for folder in shared("data/benchmarks").iterdir():
        if folder.name not in {suite.name for suite in TABULAR}:
            (data / folder.name).symlink_to(folder)
    with inprocess.as_user(user), pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVALQ_OPENML_SERVER", sources.openml_server)
        patch.setenv("EVALQ_DATA", str(data))
        assert "||equal to 0.0||" in inprocess.command(capsys, "tasks", SOLAR_FLARE)[0]
        status = inprocess.evaluate(checkpoint(user.folder / "model"), suite="all", k=0, limit=1)
    assert status.complete and not status.unavailable  # from which the exit code follows
    tables = {job.benchmark: job.n for job in status.jobs if job.state == "done"}
    assert len(tables) == len(GPT3 + TABULAR)
    assert [tables[suite.name] for suite in TABULAR] == [169, 59, 8, 72, 35]
    assert sum("OpenML did not answer" in " ".join(job.notes) for job in status.jobs) == 3
