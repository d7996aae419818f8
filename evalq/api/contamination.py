"""Checks benchmarks against a training corpus, and stores which instances are dirty."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from evalq.api.lookup import Lookup
from evalq.errors import InputError, UnavailableError
from evalq.home import Say, ledger_of, sources_of
from evalq.scheduler.ledger import records
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.queue.plan import Selection, Unavailable, unavailable
from evalq.settings import Settings
from evalq.submitting.local_services import LocalServices
from evalq.tasks.contamination import Overlap, find_overlap
from evalq.tasks.data.text import Charset
from evalq.tasks.packing import digest
from evalq.tasks.text.benchmark import TextBenchmark


def _concerned(ledger: Ledger, given: str, say: Say) -> list[str]:
    """The name, which later checkpoints may match too, and the weights that it means, which outlast a new name."""
    name = str(Path(given).resolve()) if Path(given).is_dir() else given
    try:
        return [name, *(model.fingerprint for model in Lookup(ledger).meant(given)[0])]
    except InputError as error:
        say(f"{error} The check is kept for when it has results.")
        return [name]


def check(
    corpus: Sequence[Path],
    selection: Selection,
    say: Say,
    on_progress: Callable[[int, int], None],
    models: Sequence[str] = (),
) -> tuple[Overlap, list[Unavailable]]:
    """The runs of `models`, or else of every model, then get their clean score on these benchmarks."""
    settings, texts, aliases, missing = Settings.load(), {}, {}, []
    sources = replace(sources_of(settings, say), encoding=selection.encoding)
    with ledger_of(settings) as ledger:
        concerned = [name for given in models for name in _concerned(ledger, given, say)]
        for work in selection.work():
            try:
                texts[work.benchmark.name] = work.benchmark.texts(sources, selection.conditions)
                if isinstance(work.benchmark, TextBenchmark):
                    aliases[work.benchmark.name] = work.benchmark.alias(sources, selection.conditions)
            except UnavailableError as error:
                missing.append(unavailable(work, error))
        charset = Charset(selection.encoding, say)
        overlap = find_overlap(texts, corpus, charset, on_progress=on_progress) if texts else Overlap({}, {}, 0)
        named = ", ".join(path.resolve().name for path in corpus)
        files = digest(sorted(str(path.resolve()) for path in corpus))
        for name, dirty in overlap.benchmarks.items():
            matches = {instance: asdict(match) for instance, match in dirty.matches.items()}
            for rows in filter(None, [digest(texts[name]), aliases.get(name)]):
                found = records.OverlapCheck(rows, files, named, concerned, not overlap.unreadable, matches)
                records.store_overlap(ledger, found)
        with LocalServices(settings, ledger, ()) as services:
            if lag := services.publish(None):
                say(f"MLflow lags behind ({lag}); the next submit catches up")
    return overlap, missing
