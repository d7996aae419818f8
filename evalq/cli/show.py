"""`evalq show`."""

import json as jsonlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from evalq.cli import console
from evalq.errors import InputError
from evalq.options.evaluation import Selectors
from evalq.tasks.records import CAUSES, Instance

_VERDICTS = {True: "right", False: "wrong", None: ""}
_CUT = "cut at the limit of tokens"


def _ending(finish_reason: str | None, cause: str | None) -> str:
    return _CUT if finish_reason == "length" else next((words for name, words in CAUSES.items() if name == cause), "")


def _asked(instance: Instance) -> Iterator[str]:
    """The prompt, or a conversation's turns."""
    for message in instance.messages or ():
        calls = (
            f"(calls {each['function']['name']} with {each['function']['arguments']})"
            for each in message.get("tool_calls", ())
        )
        yield f"{message['role']}: " + "\n".join(filter(None, [message["content"], *calls]))
    yield from [] if instance.messages else [instance.prompt]
    yield from [] if instance.output is None else [f"gold:   {instance.gold}"]


def _written(instance: Instance) -> Iterator[str]:
    """The lines for what the model wrote: one output, or each sample under a heading."""
    for at, output in enumerate(instance.outputs or [instance.output]) if instance.output is not None else ():
        sample = instance.samples[at] if instance.samples else vars(instance)
        if instance.samples:
            facts = [
                f"sample {at + 1}",
                _VERDICTS[sample["correct"]],
                _ending(sample["finish_reason"], sample.get("cause")),
            ]
            yield "─ " + ", ".join(filter(None, facts))
        if sample["thought"]:
            yield f"thought: {sample['thought']}"
        yield f"output: {output}"
        for call in sample.get("tool_calls") or ():
            yield f"call:   {call['name']} {jsonlib.dumps(call['arguments'], ensure_ascii=False)}"
        if sample["answer"] and sample["answer"] != output:
            yield f"answer: {sample['answer']}"
        if sample.get("explanation"):
            yield f"why:    {sample['explanation']}"


def _facts(each: Instance) -> list[str]:
    facts = [_VERDICTS[each.correct], f"{each.shots} shots"]
    facts += [] if each.logprob is None else [f"gold log-probability {each.logprob:.3f}"]
    facts += [f"{name} {value:g}" for name, value in each.scores.items()]
    return [*facts, "" if each.samples else _ending(each.finish_reason, each.cause)]


def _heading(each: Instance, *facts: str) -> str:
    return "── " + ", ".join(filter(None, [each.id, each.row_id and f"id {each.row_id}", *facts, each.part]))


def show(
    job: Annotated[str, Argument(help="The start of a job's key, or a model.")],
    more: Annotated[
        list[str] | None, Argument(help="A second model to set beside it, and a task.", metavar="[NEW] [TASK]")
    ] = None,
    *,
    selectors: Selectors,
    wrong: Annotated[bool, Option("--wrong", help="Only the instances that the model got wrong.")] = False,
    lost: Annotated[bool, Option("--lost", help="Of two models: only where the second is worse.")] = False,
    gained: Annotated[bool, Option("--gained", help="Of two models: only where the second is better.")] = False,
    part: Annotated[str | None, Option(help="Only this subject, table or language.")] = None,
    json: Annotated[bool, Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """Print a job's instances: prompt, gold answer, thought, output and score. With two models, both outputs."""
    from evalq.api import instances

    words = more or []
    if len(words) > 2:
        raise InputError(f"{words[2]} is one word too many. Write it as `evalq show BASE NEW TASK`.")
    new = words.pop(0) if len(words) == 2 or (words and (lost or gained or instances.is_model(words[0]))) else None
    if words:
        selectors["task"] = words
    if new:
        for before, after, change in instances.iter_pairs(
            job, new, lost=lost, gained=gained, wrong=wrong, part=part, **selectors
        ):
            if json:
                console.show_json(instances.side_by_side(before, after, change))
                continue
            lines = [_heading(after, change), *_asked(after)]
            for name, each in ((job, before), (new, after)):
                lines += ["▸ " + ", ".join(filter(None, [name, *_facts(each)])), *_written(each)]
            console.show("\n".join([*lines, ""]))
        return
    if lost or gained:
        raise InputError("--lost and --gained take two models. Write it as `evalq show BASE NEW TASK --lost`.")
    for each in instances.iter_instances(job, wrong=wrong, part=part, **selectors):
        if json:
            console.show_json(asdict(each))
        else:
            console.show("\n".join([_heading(each, *_facts(each)), *_asked(each), *_written(each), ""]))
