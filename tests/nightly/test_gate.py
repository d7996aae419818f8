"""`gate` and `watch --adaptive`, inside the test's own process."""

import json
import shutil
from functools import partial

import pytest

import evalq
from evalq.errors import ServiceError
from evalq.nightly import contests as gating
from evalq.results.verdicts import sequential
from evalq.scheduler.ledger import progress
from evalq.scheduler.queue.run_ids import RunIds
from tests import inprocess
from tests.nightly.nights import Nights, alert_server, working
from tests.support.costless import Costless, checkpoint

WORK = ("--task", "lambada", "--k", 0)


@pytest.fixture
def run(user, capsys, monkeypatch):
    """The looks at LAMBADA's 1,024 made-up passages are at 128, 256, 512 and all."""
    monkeypatch.setattr(sequential, "FIRST_SIZE", 128)
    with inprocess.as_user(user), working():
        checkpoint(user.folder / "base", skill=0.6)
        yield partial(inprocess.command, capsys)


@pytest.fixture
def nights(run, user, capsys):
    with alert_server() as webhook:
        yield Nights(user.folder, capsys, webhook)


@pytest.fixture
def asked(monkeypatch):
    """The number of requests in each call of a model."""
    counts, answer = [], Costless.answer

    def counting(model, requests, **limits):
        counts.append(len(requests))
        return answer(model, requests, **limits)

    monkeypatch.setattr(Costless, "answer", counting)
    return counts


def gate(run, *options, code=0):
    return json.loads(run("gate", "base", "new", *WORK, *options, "--json", code=code)[0])["cells"]


@pytest.mark.parametrize(
    ("skill", "verdict", "n"), [(0.3, "regressed", 128), (0.575, "regressed", 256), (0.6, "passed", 128)]
)
def test_a_cell_stops_once_it_is_decided_and_no_instance_is_computed_twice(run, user, asked, skill, verdict, n):
    checkpoint(user.folder / "new", skill=skill, nonce=1)
    (cell,) = gate(run, code=int(verdict == "regressed"))
    assert (cell["verdict"], cell["n"], cell["available"], cell["stopped_early"]) == (verdict, n, 1024, True)
    assert gate(run, code=int(verdict == "regressed")) == [cell]
    assert sum(asked) == 2 * n


def test_an_early_stop_is_labelled_and_kept_apart_from_full_runs(run, user):
    checkpoint(user.folder / "new", skill=0.3)
    out, _ = run("gate", "base", "new", *WORK, "--format", "md", code=1)
    assert "128 of 1,024" in out
    assert "stopped early" in out
    assert "an interim analysis" in run("report", "new")[0]
    (early,) = evalq.status().results
    full, limited = (inprocess.evaluate("new", task="lambada", k=0, limit=n).results[0] for n in (None, 128))
    assert len({RunIds.of("evalq", each.run).summary for each in (early, full, limited)}) == 3


def test_a_gate_waits_out_a_restart_of_the_ledger(run, user, monkeypatch):
    checkpoint(user.folder / "new", skill=0.3)
    monkeypatch.setenv("EVALQ_BROKER_URL", "memory://")  # as on a cluster
    entries_of, outages = progress.entries_of, [ServiceError("The ledger is restarting.")] * 2

    def restarting(*arguments, **options):
        if outages:
            raise outages.pop()
        return entries_of(*arguments, **options)

    monkeypatch.setattr(progress, "entries_of", restarting)
    assert ([cell["verdict"] for cell in gate(run, code=1)], outages) == (["regressed"], [])


def test_the_budget_and_the_limit(run, user):
    checkpoint(user.folder / "new", skill=0.59)
    (cell,) = gate(run, "--budget", 300, "--detect", 1)
    assert (cell["verdict"], cell["n"], cell["notes"][-1]) == ("inconclusive", 256, "the budget is used up")
    assert [cell["n"] for cell in gate(run, "--budget", 100)] == [64]
    assert [(cell["n"], cell["stopped_early"]) for cell in gate(run, "--limit", 200, "--detect", 1)] == [(200, False)]


@pytest.mark.parametrize(
    ("options", "message"),
    [("--budget 10", "takes 64 instances"), ("--detect 0", "--detect is over 0"), ("-o out.txt", "Add --format")],
)
def test_bad_input_evaluates_nothing(run, user, asked, options, message):
    checkpoint(user.folder / "new")
    assert message in run("gate", "base", "new", *WORK, *options.split(), code=2)[1]
    assert not asked


def test_data_in_its_own_order_is_evaluated_whole(run, user):
    checkpoint(user.folder / "new", skill=0.1)
    assert [cell["n"] for cell in gate(run, "--protocol", "harness", code=1)] == [1024]


