"""`evalq report`, `evalq compare` and `evalq show`."""

import json as jsonlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.errors import InputError
from evalq.results.display import Sheet, as_csv

if TYPE_CHECKING:
    from evalq.api.results import Selectors
    from evalq.results.verdicts.compare import Comparison
    from evalq.tasks.records import Instance

Format = Annotated[
    Literal["terminal", "html", "md", "csv", "json", "latex", "png", "pdf", "svg"] | None,
    Option(help="terminal by default. png, pdf and svg draw a report as a figure."),
]
WithChatTemplate = Annotated[
    bool | None, Option("--chat-template/--no-chat-template", help="Only results with a chat template, or without.")
]
DataHashes = Annotated[
    list[str] | None, Option(help="Only this version of a task, as a report names it.", metavar="HASH")
]
_ENDINGS = {".html": "html", ".md": "md", ".csv": "csv", ".json": "json", ".tex": "latex"}
_FIGURES = ("png", "pdf", "svg")
_ENDINGS |= {f".{name}": name for name in _FIGURES}
_VERDICTS = {True: "right", False: "wrong", None: ""}
_CUT = "cut at the limit of tokens"
NAMED = "a name, folder or fingerprint, a series, or a pattern such as 'run7/*'"


def selectors_of(given: o.Given) -> "Selectors":
    settings: Selectors = {"chat_template": given["chat_template"], "dtype": given["dtype"]}
    return o.selectors(given) | settings | {"data_hash": given["data_hash"] or ()}


def chosen_format(given: o.Given, *, figures: bool = False) -> str | None:
    output: Path | None = given["output"]
    chosen = "json" if given["json"] else given["format"] or (_ENDINGS.get(output.suffix) if output else "terminal")
    if output and chosen in (None, "terminal"):
        raise InputError(f"The format of {output} is not known. Add --format, or end it in {', '.join(_ENDINGS)}.")
    if chosen in _FIGURES and not figures:
        raise InputError(f"Only `evalq report` draws a figure. Choose another format than {chosen}.")
    return chosen


def _emit(given: o.Given, sheet: Callable[[], Sheet], others: Mapping[str, Callable[..., Any]]) -> None:
    chosen, output = chosen_format(given, figures="figure" in others), given["output"]
    if chosen == "terminal":
        return console.show_sheet(sheet())
    if chosen in _FIGURES:
        return console.write(others["figure"](chosen), output)
    writers: dict[str | None, Callable[[], str]] = {
        "md": lambda: sheet().markdown(),
        "latex": lambda: sheet().latex(),
        "html": others["html"],
        "csv": lambda: as_csv(others["rows"]()),
        "json": lambda: jsonlib.dumps(others["json"]()) + "\n",
    }
    return console.write(writers[chosen](), output)


def report(
    models: Annotated[list[str] | None, Argument(help=f"Each {NAMED}. By default all.")] = None,
    suite: o.Suites = None,
    task: o.Tasks = None,
    k: o.Ks = None,
    limit: o.Limit = None,
    seed: o.Seed = None,
    protocol: o.ProtocolName = None,
    chat_template: WithChatTemplate = None,
    dtype: o.DtypeName = None,
    data_hash: DataHashes = None,
    format: Format = None,
    output: o.Output = None,
    json: o.Json = False,
) -> None:
    """Rank models and show their scores with intervals, from the largest runs that they have in common."""
    given = dict(locals())
    from evalq.api import results
    from evalq.results.reports.html.pages import report_page

    found = results.report(*models or (), **selectors_of(given))
    others: dict[str, Callable[..., Any]] = {"html": lambda: report_page(found), "rows": found.rows}
    _emit(given, found.sheet, others | {"json": found.to_dict, "figure": found.figure})


def exit_code(comparisons: Iterable["Comparison"]) -> int:
    verdicts = {comparison.verdict for comparison in comparisons}
    return console.REGRESSED if "regressed" in verdicts else console.INCOMPLETE if "missing" in verdicts else 0


def compare(
    base: Annotated[str, Argument(help=f"What to hold NEW against: {NAMED}.")],
    new: Annotated[str, Argument(help="What is judged. Several training runs count as seeds.")],
    max_drop: o.MaxDrop = 1.0,
    alpha: Annotated[float, Option(help="The accepted chance of a false alarm, over all cells.")] = 0.05,
    suite: o.Suites = None,
    task: o.Tasks = None,
    k: o.Ks = None,
    limit: o.Limit = None,
    seed: o.Seed = None,
    protocol: o.ProtocolName = None,
    chat_template: WithChatTemplate = None,
    dtype: o.DtypeName = None,
    data_hash: DataHashes = None,
    format: Format = None,
    output: o.Output = None,
    json: o.Json = False,
) -> None:
    """Test NEW against BASE, instance by instance. Exits 1 on a regression, and 3 if a cell cannot be compared."""
    given = dict(locals())
    from evalq.api import results

    conclude_comparison(given, results.compare(base, new, max_drop=max_drop, alpha=alpha, **selectors_of(given)))


def conclude_comparison(given: o.Given, found: "Comparison") -> None:
    from evalq.api import results
    from evalq.results.verdicts.wording import rows, sheet

    others = {"html": lambda: results.comparison_html(found), "rows": lambda: rows(found), "json": found.to_dict}
    _emit(given, lambda: sheet(found), others)
    raise Exit(exit_code([found]))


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
    task: o.Tasks = None,
    k: o.Ks = None,
    limit: o.Limit = None,
    seed: o.Seed = None,
    protocol: o.ProtocolName = None,
    chat_template: WithChatTemplate = None,
    dtype: o.DtypeName = None,
    data_hash: DataHashes = None,
    wrong: Annotated[bool, Option("--wrong", help="Only the instances that the model got wrong.")] = False,
    json: Annotated[bool, Option("--json", help="One JSON object a line.")] = False,
) -> None:
    """Print a job's instances: prompt, gold answer, thought, output and score."""
    given = dict(locals()) | ({"task": [benchmark]} if benchmark else {})
    from evalq.api.results import iter_instances

    for each in iter_instances(job, wrong=wrong, **selectors_of(given)):
        if json:
            console.show_json(asdict(each))
            continue
        facts = [each.id, each.row_id and f"id {each.row_id}", _VERDICTS[each.correct], f"{each.shots} shots"]
        facts += [] if each.logprob is None else [f"gold log-probability {each.logprob:.3f}"]
        facts += [f"{name} {value:g}" for name, value in each.scores.items()]
        facts += [each.part, _CUT if each.finish_reason == "length" and not each.samples else ""]
        answers = [] if each.output is None else [f"gold:   {each.gold}", *_written(each)]
        console.show("\n".join(["── " + ", ".join(filter(None, facts)), each.prompt, *answers, ""]))
