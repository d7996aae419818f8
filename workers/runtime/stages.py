"""What a shard needs at each stage: the order for a child process, from what the ledger holds already."""

from collections.abc import Collection, Sequence
from dataclasses import asdict

from evalq.results.records.exchanges import exchanges_for, unanswered
from evalq.results.records.scores import Cost
from evalq.scheduler.ledger import outputs, responses
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.leases import Lease
from evalq.scheduler.ledger.responses import StoredResponses
from evalq.scheduler.queue.jobs import judge_of, judgments_scope
from evalq.tasks.evaluation import judge_questions, question_keys
from evalq.tasks.packing import unpack
from evalq.workers.children.messages import AskJudge, AskModel, Output, RunScorer


def next_order(ledger: Ledger, lease: Lease) -> tuple[AskModel | AskJudge | RunScorer, StoredResponses]:
    """The first thing that the shard lacks: responses, judgments, or else its records."""
    stored, shard = responses.read(ledger, lease.responses, lease.spec.key, lease.fresh), unpack(lease.blob)
    questions = list(question_keys(lease.definition, shard))
    if missing := unanswered(questions, [batch.questions for batch in stored.batches]):
        if lease.slices > 1:  # it needs to know only which outputs there are
            known = dict.fromkeys(outputs.keys(ledger, lease.responses), b"")
            return AskModel(lease.definition, lease.blob, missing, known, (lease.slice, lease.slices)), stored
        return AskModel(lease.definition, lease.blob, missing, outputs.read(ledger, lease.responses)), stored
    judgments = {}
    if judge := judge_of(lease.definition):
        asked = judge_questions(lease.definition, shard, exchanges_for(questions, stored.batches))
        judgments = outputs.read(ledger, judgments_scope(judge), asked)
        if unjudged := [question for key, question in asked.items() if key not in judgments]:
            return AskJudge(unjudged), stored
    return RunScorer(lease.definition, lease.blob, stored.batches, judgments), stored


def cost_of(finished: Collection[Output], *more: Cost) -> Cost:
    return responses.total(asdict(cost) for cost in (*(each.cost for each in finished), *more))


def written(finished: Sequence[Output]) -> outputs.Written:
    return outputs.Written({each.key: each.data for each in finished}, cost_of(finished), finished[0].environment)
