"""From a chat template to a score, on models that are sure of their answer."""

import pytest

from evalq.errors import ModelError
from evalq.tasks.prompting.chat import ChatFormat
from tests.support.data_files import table, task
from tests.support.scripted import freeze, outcomes, records
from tests.workers.engine import wired

_TASK = "{shape}\ndata: rows.jsonl\nprompt: '?'\nanswer: Oslo\n"
SHAPES = ["shape: generation", "shape: completion", "shape: choice\nchoices: [Rome, Oslo]"]


def template(before_answer, generation_prompt=""):
    return (
        "{% for m in messages %}{% if m.role == 'assistant' %}{{ '" + before_answer + "' + m.content }}</s>"
        "{% else %}[Q]{{ m.content }}[/Q]{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{{ '" + generation_prompt + "' }}{% endif %}"
    )


def _outcome(folder, shape, engine, **conditions):
    benchmark, sources = task(folder, _TASK.format(shape=shape), [{"n": 1}])
    return outcomes(freeze(benchmark, sources, chat_template=True, **conditions), engine)[0]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("chat", "chains"),
    [
        (template(" "), ["[/Q] ▁Oslo </s>"]),
        (template("A: "), ["[/Q] Rome </s>", ": ▁Oslo </s>"]),
        (template("A:", "A:"), [": Oslo </s>"]),
    ],
    ids=["a space", "no generation prompt", "the usual"],
)
def test_the_answer_stands_where_the_template_puts_it(tmp_path, shape, chat, chains):
    (record,) = _outcome(tmp_path, shape, wired.engine(*chains, template=chat)).records
    assert record.instance.correct and record.instance.logprob == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_thought_that_the_template_opens_is_never_the_answer(tmp_path, shape):
    engine = wired.engine("<think> Rome \n </think> Oslo </s>", template=template("", "<think>"))
    outcome = _outcome(tmp_path, shape, engine)
    found = outcome.records[0].instance
    assert found.correct and found.logprob == pytest.approx(0, abs=1e-3) and outcome.counts["forced"]
    assert found.thought == ("Rome" if "generation" in shape else None)


@pytest.mark.parametrize("thinking", [False, True])
def test_a_tables_label_may_follow_a_space_and_a_thought(tmp_path, thinking):
    benchmark, sources = table(tmp_path, "n,city\n" + "1,Oslo\n2,Rome\n" * 4, "city")
    chain = "[/Q] <think> Rome </think> ▁Oslo ." if thinking else "[/Q] ▁Oslo ."
    frozen = freeze(benchmark, sources, chat_template=True, terminator=".", thinking=thinking)
    found = [record.instance for record in records(frozen, wired.engine(chain, template=template(" ")))]
    assert {(each.gold, each.output, each.correct) for each in found} == {
        ("Oslo", "Oslo.", True),
        ("Rome", "Oslo.", False),
    }


@pytest.mark.parametrize(
    ("chat", "to_score", "to_think"),
    [
        (template("A", "A' + ('' if enable_thinking else '<think></think>') + '"), "A<think></think>", "A"),
        (template("A\\n<think></think>\\n", "A"), "A\n<think></think>\n", "A"),
        (template("A", "A<think>\\n"), "A<think>\n\n</think>\n\n", "A<think>\n"),
        (template("A<|channel|>final<|message|>", "A"), "A<|channel|>final<|message|>", "A"),
        (template("A", "A' + ('<think>' if thinking else '</think>') + '"), "A</think>", "A<think>"),
        (template("A: "), "A:", "A:"),
        (template("A: ").replace("m.content", "m.content[0].text | default('')"), "A:", "A:"),
        ("{{ raise_exception('one turn') if messages[1] }}" + template("A: ", "A"), "A", "A"),
    ],
)
def test_likelihoods_follow_an_empty_thought_and_thinking_leaves_room_for_one(chat, to_score, to_think):
    found = ChatFormat(wired.engine(template=chat).chat, thinking=True)
    assert (found.to_score(["?"]), found.to_write(["?"])) == ("[Q]?[/Q]" + to_score, "[Q]?[/Q]" + to_think)


@pytest.mark.parametrize(
    "chat", ["{{ messages[-1].content }}", "{{ raise_exception('no') if messages[0].role == 'system' }}"]
)
def test_a_template_that_drops_or_refuses_the_system_prompt_is_no_score(chat):
    with pytest.raises(ModelError, match="Leave out --system"):
        ChatFormat(wired.engine(template=chat).chat, "Be brief.")
