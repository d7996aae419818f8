"""llama-server and `transformers serve`, each with SmolLM2 in float32, against the engine on real rows."""

import json
import shutil
from contextlib import contextmanager

import pytest
import requests
from huggingface_hub import snapshot_download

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


# The form of Qwen's and Hermes's templates.
TOOLS = """<|im_start|>system
Call a tool.{% for tool in tools or [] %} {{ tool | tojson }}{% endfor %}<|im_end|>
{% for turn in messages %}<|im_start|>{{ turn.role }}
{{ turn.content or '' }}{% for call in turn.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def test_llama_server_makes_the_engines_tool_calls(evaluate, instances, tmp_path):
    needs.program("llama-server")
    folder = shutil.copytree(
        snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]), tmp_path / "tools"
    )
    (folder / "chat_template.jinja").write_text(TOOLS)

    def turns(city):
        call = {"type": "function", "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
        return [{"role": "user", "content": f"Weather in {city}?"}, {"role": "assistant", "tool_calls": [call]}]

    tool = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
    earlier = [turn for city in ("Rome", "Berlin", "Lima") for turn in turns(city)]
    rows = ({"messages": earlier + turns(city), "tools": [tool]} for city in ("Paris", "London"))
    (tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (task := tmp_path / "calls.yaml").write_text("data: calls.jsonl\nmessages: '{{ messages }}'\nmax_tokens: 40\n")
    command = ["llama-server", "--model", str(convert(folder, tmp_path / "smol.gguf")), "--alias", "smol", "--offline"]
    with serving([*command, "--threads", "1", "--ctx-size", "1024", "--parallel", "1"], tmp_path) as url:
        (served,) = evaluate("openai:smol", base_url=url, tokenizer=folder, task=task).jobs
    (local,) = evaluate(folder, task=task).jobs
    (tmp_path / "smol.gguf").unlink()
    shutil.rmtree(folder)
    calls = [[each["tool_calls"] for each in instances(job)] for job in (served, local)]
    assert calls[0] == calls[1] and served.metrics["accuracy"] == local.metrics["accuracy"] == 1


def test_transformers_serve_writes_as_the_engine_does(beside_the_engine, tmp_path):
    with serving(["transformers", "serve", MODEL, "--device", "cpu", "--dtype", "float32"], tmp_path) as url:
        pairs = list(beside_the_engine(f"openai:{MODEL}", url, WRITING))
    assert [served["output"] for served, _ in pairs] == [local["output"] for _, local in pairs]
    assert all(served["output"] and served["logprob"] is None for served, _ in pairs)
