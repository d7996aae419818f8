"""Single generated outputs: those of a shard that is not finished, and a judge's replies.

They are committed as they finish, so a kill loses only what was being written. A scope is the key of a shard's
responses, or a judge.
"""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field

import sqlalchemy as sa

from evalq.results.records.scores import Cost
from evalq.scheduler.ledger.database import NOW, Ledger, upsert
from evalq.scheduler.ledger.schema import outputs

_AT_ONCE = 500


@dataclass(frozen=True)
class Written:
    """Outputs that have just finished, packed and by their request's key, and the work since the last ones."""

    outputs: Mapping[str, bytes]
    cost: Cost = Cost()  # noqa: RUF009 (it is frozen)
    environment: dict[str, str] = field(default_factory=dict)


def add(db: sa.Connection, scope: str, job: str, written: Written) -> None:
    rows = [
        {"scope": scope, "request": request, "job": job, "data": data, "environment": written.environment}
        | {"cost": {} if at else asdict(written.cost)}
        for at, (request, data) in enumerate(sorted(written.outputs.items()))
    ]
    if rows:
        db.execute(upsert(db, outputs).values(finished=NOW).on_conflict_do_nothing(), rows)


def read(ledger: Ledger, scope: str, requests: Collection[str] | None = None) -> dict[str, bytes]:
    query, wanted = sa.select(*outputs.c["request", "data"]).where(outputs.c.scope == scope), list(requests or ())
    some = (query.where(outputs.c.request.in_(wanted[at : at + _AT_ONCE])) for at in range(0, len(wanted), _AT_ONCE))
    with ledger.read() as db:
        return {request: data for each in ([query] if requests is None else some) for request, data in db.execute(each)}


def keys(ledger: Ledger, scope: str) -> set[str]:
    with ledger.read() as db:
        return set(db.scalars(sa.select(outputs.c.request).where(outputs.c.scope == scope)))
