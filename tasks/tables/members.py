"""The fixed members of the five suites, with TabuLa-8B's published scores.

`members.csv` holds the authors' task paths, OpenML's task ids, the targets and addresses of Shi et al.'s files, and
the scores from mlfoundations/rtfm (`tabula-8b/tabula_full_results.csv`, MIT licence).
"""

import csv
from dataclasses import dataclass
from functools import cache
from importlib import resources


@dataclass(frozen=True)
class Member:
    name: str
    source: str
    """An OpenML task id, a URL, or nothing for a table of the authors' released suite."""
    target: str
    published: dict[int, float]


@cache
def members(suite: str) -> tuple[Member, ...]:
    lines = (resources.files("evalq.tasks.tables") / "members.csv").read_text(encoding="utf-8").splitlines()
    return tuple(
        Member(
            row["name"], row["source"], row["target"], {int(k): float(row[k]) for k in row if k.isdigit() and row[k]}
        )
        for row in csv.DictReader(lines)
        if row["name"].startswith(f"{suite}/")
    )


def named(names: list[str], wanted: str) -> list[str]:
    """The names that `wanted` means. It may leave out the folders between the suite and the table."""
    suite, _, rest = wanted.partition("/")
    if wanted in names:
        return [wanted]
    return [name for name in names if name.startswith(f"{suite}/") and name.endswith(f"/{rest}")]


def published_score(table: str, k: int) -> float | None:
    by_name = {member.name: member for member in members(table.partition("/")[0])}
    found = named(list(by_name), table)
    return by_name[found[0]].published.get(k) if len(found) == 1 else None