def test_a_suites_tables_grow_together_and_the_nightly_limit_is_lifted(run, user):
    (suite := user.folder / "data/amlb").mkdir()
    (suite / "targets.csv").write_text("file,target,kind\n" + "".join(f"{name}.csv,y,\n" for name in "abc"))
    for name in "abc":
        (suite / f"{name}.csv").write_text("x,y\n" + "".join(f"{at},{'ab'[at % 2]}\n" for at in range(200)))
    submitter = gating.SequentialSubmitter.within(None, {"task": "amlb", "k": 1})
    assert [task.conditions.limit for task in submitter.frozen[0]] == [64]
    assert [task.conditions.limit for task in submitter.steps["amlb", 1]] == [64, None]
    assert {work.limit for work in gating.SequentialSubmitter.within(None, {"suite": "nightly"}).work} == {None}


def test_a_base_without_files_serves_as_far_as_its_responses_go(run, user):
    inprocess.evaluate("base", task="lambada", k=0, limit=300, name="release")
    shutil.rmtree(user.folder / "base")
    checkpoint(user.folder / "new", skill=0.59)
    (cell,) = evalq.gate("release", "new", task="lambada", k=0, detect=1).cells
    assert (cell.verdict, cell.n, "files are gone" in cell.notes[-1]) == ("inconclusive", 256, True)
    assert [cell["verdict"] for cell in gate(run, "--seed", 7, code=3)] == ["missing"]


@pytest.mark.slow
def test_adaptive_nights_keep_the_baselines_files(nights, user):
    shutil.rmtree((nights.save(1, skill=0.6), nights.once("--adaptive"))[0])
    nights.save(2, skill=0.56)
    (cell,) = nights.once("--adaptive", code=1)[0]["cells"]
    assert (cell["n"], cell["base_model"], nights.held()) == (256, "run/step_1", ["step_1"])

    nights.save(3, skill=0.7)
    assert nights.once("--adaptive")[0]["cells"][0]["improved"]
    assert nights.held() == ["step_3"]

    shutil.rmtree(user.folder / "run")
    nights.save(4, skill=0.67)
    (cell,) = nights.once("--adaptive")[0]["cells"]
    assert (cell["verdict"], "files are gone" in cell["notes"][-1]) == ("inconclusive", True)


@pytest.mark.slow
def test_an_accepted_baseline_is_held_again(nights):
    for step, skill in ((1, 0.6), (2, 0.3)):
        nights.save(step, skill=skill)
    nights.once("--adaptive", code=1)
    assert (nights.once("--adaptive", "--accept", "step_2"), nights.held()) == ([], ["step_2"])


@pytest.mark.parametrize("calls", [1, 2])
@pytest.mark.slow
def test_killed_between_looks_it_reaches_the_same_verdict(nights, asked, monkeypatch, calls):
    nights.save(1, skill=0.6)
    nights.save(2, skill=0.56)
    wait_for, left = gating.wait_for, iter(range(calls, 0, -1))

    def killed(*arguments):
        if next(left, 0) == 1:
            raise KeyboardInterrupt
        return wait_for(*arguments)

    monkeypatch.setattr(gating, "wait_for", killed)
    nights.run("--adaptive", code=130)
    (cell,) = nights.once("--adaptive", code=1)[0]["cells"]
    assert (cell["n"], sum(asked), nights.alerted()) == (256, 512, [2])


@pytest.mark.slow
def test_a_drop_within_the_noise_between_checkpoints_raises_no_alarm(nights):
    options = ("--adaptive", "--limit", 256)
    for step, skill in enumerate([0.7, 0.62, 0.69, 0.6, 0.7, 0.61], 1):
        nights.save(step, skill=skill, nonce=step)
    assert "regressed" in dict(nights.verdicts(*options, code=1)).values()
    nights.save(7, skill=0.6)
    nights.save(8, skill=0.1)
    usual, broken = (each["cells"][0] for each in nights.once(*options, code=1))
    assert (usual["verdict"], broken["verdict"]) == ("inconclusive", "regressed")
    assert usual["drop"] > 7
    assert "neighbouring checkpoints differ by" in usual["notes"][-1]


@pytest.mark.slow
def test_the_baseline_of_plain_nights_serves_adaptive_ones(nights):
    shutil.rmtree((nights.save(1, skill=0.6), nights.once())[0])
    nights.save(2, skill=0.3)
    (cell,) = nights.once("--adaptive", code=1)[0]["cells"]
    assert (cell["n"], cell["base_model"]) == (128, "run/step_1")
