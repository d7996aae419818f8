"""Conversations and tool calls, from a file as people save it to a score."""

import json
from pathlib import Path

import pytest

import evalq
from evalq.errors import InputError
from tests.inprocess import evaluate
from tests.needs import shared
from tests.support.costless import chat_checkpoint

WEATHER = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
THREE_LINES = "data: t.jsonl\nmessages: '{{ messages }}'\nk: [0]\n"


def write(rows, task=THREE_LINES):
    Path("t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("t.yaml").write_text(task)
    return "t.yaml"


def turns(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def called(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def shown(run, job):
    return [json.loads(line) for line in run("show", job.key, "--json")[0].splitlines()]


def test_the_last_turn_is_the_answer_and_the_others_are_shown_as_turns(run):
    system = [{"role": "system", "content": "Be brief."}]
    task = write(
        [
            {"messages": system + turns("Hello", "Hi", f"Capital of {land}?", city)}
            for land, city in [("Norway", "Oslo"), ("Peru", "Lima")]
        ]
    )
    (job,) = evaluate(chat_checkpoint(Path("m"), says="Oslo"), task=task).jobs
    assert job.metrics["accuracy"] == 0.5
    assert [each["role"] for each in shown(run, job)[0]["messages"]] == ["system", "user", "assistant", "user"]
    assert "assistant: Hi" in run("tasks", task)[0]


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        (turns("Hello"), "nothing says which reply is right"),
        ([{"role": "robot", "content": "Hello"}, *turns("a", "b")], "robot"),
        ([{"role": "user", "content": [{"type": "image_url"}]}, turns("a", "b")[1]], "image"),
        ("Hello", "messages"),
    ],
)
def test_a_bad_conversation_is_named(run, messages, problem):
    with pytest.raises(InputError, match=problem):
        evaluate(chat_checkpoint(Path("m")), task=write([{"messages": messages}]))


def test_calls_are_compared_and_a_malformed_one_is_counted(run):
    def row(city):
        call = {"type": "function", "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
        answer = {"role": "assistant", "content": None, "tool_calls": [call]}
        return {"messages": [*turns(f"Rain in {city}?"), answer], "tools": [{"type": "function", "function": WEATHER}]}

    replies = {"Oslo": called("weather", city="oslo"), "Lima": called("weather", city="Peru"), "Bern": "<tool_call>{"}
    (job,) = evaluate(chat_checkpoint(Path("m"), replies=replies), task=write(map(row, [*replies, "Rome"]))).jobs
    found = {each["messages"][0]["content"][8:12]: each for each in shown(run, job)}
    assert [city for city, each in found.items() if each["correct"]] == ["Oslo"]
    assert found["Lima"]["tool_calls"] == [{"name": "weather", "arguments": {"city": "Peru"}}]
    assert "wrong value for city" in found["Lima"]["explanation"] and found["Bern"]["cause"] == "bad_call"


def test_bfcls_own_answers_are_all_right(run, monkeypatch):
    def first(values):
        value = next((each for each in values if each != ""), "")
        return inner(value)

    def inner(value):
        if isinstance(value, dict):
            return {name: first(each) for name, each in value.items() if each != [""]}
        return list(map(inner, value)) if isinstance(value, list) else value

    monkeypatch.setenv("EVALQ_DATA", str(folder := shared("data/benchmarks")))
    rows = map(json.loads, (folder / "bfcl" / "test.jsonl").read_text().splitlines())
    replies = {
        row["question"][0][-1]["content"]: "".join(
            called(name, **inner(arguments))
            for call in row.get("ground_truth") or ()
            for name, arguments in call.items()
        )
        or "No tool does that."
        for row in rows
    }
    (job,) = evaluate(chat_checkpoint(Path("m"), replies=replies), task="bfcl").jobs
    assert [each["explanation"] for each in shown(run, job) if not each["correct"]] == []
    assert len(set(evalq.scores(parts=True).part) - {""}) == 5


def test_rows_are_filtered_and_each_has_its_system_prompt(run):
    rows = [{"q": f"q{at}", "keep": at % 2, "style": f"Style {at}."} for at in range(6)]
    task = "shape: generation\ndata: t.jsonl\nprompt: '{{ q }}'\nanswer: a\nk: [0]\n"
    task += "where: '{{ keep }}'\nsystem: '{{ style }}'\n"
    (job,) = evaluate(chat_checkpoint(Path("m")), task=write(rows, task), chat_template=True).jobs
    assert sorted(each["prompt"].strip() for each in shown(run, job)) == [f"Style {at}.\nq{at}" for at in (1, 3, 5)]
