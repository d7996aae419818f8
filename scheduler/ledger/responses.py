"""A model's raw responses, stored once whichever jobs want them.

They are filed under `Job.responses_keys`, which the limit does not change, and within it by each instance's
question. So a shard that has grown, or that has another scorer, asks only about the instances that are new.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sa

from evalq.results.records import storage
from evalq.results.records.exchanges import Answered, Batch, unanswered
from evalq.results.records.scores import Cost
from evalq.scheduler.ledger import blobs
from evalq.scheduler.ledger.database import NOW, Ledger
from evalq.scheduler.ledger.records import DONE
from evalq.scheduler.ledger.schema import jobs, records, responses
from evalq.scheduler.queue.jobs import Job
from evalq.tasks.evaluation import question_keys
from evalq.tasks.packing import Blob, unpack

ToAsk = dict[tuple[str, int], Sequence[int]]
"""By job key and shard number, the positions of the instances that the model has yet to be asked about."""


@dataclass(frozen=True)
class StoredResponses:
    batches: list[Batch]
    cost: Cost
    """Of what was computed for this job, and not for another."""
    environment: dict[str, str]


def add(db: sa.Connection, key: str, job: str, token: str, answered: Answered) -> None:
    batch = answered.batch
    blobs.keep(db, [batch.prompts])
    row = {"key": key, "token": token, "job": job, "format": storage.FORMAT, "finished": NOW}
    row |= {"questions": batch.questions, "data": batch.data, "prompts": batch.prompts.hash}
    db.execute(responses.insert().values(**row, cost=asdict(answered.cost), environment=answered.environment))


def read(ledger: Ledger, key: str, job: str, fresh: bool = False) -> StoredResponses:
    """The batches under a key, the earliest first. With `fresh`, only those that no rerun is replacing."""
    query = sa.select(responses, blobs.data_of(responses.c.prompts).label("text")).where(responses.c.key == key)
    with ledger.read() as db:
        query = query.where(~responses.c.stale) if fresh else query
        rows = db.execute(query.order_by(responses.c.stale.desc(), responses.c.finished, responses.c.token)).all()
    storage.check_format(max((row.format for row in rows), default=0))
    return StoredResponses(
        [Batch(row.questions, row.data, Blob(row.prompts, row.text)) for row in rows],
        total(row.cost if row.job == job else {"path": row.cost["path"]} for row in rows),
        merged([row.environment for row in rows]),
    )


def to_ask(ledger: Ledger, wanted: Collection[Job], *, rerun: bool = False) -> ToAsk:
    """For every shard that has no scores yet. With no position left, it has only to be scored."""
    found: ToAsk = {}
    for job in wanted:
        key, shards = job.spec.key, dict(enumerate(job.frozen.shards))
        keys, stored = job.responses_keys, defaultdict(list)
        if not rerun:
            with ledger.read() as db:
                if db.scalar(sa.select(DONE).where(jobs.c.key == key)):
                    continue
                for number in db.scalars(sa.select(records.c.number).where(records.c.job == key)):
                    del shards[number]
                query = sa.select(responses.c.key, responses.c.questions).where(responses.c.key.in_(keys))
                for name, questions in db.execute(query):
                    stored[name].append(questions)
        for number, shard in shards.items():
            found[key, number] = range(shard.size)
            if known := stored.get(keys[number]):
                asked = question_keys(job.frozen.definition, unpack(shard.blob.data))
                found[key, number] = unanswered(asked, known)
    return found


def spent_on(db: sa.Connection, keys: Collection[str]) -> dict[str, Cost]:
    """What has been computed so far for each of these jobs."""
    costs = defaultdict(list)
    recent = sa.select(responses.c.job, responses.c.cost).where(responses.c.job.in_(keys), ~responses.c.stale)
    old = sa.select(records.c.job, records.c.cost).where(records.c.job.in_(keys), records.c.format == 1)
    for job, cost in (*db.execute(recent), *db.execute(old)):
        costs[job].append(cost)
    return {job: total(parts) for job, parts in costs.items()}


def total(costs: Iterable[dict[str, Any]]) -> Cost:
    parts = [asdict(Cost(**cost)) for cost in costs]
    summed = {name: sum(part[name] for part in parts) for name in Cost.__annotations__ if name != "path"}
    return Cost(**summed, path=merged([{"path": part["path"]} for part in parts]).get("path", ""))


def merged(rows: Sequence[dict[str, str]]) -> dict[str, str]:
    """Under each name, the distinct values of all rows."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {n: ", ".join(sorted({word for row in rows for word in row.get(n, "").split(", ")} - {""})) for n in names}
