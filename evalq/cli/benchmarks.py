"""`evalq tasks` and `evalq contamination`."""

from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.console import say, show
from evalq.errors import InputError
from evalq.options.evaluation import Reading, Tasks

if TYPE_CHECKING:
    from collections.abc import Sequence

    from evalq.scheduler.queue.plan import Selection
    from evalq.tasks.suites import Work

_EXAMPLES = 3
_MATCHES = 40


def tasks(
    name: Annotated[str | None, Argument(help="A task to print a prompt of, a suite, or a word to look for.")] = None,
    k: Annotated[int, Option("--k", help="Demonstrations in that prompt.")] = 0,
    *,
    reading: Reading,
    tables: Annotated[bool, Option("--tables", help="List the tables of a table suite.")] = False,
    fetch: Annotated[bool, Option("--fetch", help="Download the data, of NAME or of all, for work offline.")] = False,
    json: o.Json = False,
) -> None:
    """List the benchmarks, print a prompt, or download data."""
    from evalq.tasks.builtin.catalogue import BENCHMARKS, SUITES, search
    from evalq.tasks.data.yaml_file import read_yaml
    from evalq.tasks.harness import index, installed
    from evalq.tasks.harness.configs import is_lm_eval_file
    from evalq.tasks.selection import select
    from evalq.tasks.suites import is_suite

    if tables:
        return _list_tables(name or "", json)
    if not fetch and (found := SUITES.get(name or "") or search(name or "")):
        return _list_benchmarks(found, json)
    word = (name or "").removeprefix(installed.PREFIX)
    if word != (name or "") and not fetch and word.partition("/")[0] not in index.built_in():
        return _search_lm_eval(word, json)
    from evalq.submitting.options import selection_of

    given, path = {**reading, "limit": 1}, Path(name or "").expanduser()
    is_folder = bool(name) and name not in BENCHMARKS and path.is_dir()
    if name and not fetch:
        works = select([name], [], None) if is_folder or word != name or is_lm_eval_file(path) else []
        if is_folder or len(works) > 1:
            return _list_benchmarks(works, json)
        return _show_prompt(selection_of(given | {"task": [name], "k": k}), json)
    if not name:
        in_suites = {work.benchmark.name for suite in SUITES.values() for work in suite}
        return _fetch(
            selection_of(given | {"suite": list(SUITES), "task": sorted(BENCHMARKS.keys() - in_suites)}), json
        )
    is_ours = name.endswith((".yaml", ".yml")) and not is_lm_eval_file(path)
    several = name in SUITES or is_folder or (is_ours and is_suite(read_yaml(path)))
    return _fetch(selection_of(given | {"suite" if several else "task": [name]}), json)


def _list_tables(suite: str, json: bool) -> None:
    from evalq.tasks.tables.members import members

    if not (names := [member.name for member in members(suite)]):
        raise InputError("--tables goes with a table suite, as in `evalq tasks openml_cc18 --tables`.")
    return console.show_json({"tables": names}) if json else show("\n".join(names))


def _search_lm_eval(word: str, json: bool) -> None:
    from evalq.tasks.harness import finding, installed

    if not (found := finding.search(word)):
        finding.named(word)  # it raises, with the closest name
    rows = [[installed.PREFIX + name, entry.kind] for name, entry in found.items()]
    if json:
        return console.show_json({"benchmarks": [{"name": name, "kind": kind} for name, kind in rows]})
    console.show_table(["name", "kind"], rows[:_MATCHES])
    more = f"{len(rows) - _MATCHES:,} more match, and --json lists all. " * (len(rows) > _MATCHES)
    return show(f"\n{more}`evalq tasks NAME` prints a prompt.")


def _list_benchmarks(works: "Sequence[Work]", json: bool) -> None:
    from evalq.tasks.builtin.catalogue import SUITES

    fields = ("name", "about", "topic", "size", "metric")
    listed: list[dict[str, Any]] = [
        {field: getattr(work.benchmark, field) for field in fields} | {"k": work.ks} for work in works
    ]
    if json:
        return console.show_json({"benchmarks": listed, "suites": list(SUITES)})
    rows = []
    for topic in dict.fromkeys(each["topic"] for each in listed):
        rows += [[], [topic.upper()]]
        for each in (each for each in listed if each["topic"] == topic):
            rows.append([each["name"], each["size"], ",".join(map(str, each["k"])), each["metric"], each["about"]])
    console.show_table(["benchmark", "size", "k", "headline", "about"], rows)
    show(f"\nSuites: {', '.join(SUITES)}.")
    show("`evalq tasks nq --k 2` prints a prompt, `evalq tasks olmes` a suite, and `evalq tasks exam` searches.")
    return show("`evalq tasks lm-eval:WORD` searches the tasks of lm-eval.")


def _show_prompt(selection: "Selection", json: bool) -> None:
    from evalq.api import benchmarks

    example = benchmarks.example(selection, say)
    if json:
        return console.show_json(asdict(example))
    show(example.prompt)
    expected = [f"expected: {example.answer!r}"] if example.answer else []
    return say("\n".join([*expected, *example.notes]))


def _fetch(selection: "Selection", json: bool) -> None:
    from evalq.api import benchmarks

    ready, missing = benchmarks.fetch(selection, say)
    if json:
        console.show_json({"ready": ready, "unavailable": list(map(asdict, missing))})
    else:
        show(f"ready: {', '.join(ready) or 'nothing'}")
        console.show_unavailable(missing)
    raise Exit(0 if all(each.skipped for each in missing) else console.INCOMPLETE)


def contamination(
    corpus: Annotated[list[Path], Option(help="A file or folder of training data. It may be repeated.")],
    model: Annotated[
        list[str] | None, Option(help="A model, series or pattern that was trained on it. By default every model.")
    ] = None,
    *,
    tasks: Tasks,
    reading: Reading,
    json: o.Json = False,
) -> None:
    """Find the instances that occur in a corpus. Reports and MLflow then show the clean score too."""
    from evalq.api.contamination import check
    from evalq.cli.progress import Meter
    from evalq.submitting.options import selection_of

    with Meter() as meter:
        overlap, missing = check(
            corpus,
            selection_of({**tasks, **reading}),
            say,
            lambda done, total: meter.update(done / (total or 1), f"{done / 1e6:,.0f} MB read"),
            model or (),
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
