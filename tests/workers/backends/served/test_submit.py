"""`--model openai:NAME` and `--backend vllm` as a user meets them."""

import json
import re

import pytest

from tests import inprocess
from tests.support.costless import checkpoint
from tests.support.stand_in_server import Hosted, Ollama, Scripted

TASK = "shape: generation\ndata: sums.csv\nprompt: '{{ a }} doubled is'\nanswer: '{{ b }}'\nk: [0]\n"


def doubled(prompt):
    numbers = re.findall(r"(\d+) doubled", prompt)
    return f" {2 * int(numbers[-1])}\nand so on" if numbers else "what?"


@pytest.fixture
def task(user):
    (user.folder / "sums.csv").write_text("a,b\n" + "".join(f"{n},{2 * n + (n > 6)}\n" for n in range(1, 9)))
    (user.folder / "sums.yaml").write_text(TASK)
    return "sums.yaml"


@pytest.fixture
def server():
    with Scripted(doubled) as running:
        yield running


def questions(server):
    return [body for body in server.sent() if "doubled" in json.dumps(body) and body["max_tokens"] > 1]


def test_a_served_model_is_scored_and_its_tokens_are_counted(evaluate, instances, server, task):
    (job,) = evaluate("openai:m", base_url=server.url, task=task).jobs
    assert job.metrics["accuracy"] == 0.75 and "gold_logprob" not in job.metrics
    assert sorted(int(each["output"]) for each in instances(job)) == list(range(2, 17, 2))
    assert job.cost.output_tokens >= 8 and job.cost.prompt_tokens >= 3 * 8


def test_a_tag_is_reused_at_any_address_and_a_name_alone_never(evaluate, server, task):
    for model, asked in (("openai:m", 8), ("openai:m", 16), ("openai:m@a", 24), ("openai:m@a", 24), ("openai:m@b", 32)):
        evaluate(model, base_url=server.url, task=task)
        assert len(questions(server)) == asked
    with Scripted(doubled) as moved:
        assert evaluate("openai:m@a", base_url=moved.url, task=task).jobs[0].reused and not questions(moved)


def test_a_table_needs_no_log_probabilities(evaluate, user):
    (user.folder / "rain.csv").write_text(
        "temp,rain\n" + "".join(f"{n},{'yes' if n % 4 else 'no'}\n" for n in range(40))
    )
    with Scripted(lambda _: "yes||more") as server:
        (job,) = evaluate("openai:m", base_url=server.url, task="rain.csv:rain", k=0, terminator="||").jobs
    assert 0.5 < job.metrics["accuracy"] < 1


def test_a_chat_reaches_the_server_as_messages(evaluate, instances, task):
    with Hosted(lambda prompt: f"Twice that.</think>{doubled(prompt)}") as server:
        options = {"system": "Be brief.", "thinking": True, "temperature": 1, "samples": 2}
        (job,) = evaluate("openai:m", base_url=server.url, task=task, **options).jobs
    assert job.metrics["accuracy"] == 0.75 and ["2", "2"] in [each["outputs"] for each in instances(job)]
    sampled = [
        body
        for body in server.sent("chat/completions")
        if body["messages"][0] == {"role": "system", "content": "Be brief."}
    ]
    assert len({body["seed"] for body in sampled}) >= 16


def test_log_probabilities_are_refused_at_submit_and_a_suite_goes_on(run, evaluate, server, task, user):
    _, err = run("submit", "--model", "openai:m", "--base-url", server.url, "--task", "lambada", code=2)
    assert "gives no log-probabilities" in err
    (user.folder / "suite.yaml").write_text(f"- task: lambada\n- task: {task}\n")
    status = evaluate("openai:m", base_url=server.url, suite="suite.yaml")
    assert [job.state for job in status.jobs] == ["done"] and status.unavailable[0].benchmark == "lambada"


def test_a_server_that_wraps_prompts_is_asked_only_in_a_chat(run, evaluate, task):
    with Ollama(doubled) as server:
        _, err = run("submit", "--model", "openai:m", "--base-url", server.url, "--task", task, code=2)
        assert "Add --chat-template" in err
        assert evaluate("openai:m", base_url=server.url, task=task, chat_template=True).jobs[0].state == "done"


def test_a_dry_run_estimates_tokens_and_asks_no_question(run, server, task, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.removesuffix("/v1"))
    (job,) = json.loads(run("submit", "--model", "openai:m", "--task", task, "--dry-run", "--json")[0])["jobs"]
    assert (job["prompt_tokens"], job["max_output_tokens"]) == (3 * 8, 256 * 8) and not questions(server)


def test_compare_names_the_back_ends(run, evaluate, server, task, user):
    inprocess.evaluate(checkpoint(user.folder / "local"), task=task, max_tokens=2)
    evaluate("openai:m@a", base_url=server.url, task=task, max_tokens=2)
    out, _ = run("compare", "local", "openai:m@a", "--json")
    assert "the back end differs: transformers against openai" in out and "dtype differs" not in out
    command = re.search(r"evalq submit --model openai.*", run("report", "openai:m@a", "--format", "md")[0])[0]
    assert f"--base-url {server.url}" in command and "--dtype" not in command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "openai:", "--base-url", "URL"], "openai:NAME"),
        (["--model", "openai:m@", "--base-url", "URL"], "openai:NAME@TAG"),
        (["--model", "openai:n", "--base-url", "URL"], "It serves m"),
        (["--model", "m", "--base-url", "URL"], "--model openai:m"),
        (["--model", "openai:m", "--base-url", "URL/v2"], "mostly ends in /v1"),
        (["--model", "openai:m", "--base-url", "127.0.0.1:1"], "http://HOST:PORT/v1"),
        (["--model", "openai:m", "--base-url", "URL?key=hunter22"], "OPENAI_API_KEY"),
        (["--model", "m", "--backend", "sglang"], "transformers or vllm"),
        (["--model", "m", "--backend", "vllm"], "EVALQ_VLLM"),
    ],
)
def test_bad_input_is_explained(run, server, task, arguments, message, monkeypatch, tmp_path):
    monkeypatch.setenv("EVALQ_VLLM", str(tmp_path / "no-vllm"))
    _, err = run("submit", "--task", task, *(word.replace("URL", server.url) for word in arguments), code=2)
    assert message in err and "hunter22" not in err


def test_a_wrong_key_stops_the_submit(run, task, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-123456")
    with Scripted(doubled, key="sk-right") as server:
        _, err = run("submit", "--model", "openai:m", "--base-url", server.url, "--task", task, code=2)
    assert "refuses the key" in err and "sk-wrong" not in err and len(server.sent()) == 1
