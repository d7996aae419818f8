"""The real `openml` client against a loopback stand-in that serves recorded replies."""

import hashlib
import json
import re
from xml.sax.saxutils import escape

import pytest
from huggingface_hub import constants

from evalq.errors import UnavailableError
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.data.files import read_table
from evalq.tasks.data.openml import openml_task
from evalq.tasks.data.sources import Sources
from evalq.tasks.selection import benchmark_named
from tests.needs import shared
from tests.support.scripted import freeze, records
from tests.support.stand_in_http import Reply, serving

CC18 = {31: 97, 37: 119, 3: 11, 11: 19}
"""Members' task ids on OpenML, and on its test server, where the replies were recorded."""
TITANIC, IRIS, MICE, SPARSE = 40945, 61, 40966, 292
BUILT = {
    TITANIC: (733, "richter", "fare"),
    IRIS: (97, "class", "class"),
    MICE: (97, "class", "class"),
    SPARSE: (97, "class", "Y"),
}
"""Data sets without a recorded task get one of their own id: the task it copies, its target, and the new target."""


def element(name, value):
    if isinstance(value, list):
        return "".join(element(name, item) for item in value)
    inner = "".join(element(*item) for item in value.items()) if isinstance(value, dict) else escape(value)
    namespace = ' xmlns:oml="http://openml.org/openml"' if name in ("data_set_description", "data_features") else ""
    return f"<oml:{name}{namespace}>{inner}</oml:{name}>"


class Recordings:
    def __init__(self):
        self.folder = shared("data/openml-api")

    def file(self, dataset, name):
        return next(self.folder.glob(f"*-server/*s*/{dataset}/{name}"), None)

    def task(self, number):
        recorded, old, new = BUILT.get(number, (CC18.get(number), "", ""))
        if recorded is None:
            return None
        text = (self.folder / f"test-server/tasks/{recorded}/task.xml").read_text().replace(f">{old}<", f">{new}<")
        text = re.sub(r"(?<=<oml:task_id>)\d+", str(number), text)
        return re.sub(r"(?<=<oml:data_set_id>)\d+", str(number), text) if old else text

    def description(self, dataset):
        if recorded := self.file(dataset, "description.xml"):
            return recorded.read_text()
        fields = json.loads(self.file(dataset, "description.json").read_text())["data_set_description"]
        checksum = hashlib.md5(
            self.file(dataset, "dataset.arff").read_bytes()
        ).hexdigest()  # these copies are cut short
        return element("data_set_description", fields | {"md5_checksum": checksum, "description": "-"})

    def features(self, dataset):
        if recorded := self.file(dataset, "features.xml"):
            return recorded.read_text()
        columns = re.findall(r"(?im)^@attribute\s+(\S+)\s+(\{.*\})?", self.file(dataset, "dataset.arff").read_text())
        features = [
            {"index": str(at), "name": name, "data_type": "nominal" if values else "numeric"}
            | ({"nominal_value": re.findall(r"[^{}, ]+", values)} if values else {})
            for at, (name, values) in enumerate(columns)
        ]
        return element("data_features", {"feature": features})

    def reply(self, path, url):
        kind, _, number = path.removeprefix("/api/v1/xml/").rpartition("/")
        if kind == "arff":
            arff = self.file(number, "dataset.arff").read_bytes()
            return Reply(arff, headers={"Content-Type": "text/plain; charset=utf-8"})
        if path.endswith(".pq") and (table := self.file("*", number)):
            return Reply(table.read_bytes(), headers={"ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"})
        if "?location" in path:
            return Reply(b"<LocationConstraint/>")
        write = {"task": self.task, "data": self.description, "data/features": self.features}.get(kind)
        if not (text := write and write(int(number))):
            return Reply((self.folder / "constructed/errors/151.xml").read_bytes(), 412 if write else 404)
        text = re.sub(r"(<oml:url[^>]*>)[^<]*", rf"\g<1>{url}/api/v1/xml/arff/{number}", text)
        return Reply(re.sub(r"https?://[a-z]+\.openml\.org", url, text).encode())


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Its `faults` are replies by the end of the path, which take the place of the recorded ones."""
    recordings = Recordings()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def respond(method, path):
        fault = next((reply for end, reply in running.faults.items() if path.endswith(end)), None)
        return fault or recordings.reply(path, running.url)

    with serving(respond) as running:
        running.faults = {}
        running.sources = lambda **more: Sources(tmp_path, openml_server=f"{running.url}/api/v1/xml", **more)
        yield running


def test_a_suite_runs_without_its_missing_and_damaged_members(server):
    server.faults["arff/20"] = Reply(b"@relation other\n@attribute a numeric\n@data\n1\n")
    frozen = freeze(BENCHMARKS["openml_cc18"], server.sources())
    assert [shard.label.partition("/")[2] for shard in frozen.shards] == ["kr-vs-kp", "balance-scale", "credit-g"]
    missing = dict(frozen.missing)
    assert frozen.partial and len(missing) == 69
    assert "Checksum" in missing["openml_cc18/diabetes"] and "Unknown task" in missing["openml_cc18/cmc"]

    server.asked.clear()
    (record,) = records(freeze(benchmark_named("openml:31"), server.sources(), limit=1))
    assert record.instance.gold in ("good", "bad") and "The checking_status is " in record.instance.prompt
    assert not server.asked


def test_parquet_its_fallback_sparse_files_and_ignored_columns(server):
    tasks = {number: openml_task(server.sources(), number) for number in BUILT}
    tables = {number: read_table(path) for number, (path, _, _) in tasks.items()}
    fetched = {path.rpartition("/")[2] for method, path in server.asked if method == "GET" and "/arff/" in path}
    assert fetched == {str(IRIS), str(MICE), str(SPARSE)}
    assert (tables[TITANIC].num_rows, tasks[TITANIC][2], tables[IRIS].num_rows) == (1309, True, 150)
    assert {"MouseID", "Genotype", "Treatment", "Behavior", "class"} & set(tables[MICE].column_names) == {"class"}
    assert tables[SPARSE]["Y"].to_pylist()[:4] == ["-1", "-1", "-1", "1"]


@pytest.mark.slow
def test_a_server_that_hangs_is_given_up(server):
    server.faults = {"": Reply(hang=True)}
    with pytest.raises(UnavailableError, match=r"OpenML does not answer .*timed out.*\$EVALQ_DATA/openml_ctr23/"):
        freeze(BENCHMARKS["openml_ctr23"], server.sources(timeout=0.3))
    assert len({path for _, path in server.asked}) == 2
