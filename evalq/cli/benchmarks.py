"""`evalq tasks` and `evalq contamination`."""

from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.console import say, show
from evalq.errors import InputError

_EXAMPLES = 3


def tasks(
    name: Annotated[str | None, Argument(help="A suite to list, or a task to print a real prompt of.")] = None,
    k: Annotated[int, Option("--k", help="Demonstrations in that prompt.")] = 0,
    protocol: o.Protocol = None,
    seed: o.Seed = None,
    tables: Annotated[bool, Option("--tables", help="List the tables of a table suite.")] = False,
    fetch: Annotated[bool, Option("--fetch", help="Download the data, of NAME or of all, for work offline.")] = False,
    json: o.Json = False,
) -> None:
    """List the benchmarks, print a prompt, or download data."""
    from evalq.tasks.catalogue import BENCHMARKS, SUITES
    from evalq.tasks.tables.members import members

    if tables:
        if not (names := [member.name for member in members(name or "")]):
            raise InputError("--tables goes with a table suite, as in `evalq tasks openml_cc18 --tables`.")
        return console.show_json({"tables": names}) if json else show("\n".join(names))
    if not fetch and (name is None or name in SUITES):
        ks = (
            {work.benchmark.name: work.ks for work in SUITES[name]}
            if name
            else {n: b.ks for n, b in BENCHMARKS.items()}
        )
        listed = [{"name": each, "k": own, "about": BENCHMARKS[each].about} for each, own in ks.items()]
        if json:
            return console.show_json({"benchmarks": listed, "suites": list(SUITES)})
        console.show_table(
            ["benchmark", "k", "about"], [[n, ",".join(map(str, ks[n])), BENCHMARKS[n].about] for n in ks]
        )
        return show(f"\nSuites: {', '.join(SUITES)}. `evalq tasks nq --k 2` prints a prompt.")

    from evalq.api import benchmarks

    conditions = replace(o.selection({"protocol": protocol, "seed": seed}).conditions, limit=1)
    if name and not fetch:
        example = benchmarks.example(name, k, conditions, say)
        if json:
            return console.show_json(asdict(example))
        show(example.prompt)
        return say(
            "\n".join([f"expected: {example.answer!r}", *example.notes]) if example.answer else "\n".join(example.notes)
        )
    is_suite = name is None or name in SUITES
    ready, missing = benchmarks.fetch(
        [name or "all"] if is_suite else [], [] if is_suite else [str(name)], conditions, say
    )
    if json:
        console.show_json({"ready": ready, "unavailable": list(map(asdict, missing))})
    else:
        show(f"ready: {', '.join(ready) or 'nothing'}")
        console.show_unavailable(missing)
    raise Exit(0 if all(each.skipped for each in missing) else console.INCOMPLETE)


def contamination(
    corpus: Annotated[list[Path], Option(help="A file or folder of training data. It may be repeated.")],
    suite: o.Suites = None,
    task: o.Tasks = None,
    seed: o.Seed = None,
    protocol: o.Protocol = None,
    json: o.Json = False,
) -> None:
    """Find the instances that occur in a corpus. Reports and MLflow then show the clean score too."""
    given = dict(locals())
    from evalq.api.contamination import check
    from evalq.cli.progress import Meter

    with Meter() as meter:
        overlap, missing = check(
            corpus,
            o.selection(given),
            say,
            lambda done, total: meter.update(done / (total or 1), f"{done / 1e6:,.0f} MB read"),
        )
    found = overlap.benchmarks
    if json:
        listed = [{"benchmark": name, "dirty": len(each.matches), **asdict(each)} for name, each in found.items()]
        lacks = {"unreadable": overlap.unreadable, "unavailable": list(map(asdict, missing))}
        console.show_json({"benchmarks": listed, "complete": not overlap.unreadable, **lacks})
    else:
        rows = [[name, str(each.ngram), f"{each.n:,}", f"{len(each.matches):,}"] for name, each in found.items()]
        console.show_table(["benchmark", "words matched", "n", "dirty"], rows)
        for name, each in found.items():
            for instance, match in islice(each.matches.items(), _EXAMPLES):
                show(f"{name} {instance}, in {match.file}: {' '.join(match.passage.split())}")
        for file, reason in overlap.unreadable.items():
            show(f"incomplete: {file} could not be read: {reason}")
        console.show_unavailable(missing)
    raise Exit(console.INCOMPLETE if overlap.unreadable or not all(each.skipped for each in missing) else 0)
