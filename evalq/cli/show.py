"""`evalq show`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalq.cli import console
from evalq.options.evaluation import Selectors

if TYPE_CHECKING:
    from evalq.tasks.records import Instance

_VERDICTS = {True: "right", False: "wrong", None: ""}
_CUT = "cut at the limit of tokens"


def _written(instance: "Instance") -> Iterator[str]:
    """The lines for what the model wrote: one output, or each sample under a heading."""
    for at, output in enumerate(instance.outputs or [instance.output]):
        sample = instance.samples[at] if instance.samples else vars(instance)
        if instance.samples:
            facts = [f"sample {at + 1}", _VERDICTS[sample["correct"]], _CUT * (sample["finish_reason"] == "length")]
            yield "─ " + ", ".join(filter(None, facts))
        if sample["thought"]:
            yield f"thought: {sample['thought']}"
        yield f"output: {output}"
        if sample["answer"] and sample["answer"] != output:
            yield f"answer: {sample['answer']}"


def show(
    job: Annotated[str, Argument(help="The start of a job's key, or a model.")],
    benchmark: Annotated[str | None, Argument(help="With a model: the same as --task.")] = None,
    *,
    selectors: Selectors,
    wrong: Annotated[bool, Option("--wrong", help="Only the instances that the model got wrong.")] = False,
    json: Annotated[bool, Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """Print a job's instances: prompt, gold answer, thought, output and score."""
    if benchmark:
        selectors["task"] = [benchmark]
    from evalq.api.instances import iter_instances

    for each in iter_instances(job, wrong=wrong, **selectors):
        if json:
            console.show_json(asdict(each))
            continue
        facts = [each.id, each.row_id and f"id {each.row_id}", _VERDICTS[each.correct], f"{each.shots} shots"]
        facts += [] if each.logprob is None else [f"gold log-probability {each.logprob:.3f}"]
        facts += [f"{name} {value:g}" for name, value in each.scores.items()]
        facts += [each.part, _CUT if each.finish_reason == "length" and not each.samples else ""]
        answers = [] if each.output is None else [f"gold:   {each.gold}", *_written(each)]
        console.show("\n".join(["── " + ", ".join(filter(None, facts)), each.prompt, *answers, ""]))
