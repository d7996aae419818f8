"""Responses are stored once, whichever jobs want them."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import evalq
from evalq.errors import InputError
from evalq.scheduler.ledger import leases, progress, submissions, workers
from evalq.scheduler.ledger.overview import overview
from evalq.scheduler.ledger.pruning import prune
from evalq.submitting.dry_run import dry_run
from evalq.workers.backends.checkpoint import TransformersBackend
from tests import inprocess
from tests.support.costless import checkpoint
from tests.support.data_files import write_rows
from tests.support.synthetic import WORKER, answer, cells, model, score_all, submit, work_off

TASK = "shape: generation\ndata: rows.jsonl\nprompt: 'Say {{ n }}:'\nanswer: '{{ n }}'\n"


@pytest.fixture
def folder(user):
    checkpoint(user.folder / "run/checkpoint-1", says="It is 3.")
    write_rows(user.folder / "rows.jsonl", [{"n": n} for n in range(100)])
    with inprocess.as_user(user):
        yield user.folder


def run(task="lambada", model="run/checkpoint-1", **options):
    (job,) = inprocess.evaluate(model, task=task, **{"k": 0, "dtype": "float32"} | options).jobs
    return job


def test_a_larger_limit_computes_only_what_is_new(folder):
    """The costless model counts a request as a token, and LAMBADA has one for each instance."""
    costs = [run(limit=limit).cost.computed_tokens for limit in (100, 256, 512, None, 5000, 8)]
    assert costs == [100, 156, 256, 512, 0, 0]
    again = run(limit=256)
    assert (again.reused, again.cost.computed_tokens) == (True, 156)


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["smoke_iris", "smoke_qa", "smoke_choice"]), st.lists(st.integers(1, 9), min_size=2, max_size=3))
def test_scores_do_not_depend_on_what_was_stored_before(folder, task, limits):
    *_, pieced = [run(task, k=4, limit=limit) for limit in limits]
    instances = evalq.instances(pieced.key)
    whole = run(task, k=4, limit=limits[-1], rerun=True)
    assert whole.cost.computed_tokens > 0
    assert whole.metrics == pieced.metrics
    assert evalq.instances(whole.key).equals(instances)


def test_new_rules_need_neither_the_model_nor_its_files(folder):
    (folder / "first.yaml").write_text(TASK)
    assert run("first.yaml").metrics["accuracy"] == 0
    shutil.rmtree(folder / "run")
    (folder / "second.yaml").write_text(TASK + "match: {pattern: '[0-9]+'}\nmetrics: [exact_match]")
    ((planned,), _) = dry_run("run/checkpoint-1", task="second.yaml")
    assert (planned.reused, planned.computed_tokens) == (False, 0)
    submission = evalq.submit("run/checkpoint-1", task="second.yaml")
    with inprocess.ledger() as ledger:
        assert leases.pending_work(ledger, WORKER) == {"scorer": True}
        score_all(ledger)
    (job,) = submission.status().jobs
    assert (job.model, job.metrics["exact_match"], job.cost.prompt_tokens) == ("run/checkpoint-1", 0.01, 0)
    assert set(evalq.instances(job.key)["answer"]) == {"3"}

    with pytest.raises(InputError, match="from another tokenizer"):
        evalq.submit("run/checkpoint-1", task="second.yaml", tokenizer="other")
    (folder / "third.yaml").write_text(TASK + "max_tokens: 9")
    with pytest.raises(InputError, match="is gone, and 100 instances have no stored response"):
        evalq.submit("run/checkpoint-1", task="third.yaml")


@pytest.mark.parametrize("change", [{"dtype": "float16"}, {"max_length": 64}, {"k": 1}])
def test_whatever_changes_a_response_is_asked_again(folder, change):
    run(limit=10)
    assert run(limit=10, **change).cost.computed_tokens == 10


def test_pruning_frees_responses(folder):
    run(limit=10)
    with inprocess.ledger() as ledger:
        assert prune(ledger, 0, dry_run=True)[1] == prune(ledger, 0)[1] > 0
    assert run(limit=20).cost.computed_tokens == 20


def test_a_job_that_the_back_end_cannot_do_is_known_at_submit(folder, monkeypatch):
    resolve = TransformersBackend.resolve
    writes_only = {"capabilities": frozenset({"generate"})}
    monkeypatch.setattr(TransformersBackend, "resolve", lambda *given: replace(resolve(*given), **writes_only))
    with pytest.raises(InputError, match="gives no log-probabilities, so it cannot run lambada"):
        evalq.submit("run/checkpoint-1", task=["smoke_qa", "lambada"])
    status = inprocess.evaluate("run/checkpoint-1", suite="smoke", limit=2)
    assert {job.benchmark for job in status.jobs} == {"smoke_qa", "smoke_translation"}
    assert "smoke_cloze" in [each.benchmark for each in status.unavailable]
    assert status.complete


def test_jobs_that_share_a_shard_never_compute_it_side_by_side(ledger):
    (task,) = cells(4)
    for limit in (100, 200, 300):
        submit(ledger, model("a"), [replace(task, conditions=replace(task.conditions, limit=limit))])
    with ThreadPoolExecutor(6) as pool:
        held = list(filter(None, pool.map(lambda _: leases.claim(ledger, WORKER, 60), range(12))))
    assert sorted(lease.number for lease in held) == [0, 1, 2, 3]
    assert all(answer(ledger, lease) for lease in held)
    assert work_off(ledger, load=lambda lease: "no model is needed") == 8
    assert overview(ledger).queues == []


def test_a_resumed_job_costs_what_is_left(folder):
    first = evalq.submit("run/checkpoint-1", task="lambada", k=0, dtype="float32")
    with inprocess.ledger() as ledger:
        answer(ledger, leases.claim(ledger, WORKER, 60))
        submissions.cancel(ledger, first.id)
    assert run().cost.computed_tokens == 768


def test_a_job_is_in_the_queue_of_each_submission_that_wants_it(ledger):
    small, big = replace(WORKER, queues=("small",)), replace(WORKER, id="two", queues=("big",))
    first, _ = submit(ledger, model("a"), cells(3), queue="small", priority=5)
    submit(ledger, model("a"), cells(3), queue="big")
    _, (other,) = submit(ledger, model("b"), cells(1), queue="big", priority=1)
    workers.beat(ledger, small, None, 60)
    assert progress.entries_of(ledger, first)[0].waiting is None
    assert [leases.claim(ledger, worker, 60).number for worker in (small, big)] == [0, 1]
    submissions.cancel(ledger, first)
    assert leases.claim(ledger, small, 60) is None
    assert leases.claim(ledger, big, 60).spec == other.spec  # the higher priority went with the first submission


def test_a_postponed_model_waits_and_uses_up_no_attempt(ledger):
    submission, _ = submit(ledger, model("a"), cells(2))
    workers.beat(ledger, WORKER, None, 60)
    leases.postpone(ledger, leases.claim(ledger, WORKER, 60), "its server is down", 60)
    assert leases.pending_work(ledger, WORKER) == {"device": False}
    assert progress.entries_of(ledger, submission)[0].waiting == "its server is down"
    submit(ledger, model("a"), cells(2))
    assert leases.claim(ledger, WORKER, 60).attempts == 1


def test_a_cluster_runs_a_users_scorer_only_where_the_worker_allows_it(folder):
    (folder / "rules.py").write_text("def judge(row, outputs):\n    return 1\n")
    (folder / "mine.yaml").write_text(TASK + "scorer: rules.py:judge")
    submission, strict = (
        evalq.submit("run/checkpoint-1", task="mine.yaml", limit=2),
        replace(WORKER, code_execution=False),
    )
    with inprocess.ledger() as ledger:
        workers.beat(ledger, strict, None, 60)
        assert answer(ledger, leases.claim(ledger, strict, 60))
        assert leases.claim(ledger, strict, 60, "scorer") is None
        assert "start it with --allow-code-execution" in submission.status().jobs[0].waiting
        score_all(ledger)
    assert submission.status().jobs[0].metrics["judge"] == 1
