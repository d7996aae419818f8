"""Freezes a table benchmark: one shard per table, with the same test rows at every k."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from evalq.errors import EvalqError, InputError, UnavailableError
from evalq.tasks.benchmark import Frozen, Shard
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.packing import Blob, digest, set_fields
from evalq.tasks.prompting.shots import block_draws, renumbered
from evalq.tasks.tables.definition import (
    POOL_ROWS,
    TABULA_TERMINATOR,
    TERMINATOR,
    TEST_ROWS,
    TableDefinition,
    instance_id,
)

if TYPE_CHECKING:
    from evalq.tasks.tables.prepare import Prepared, TableFile

SHOTS = (0, 1, 2, 3, 4, 8, 16, 32)
_NOTED_TABLES = 5


@dataclass(frozen=True)
class TableBenchmark:
    name: str
    about: str
    locate: Callable[[Sources], Mapping[str, "TableFile | UnavailableError"]]
    """Finds its tables, by name. The user's own table has the empty name, so that no path enters a job's key."""
    ks: tuple[int, ...] = SHOTS
    members: int = 1
    """The number of tables in the published suite."""
    rows: int = TEST_ROWS
    zero_shot_only = False
    topic = "tables"
    metric = "accuracy"

    @property
    def size(self) -> str:
        return f"{self.members} table{'s' * (self.members > 1)}"

    def texts(self, sources: Sources, conditions: Conditions) -> dict[str, str]:
        texts: dict[str, str] = {}
        for name, table in self._tables(sources, conditions, missing=[]):
            texts |= self._texts(name, table)
        return texts

    def freeze(self, sources: Sources, ks: Sequence[int], conditions: Conditions) -> list[Frozen]:
        if max(ks) > POOL_ROWS:
            raise InputError(f"A table takes at most {POOL_ROWS} shots. Lower --k from {max(ks)}.")
        limit = min(conditions.limit or self.rows, self.rows)
        shards: dict[int, list[Shard]] = {k: [] for k in ks}
        notes: dict[int, list[str]] = {k: [] for k in ks}
        missing: list[tuple[str, str]] = []
        texts: dict[str, str] = {}
        for name, table in self._tables(sources, conditions, missing):
            texts |= self._texts(name, table)
            cells = Blob.of(table.cells)
            for k in shards:
                shards[k].append(replace(_shard(name, table, k, limit, conditions), cells=cells))
                notes[k] += [f"{name}: {note}" if self.members > 1 else note for note in _notes(table, k, limit)]

        found = len(shards[ks[0]])
        partial = found != self.members
        general = [f"partial: {found} tables, the whole suite has {self.members}"] if partial else []
        stop, chat, rows = conditions.rules.stop_past_labels, conditions.chat_template, digest(texts)
        options = TableDefinition("table", "accuracy", stop, conditions.max_length, conditions.terminator, chat)
        definition = set_fields(replace(options, rank_labels=conditions.rank_labels))
        return [
            Frozen(k, definition, tuple(shards[k]), (*general, *_few(notes[k])), partial, tuple(missing), rows)
            for k in ks
        ]

    def _tables(
        self, sources: Sources, conditions: Conditions, missing: list[tuple[str, str]]
    ) -> Iterator[tuple[str, "Prepared"]]:
        """The tables that can be had, one at a time. The others are added to `missing`, with the reason."""
        located = self.locate(sources)
        for name, file in located.items():
            try:
                yield name, _prepared(file, sources, conditions)
            except EvalqError as error:
                if len(located) == 1:
                    raise
                missing.append((name, str(error)))
        if len(missing) == len(located):
            raise UnavailableError(missing[0][1])

    def _texts(self, name: str, table: "Prepared") -> dict[str, str]:
        return {instance_id(name, row): table.written[at] for at, row in enumerate(table.tests[: self.rows])}


def _notes(table: "Prepared", k: int, limit: int) -> tuple[str, ...]:
    rows, shots = min(len(table.tests), limit), min(len(table.pool), k)
    small = [f"the table is small: {rows} test rows and {shots} shots"] if (rows, shots) != (limit, k) else []
    return (*table.notes, *small)


def _few(notes: list[str]) -> list[str]:
    """Past a handful, notes on single tables become one note, which a terminal can then shorten."""
    return notes if len(notes) <= _NOTED_TABLES else [f"{len(notes)} notes on single tables: " + "; ".join(notes)]


def _prepared(file: "TableFile | UnavailableError", sources: Sources, conditions: Conditions) -> "Prepared":
    from evalq.tasks.tables.prepare import prepare_once

    if isinstance(file, UnavailableError):
        raise file
    file = replace(file, encoding=sources.encoding)
    table = prepare_once(file, sources.cache, seed=conditions.seed, authors_loader=conditions.rules.authors_loader)
    for terminator in [conditions.terminator] if conditions.terminator else [TERMINATOR, TABULA_TERMINATOR]:
        for label in table.question.labels:
            if (label + terminator).find(terminator) < len(label):
                raise InputError(
                    f'The label "{label}" of {file.path.name} runs into the terminator {terminator}, so no output '
                    "could equal it. Choose another with --terminator."
                )
    return table


def _shard(name: str, table: "Prepared", k: int, limit: int, conditions: Conditions) -> Shard:
    tests, block = table.tests[:limit], conditions.rules.table_block
    used, draws = renumbered(block_draws(len(tests), len(table.pool), k, seed=conditions.seed, block=block))
    content = {
        "table": name,
        "question": vars(table.question),
        "majority": table.majority,
        "items": [
            {"row": vars(row), "shots": draw, "cluster": str(at // block if k else at)}
            for at, (row, draw) in enumerate(zip(tests, draws, strict=True))
        ],
        "demonstrations": [vars(table.pool[shot]) for shot in used],
    }
    return Shard(Blob.of(content), len(tests), name or "the table")
