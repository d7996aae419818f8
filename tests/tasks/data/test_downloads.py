"""The real hub client, and plain downloads, against loopback stand-ins."""

import gzip
import hashlib
import io
import json
import os
import subprocess
import sys
import time
import warnings
from types import SimpleNamespace

import pooch
import pyarrow as pa
import pyarrow.parquet
import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

from evalq.api import benchmarks
from evalq.disk import DiskFullError
from evalq.errors import InputError, UnavailableError
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.data import web
from evalq.tasks.data.sources import Sources
from evalq.tasks.selection import benchmark_named
from tests import inprocess
from tests.needs import ROOT, shared
from tests.support.data_files import data_folder, questions, task
from tests.support.scripted import freeze, prompts
from tests.support.stand_in_http import Reply, serving
from tests.tasks.files import example_rows

NQ, COMMIT = BENCHMARKS["nq"], "5dd9790a83002ad084ddeb7c420dc716852c6f28"
NQ_FILE = "nq_open/validation-00000-of-00001.parquet"


def parquet(rows):
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), data := io.BytesIO())
    return data.getvalue()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves its `files` in any data set. `faults` are replies that it gives first, by method.

    It also stands in for every plain address, and serves its `web` by their last part.
    """

    def respond(method, path):
        if path.startswith("/web/"):
            return Reply(body) if (body := server.web.get(path.rpartition("/")[2])) else Reply(status=404)
        if "/datasets/" in path and server.faults.get(method):
            return server.faults[method].pop()
        if path.startswith("/api/datasets/"):
            siblings = [{"rfilename": name} for name in server.files]
            return Reply(json.dumps({"id": "a/b", "sha": COMMIT, "siblings": siblings}).encode())
        if (body := server.files.get(path.partition("/resolve/")[2].partition("/")[2])) is None:
            return Reply(status=404, headers={"X-Error-Code": "EntryNotFound"})
        return Reply(body, headers={"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": COMMIT})

    with serving(respond) as server:
        server.files, server.faults = {NQ_FILE: parquet(questions(3610))}, {}
        server.web, web_file = {}, web.web_file

        def on_loopback(sources, url, *rest, **options):
            return web_file(sources, f"{server.url}/web/{url.partition('://')[2]}", *rest, **options)

        monkeypatch.setattr(web, "web_file", on_loopback)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        for module in (_http, file_download, pooch.core):
            monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
        yield server


def downloads(server):
    return [path for method, path in server.asked if method == "GET" and "/resolve/" in path]


def test_one_pinned_file_is_fetched_and_then_needs_no_network(hub, tmp_path):
    said = []
    first = freeze(NQ, Sources(tmp_path, say=said.append), limit=2)
    assert downloads(hub) == [f"/datasets/google-research-datasets/nq_open/resolve/{COMMIT}/{NQ_FILE}"]
    assert not first.partial and len(said) == 1 and first.split.endswith(f"nq_open@{COMMIT}/{NQ_FILE}")
    hub.asked.clear()
    assert freeze(NQ, Sources(tmp_path), limit=2) == first and not hub.asked


def test_a_download_to_a_full_disk_names_it(hub, disk, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(disk.folder))
    disk.fill()
    with warnings.catch_warnings(action="ignore"), pytest.raises(DiskFullError, match=str(disk.folder)):
        freeze(NQ, Sources(tmp_path))
    disk.free()
    assert sum(shard.size for shard in freeze(NQ, Sources(tmp_path)).shards) == 3610


def test_the_data_folder_comes_first(hub, tmp_path):
    assert freeze(NQ, data_folder(tmp_path, "nq", questions(3))).partial and not hub.asked


@pytest.mark.parametrize("fault", ["cut", "rate limit"])
def test_a_passing_fault_is_outlasted(hub, tmp_path, fault):
    cut, limited = Reply(hub.files[NQ_FILE], cut=True), Reply(status=429)
    hub.faults = {"GET": [cut]} if fault == "cut" else {"HEAD": [limited] * 2, "GET": [limited]}
    assert sum(shard.size for shard in freeze(NQ, Sources(tmp_path)).shards) == 3610
    assert len(downloads(hub)) == 2


def test_a_download_that_is_always_cut_off_leaves_nothing_that_is_trusted(hub, tmp_path):
    hub.faults = {"GET": [Reply(hub.files[NQ_FILE], cut=True)] * 99}
    with pytest.raises(UnavailableError, match=r"could not be downloaded.*\$EVALQ_DATA/nq/test\.jsonl"):
        freeze(NQ, Sources(tmp_path))
    hub.faults = {}
    assert sum(shard.size for shard in freeze(NQ, Sources(tmp_path)).shards) == 3610


def test_a_lasting_rate_limit_is_waited_out_once(hub, tmp_path):
    hub.faults, sources = {"HEAD": [Reply(status=429)] * 99}, Sources(tmp_path)
    for name in ("nq", "webqs"):
        hub.asked.clear()
        with pytest.raises(UnavailableError, match=r"rate limit was hit \(429\)"):
            freeze(BENCHMARKS[name], sources)
    assert not hub.asked


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, r"no such file \(404\)"),
        ({NQ_FILE: parquet(questions(5))}, "5 rows instead of 3,610"),
        ({NQ_FILE: b"<html>"}, "damaged"),
    ],
)
def test_a_missing_or_wrong_file(hub, tmp_path, files, message):
    hub.files = files
    with pytest.raises(UnavailableError, match=message):
        freeze(NQ, Sources(tmp_path))


def test_several_processes_download_once(hub, tmp_path):
    code = (
        "import pathlib, sys; import huggingface_hub.file_download; from evalq.tasks.data import hub, sources;"
        "print(flush=True); sys.stdin.read();"
        f"print(hub.hub_file(sources.Sources(pathlib.Path()), 'a/b@{COMMIT}', '{NQ_FILE}').stat().st_size)"
    )
    settings = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    settings |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    running = [subprocess.Popen([sys.executable, "-P", "-c", code], env=settings, **pipes) for _ in range(3)]
    for process in running:
        process.stdout.readline()
    for process in running:
        process.stdin.close()
    for process in running:
        with process:
            assert int(process.stdout.read()) == len(hub.files[NQ_FILE])
    assert len(downloads(hub)) == 1


def test_an_own_task_takes_the_files_that_match(hub, tmp_path):
    arc = benchmark_named(str(ROOT / "examples/arc_easy.yaml"))
    with pytest.raises(InputError, match=r'field "data.test": .* has no file ARC-Easy/test-\*'):
        freeze(arc, Sources(tmp_path / "first"))
    hub.files |= {f"ARC-Easy/test-{n}.parquet": parquet([example_rows.arc(n)]) for n in (1, 2)}
    found = prompts(freeze(arc, Sources(tmp_path), protocol="harness"))
    assert found == [f"Question: Which weighs {n} kg?\nAnswer:" for n in (1, 2)]
    assert ("GET", "/api/datasets/allenai/ai2_arc/revision/210d026faf9955653af8916fad021475a3f00453") in hub.asked


def test_a_benchmark_whose_file_is_found_by_a_pattern(hub, tmp_path):
    row = {"text": "The cup fell as it shook.", "pronoun": "it", "pronoun_loc": 16, "options": ["The cup", "Al"]}
    with pytest.raises(UnavailableError, match=r"has no file wsc273/test.*\$EVALQ_DATA/wsc273/test\.jsonl"):
        freeze(BENCHMARKS["wsc273"], Sources(tmp_path / "first"))
    hub.files = {"wsc273/test-00000-of-00001.parquet": parquet([row | {"label": 0}] * 273)}
    assert prompts(freeze(BENCHMARKS["wsc273"], Sources(tmp_path), limit=1)) == ["The cup fell as the cup"]


def test_a_split_at_a_plain_address(tmp_path):
    body = gzip.compress(b'{"context": "\\ntac =", "completion": " cat"}\n')
    with serving(lambda method, path: Reply(body) if path == "/data/a.jsonl.gz" else Reply(status=404)) as server:
        text = (
            f"extends: anagrams1\nheader: ''\ndata: {{url: '{server.url}/data/', test: {{file: a.jsonl.gz, rows: 1}}}}"
        )
        assert prompts(freeze(*task(tmp_path, text))) == ["\ntac ="]


def test_unipredict_comes_from_the_authors_release(hub, tmp_path):
    name = "unipredict/mirichoi0218/insurance"
    hub.files = {
        f"{name}/{file.name}": file.read_bytes() for file in shared("data/tabular/layout_example/houses").iterdir()
    }
    frozen = freeze(BENCHMARKS["unipredict"], Sources(tmp_path))
    assert [shard.label for shard in frozen.shards] == [name]
    assert frozen.partial and len(frozen.missing) == 168


def test_a_plain_download_is_tried_again_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    replies = {"/a.csv": [Reply(b"a,b\n1,2\n", cut=True), Reply(b"a,b\n1,2\n")], "/b.csv": [Reply(status=404)] * 3}
    with serving(lambda method, path: replies[path].pop(0) if method == "GET" else Reply()) as server:
        for _ in range(2):
            assert web.web_file(Sources(tmp_path), f"{server.url}/a.csv").read_text() == "a,b\n1,2\n"
        with pytest.raises(UnavailableError, match="404"):
            web.web_file(Sources(tmp_path), f"{server.url}/b.csv")


def test_a_host_that_is_down_is_asked_for_one_file_only(hub, tmp_path):
    hub.faults, sources = {"HEAD": [Reply(status=503)] * 99}, Sources(tmp_path)
    for name in ("nq", "webqs", "unipredict"):
        with pytest.raises(UnavailableError, match=r"\(503\).*\$EVALQ_DATA/"):
            freeze(BENCHMARKS[name], sources)
    assert {path.rpartition("/resolve/")[0] for _, path in hub.asked if "/web/" not in path} == {
        "/datasets/google-research-datasets/nq_open"
    }


@pytest.mark.parametrize(
    ("name", "on_hub", "mirrored"),
    [
        ("nq", NQ_FILE, "NQ-open.dev.jsonl"),
        ("lambada", "default/test/default.parquet", "lambada_test.jsonl"),
        ("ptb", "penn_treebank/test/0000.parquet", "ptb.test.txt"),
    ],
)
def test_a_data_set_that_is_taken_down_gives_the_same_job_from_its_mirror(hub, tmp_path, name, on_hub, mirrored):
    published = shared(f"data/benchmarks/{name}/test.jsonl").read_bytes()
    rows = list(map(json.loads, published.splitlines()))
    published = "".join(f" {row['sentence']} \n" for row in rows).encode() if name == "ptb" else published
    hub.files, hub.web = {}, {mirrored: published.replace(b"the", b"thy", 1)}
    with pytest.raises(UnavailableError, match=r"\(404\)\. Its mirror fails too: it does not have the SHA-256"):
        freeze(BENCHMARKS[name], Sources(tmp_path), limit=4)
    hub.web = {mirrored: published}
    second = freeze(BENCHMARKS[name], Sources(tmp_path), limit=4)
    hub.files = {on_hub: parquet(rows)}
    first = freeze(BENCHMARKS[name], Sources(tmp_path), limit=4)
    assert (second.hash, second.rows) == (first.hash, first.rows)
    assert [mirrored in str(frozen.notes) for frozen in (first, second)] == [False, True]


def test_what_is_fetched_serves_offline_at_any_k_and_protocol(hub, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("EVALQ_HOME", str(tmp_path))
    hub.files = {f"{name}.parquet": parquet(questions(4, name)) for name in ("test", "other")}
    hub.web = {"demos.jsonl": "".join(json.dumps(row) + "\n" for row in questions(4, "mirrored")).encode()}
    mirror = {"url": "https://a/demos.jsonl", "sha256": hashlib.sha256(hub.web["demos.jsonl"]).hexdigest()}
    data = {"hub": f"a/b@{COMMIT}", "test": {"file": "test.parquet", "rows": 4}}
    fields = {"extends": "nq", "k": 0, "data": data | {"demonstrations": {"file": "gone.parquet", "mirror": mirror}}}
    mine, sources = task(tmp_path, json.dumps(fields | {"harness": {"data": {"test": {"file": "other.parquet"}}}}))
    (tmp_path / "suite.yaml").write_text("- mine.yaml")
    assert inprocess.command(capsys, "tasks", tmp_path / "suite.yaml", "--fetch")[0] == "ready: mine\n"

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.asked.clear()
    (prompt,) = prompts(freeze(mine, sources, k=1, protocol="harness", limit=1))
    assert "what is mirrored" in prompt and "what is other" in prompt
    with pytest.raises(UnavailableError, match="not in the cache"):
        freeze(NQ, sources)
    assert not hub.asked


def test_fetch_without_a_name_takes_every_benchmark(monkeypatch, capsys):
    def fetch(selection, say):
        return [work.benchmark.name for work in selection.work()], []

    monkeypatch.setattr(benchmarks, "fetch", fetch)
    assert set(json.loads(inprocess.command(capsys, "tasks", "--fetch", "--json")[0])["ready"]) == set(BENCHMARKS)
