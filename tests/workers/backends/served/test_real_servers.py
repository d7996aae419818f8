"""llama-server and `transformers serve`, each with SmolLM2 in float32, against the engine on real rows."""

from contextlib import contextmanager

import pytest
import requests

from tests import needs
from tests.support.gguf_file import convert
from tests.support.servers import Server, free_port

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WRITING = [{"task": "nq", "k": 2}, {"task": "nq", "k": 1, "chat_template": True, "system": "Be brief."}]
SCORING = [{"task": "lambada", "k": 0}, {"task": "storycloze", "k": 0}]
WINDOWS = {"task": str(needs.ROOT / "examples/held_out.yaml"), "max_length": 12, "limit": 1}


@pytest.fixture(autouse=True)
def rows(run, monkeypatch):
    monkeypatch.setenv("EVALQ_DATA", str(needs.shared("data/benchmarks")))


@contextmanager
def serving(command, folder):
    port = free_port()
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    server = Server(command, folder, lambda: requests.get(f"http://127.0.0.1:{port}/health", timeout=9).ok)
    try:
        server.start()
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.stop()


@pytest.fixture
def beside_the_engine(evaluate, instances):
    """Pairs of instances: the served model's, and the engine's."""

    def paired(name, url, cases):
        for case in cases:
            options = {"limit": 3, "max_tokens": 12} | case
            (ours,), (theirs,) = evaluate(MODEL, **options).jobs, evaluate(name, base_url=url, **options).jobs
            yield from zip(instances(theirs), instances(ours), strict=True)

    return paired


def test_llama_server_writes_and_scores_as_the_checkpoint_does(beside_the_engine, tmp_path):
    needs.program("llama-server")
    command = ["llama-server", "--model", str(convert(MODEL, tmp_path / "smol.gguf")), "--alias", "smol", "--offline"]
    command += ["--threads", "1", "--ctx-size", "4200", "--parallel", "2", "-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    (tmp_path / "cats.jsonl").write_text('{"q": "In Japanese, cat is", "a": "猫"}\n', encoding="utf-8")
    (tmp_path / "cats.yaml").write_text("shape: generation\ndata: cats.jsonl\nprompt: '{{ q }}'\nanswer: '{{ a }}'\n")
    split_character = {"task": str(tmp_path / "cats.yaml"), "k": 0}
    with serving(command, tmp_path) as url:
        pairs = list(beside_the_engine("openai:smol", url, [*WRITING, *SCORING, WINDOWS, split_character]))
    (tmp_path / "smol.gguf").unlink()
    print("largest difference:", max(abs(served["logprob"] - local["logprob"]) for served, local in pairs))
    for served, local in pairs:
        assert (served["prompt"], served["output"]) == (local["prompt"], local["output"])
        assert served["logprob"] == pytest.approx(local["logprob"], abs=0.01)


def test_transformers_serve_writes_as_the_engine_does(beside_the_engine, tmp_path):
    with serving(["transformers", "serve", MODEL, "--device", "cpu", "--dtype", "float32"], tmp_path) as url:
        pairs = list(beside_the_engine(f"openai:{MODEL}", url, WRITING))
    assert [served["output"] for served, _ in pairs] == [local["output"] for _, local in pairs]
    assert all(served["output"] and served["logprob"] is None for served, _ in pairs)
