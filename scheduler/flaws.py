"""The former name of `submissions.with_sound_keys`."""

from collections.abc import Sequence

from evalq.scheduler.ledger import submissions
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.queue.jobs import Job


def corrected(ledger: Ledger, model: object, jobs: Sequence[Job]) -> list[Job]:
    return submissions.with_sound_keys(ledger, jobs)
