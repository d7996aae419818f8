"""Verdicts and results through the command line, over histories that once gave wrong ones with exit 0."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import evalq
from evalq.scheduler.ledger import leases, schema, transfer
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.models.inspection import Inspected
from evalq.submitting.submitter import Submitter
from evalq.tasks.packing import pack, unpack
from evalq.tasks.selection import select
from tests import inprocess
from tests.inprocess import evaluate
from tests.support import synthetic
from tests.support.costless import chat_checkpoint, checkpoint, lambada
from tests.support.user import EVALQ


def task(name="t", answer="yes", rows=12, more=""):
    Path(f"{name}.jsonl").write_text("".join(json.dumps({"q": f"q{at}", "a": answer}) + "\n" for at in range(rows)))
    Path(f"{name}.yaml").write_text(
        f'shape: generation\ndata: {name}.jsonl\nprompt: "{{{{ q }}}}"\nanswer: "{{{{ a }}}}"\n{more}'
    )
    return f"{name}.yaml"


def two_models():
    return [checkpoint(Path(says), says=says) for says in ("yes", "no")]


def in_sql():
    with inprocess.ledger() as ledger, ledger.read() as db:
        return dict(db.execute(sa.text("SELECT model, value FROM scores WHERE headline")).all())


def test_the_version_last_submitted_decides(run, read):
    models = two_models()
    for answer, rows, code in (("no", 15, 0), ("yes", 12, 1), ("no", 15, 0)):
        evaluate(models, task=task(answer=answer, rows=rows))
        read("compare", "yes", "no", code=code)
        assert read("best", "yes", "no")["best"] == evalq.report().ranking[0] == answer
        assert in_sql() == {name: float(name == answer) for name in ("yes", "no")}
    evalq.submit(models, task=task(answer="maybe", rows=16))
    assert "earlier version" in run("compare", "yes", "no", code=3)[0]


def test_what_was_asked_for_and_not_tested_is_missing(run, read):
    yes, no = two_models()
    evaluate([yes, no], task=task("a"))
    evaluate(yes, task=[task("b"), "lambada"], k=0, limit=8)
    cells = read("compare", "no", "yes", "--task", "a,b.yaml,lambada_openai,piqa", code=3)["cells"]
    assert {cell["benchmark"]: cell["verdict"] for cell in cells} == {"a": "passed"} | dict.fromkeys(
        ("b", "lambada", "piqa"), "missing"
    )
    assert 'no benchmark "typo"' in run("compare", "no", "yes", "--task", "a", "--task", "typo", code=2)[1]


def test_an_error_rate_ranks_nothing_until_its_direction_is_declared(run, read):
    Path("rules.py").write_text("def rate(row, outputs):\n    return {'error_rate': outputs[0] != row['a']}\n")
    evaluate(models := two_models(), task=task(more="scorer: rules.py:rate\n"))
    assert "higher_is_better: {error_rate: true}" in run("compare", "yes", "no", code=3)[0]
    assert "higher_is_better" in run("best", "yes", "no", code=2)[1]
    again = evaluate(models, task=task(more="scorer: rules.py:rate\nhigher_is_better: {error_rate: false}\n"))
    assert all(job.reused for job in again.jobs)
    assert (read("compare", "yes", "no", code=1)["verdict"], read("best", "no", "yes")["best"]) == ("regressed", "yes")


def test_an_inconclusive_verdict_says_so_and_fails_under_strict(run):
    evaluate(two_models(), task=task(answer="maybe", rows=8))
    with inprocess.ledger() as ledger, ledger.write() as db:  # as from a server that gives no likelihoods
        for key, data in db.execute(sa.select(schema.records.c.job, schema.records.c.statistics)).all():
            stored = unpack(data)
            stored["columns"].pop("gold_logprob")
            db.execute(schema.records.update().where(schema.records.c.job == key).values(statistics=pack(stored)))
    out, _ = run("compare", "yes", "no", "--output", "c.md")
    assert ("cannot tell" in out, "instances would tell" in out, "did not regress" in out) == (True, True, False)
    run("compare", "yes", "no", "--strict", code=3)


def test_a_closed_pipe_is_not_a_regression(run, user):
    evaluate(two_models(), task=task())
    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run([EVALQ, "compare", "no", "yes"], stdout=writing, env=user.environment)
    os.close(writing)
    assert ended.returncode == 141


def test_report_and_best_break_a_tie_alike(read):
    evaluate([checkpoint(Path(f"run/step_{step}"), says="yes", nonce=step) for step in (100, 300, 200)], task=task())
    assert read("best", "run")["best"] == evalq.report().ranking[0] == "run/step_300"


def test_a_result_stays_until_its_rerun_is_whole(run):
    lambada(Path("data"), 1024)
    model = checkpoint(Path("m"))
    (first,) = evaluate(model, task="lambada", k=0).jobs
    rerun = evalq.submit(model, task="lambada", k=0, rerun=True)
    with inprocess.ledger() as ledger:
        synthetic.finish(ledger, leases.claim(ledger, synthetic.WORKER, 60))
    assert len(evalq.instances("m")) == 1024
    rerun.cancel()
    assert evalq.scores("m").query("headline")["value"].tolist() == [first.metrics["accuracy"]]
    assert evaluate(model, task="lambada", k=0).jobs[0].reused
    assert evaluate(model, task="lambada", k=0, rerun=True).jobs[0].cost.computed_tokens == 1024
    with inprocess.ledger() as ledger, ledger.read() as db:
        assert db.scalars(sa.select(schema.responses.c.stale)).all() == [False] * 4


def test_forget_spares_the_earlier_weights_of_a_folder(run):
    old = evaluate(checkpoint(Path("m"), says="yes"), task=task()).results[0].run.fingerprint
    evaluate(checkpoint(Path("m"), says="no"), task="t.yaml")
    run("forget", "m", "--yes")
    assert evalq.scores(old[:12]).query("headline")["value"].tolist() == [1]


def test_a_rename_during_a_gate_holds(run):
    evaluate(model := checkpoint(Path("m")), task="lambada", k=0, limit=4)
    submitter = Submitter.of({"task": "lambada", "k": 0, "limit": 8})
    with inprocess.ledger() as ledger:
        named = submitter.named([str(model)])
        evalq.rename("m", "better")
        submitter.submit(ledger, named)
    assert [each.name for each in evalq.models()] == ["better"]


@pytest.mark.slow
def test_a_scorer_gets_only_the_variables_that_its_task_names(user):
    (user.folder / "rules.py").write_text(
        "import os\ndef seen(row, outputs):\n"
        "    return {name.lower(): name in os.environ for name in ('HF_TOKEN', 'AWS_SECRET_ACCESS_KEY', 'MY_KEY')}\n"
    )
    with inprocess.as_user(user):
        task(more="scorer: rules.py:seen\nenv: MY_KEY\n")
    secrets = dict.fromkeys(("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "MY_KEY"), "secret-value")
    (job,) = user.json("submit", "--model", checkpoint(user.folder / "m"), "--task", "t.yaml", **secrets)["jobs"]
    assert [job["metrics"][name.lower()] for name in secrets] == [0, 0, 1]


def test_an_export_comes_in_pieces_with_reused_responses_and_task_files(run, monkeypatch, tmp_path):
    monkeypatch.setattr(transfer, "_PIECE_BYTES", 1)
    Path("rules.py").write_text("def fails(row, outputs):\n    return 1\n")
    cancelled = evalq.submit(
        model := checkpoint(Path("m"), says="yes"), task=task(rows=130, more="scorer: rules.py:fails\n")
    )
    with inprocess.ledger() as ledger:
        while lease := leases.claim(ledger, synthetic.WORKER, 60):
            synthetic.answer(ledger, lease)
    cancelled.cancel()
    before = evaluate(model, task=task(rows=130)).scores()
    run("export", "--output", "all.zip")
    for name in ("t.yaml", "t.jsonl"):
        Path(name).unlink()
    monkeypatch.setenv("EVALQ_HOME", str(tmp_path / "other"))
    run("import", "all.zip")
    assert evalq.scores()["value"].tolist() == before["value"].tolist()
    (path,) = {result.run.selector[1] for _, result in evalq.report().results}
    Path(path).write_text(Path(path).read_text() + "match: {ignore_case: true}\n")
    assert evaluate(model, task=path).jobs[0].cost.computed_tokens == 0


def test_a_private_tasks_rows_are_exported_only_on_request(run, monkeypatch, tmp_path):
    evaluate(checkpoint(Path("m")), task=task(more="private: true\n"))
    for number, flags in enumerate(([], ["--private-rows"])):
        run("export", "--output", f"{number}.zip", *flags)
    for number, code in enumerate((2, 0)):
        monkeypatch.setenv("EVALQ_HOME", str(tmp_path / f"home{number}"))
        run("import", f"{number}.zip")
        assert ("q7" in run("show", "m", code=code)[0]) == bool(number)


@pytest.mark.parametrize("queues", [(), ("default",)])
def test_a_claim_reads_as_much_of_a_long_queue_as_of_a_short_one(tmp_path, queues):
    """It counts SQLite's steps, so the clock plays no part."""

    def steps(models):
        with Ledger(f"sqlite:///{tmp_path}/{models}.db") as ledger:
            for number in range(models):
                synthetic.submit(ledger, synthetic.model(f"m{number}"), synthetic.cells(4, (0, 1)))
            counted = []
            with ledger.read() as db:
                db.connection.set_progress_handler(lambda: counted.append(1), 10)
            worker = replace(synthetic.WORKER, queues=queues)
            first = leases.claim(ledger, worker, 60, loaded="another")
            assert leases.claim(ledger, worker, 60, loaded=first.model.key, named=first.spec.key)
            return len(counted)

    assert 0 < steps(40) < 1.3 * steps(5)


class Histories(RuleBasedStateMachine):
    """Two models on one task. `asked` holds, for each, the answer of its last version and its results' sizes."""

    number = 0

    def __init__(self):
        super().__init__()
        Histories.number += 1
        self.move()
        self.answer, self.names, self.asked, self.keys = "yes", {"yes": "yes", "no": "no"}, {}, set()
        task()

    def move(self):
        Histories.number += 1
        os.environ["EVALQ_HOME"] = str(Path(f"home{Histories.number}").absolute())

    @rule(answer=st.sampled_from(["yes", "no"]))
    def edit_or_revert(self, answer):
        self.answer = answer
        task(answer=answer, rows=12 if answer == "yes" else 9)

    @rule(says=st.sampled_from(["yes", "no"]), limit=st.sampled_from([None, 7]), rerun=st.booleans())
    def submit(self, says, limit, rerun):
        (job,) = evaluate(
            checkpoint(Path(says), says=says), task="t.yaml", limit=limit, rerun=rerun, name=self.names[says]
        ).jobs
        assert job.metrics["accuracy"] == (says == self.answer)
        self.asked[says] = self.answer
        self.keys.add(job.key)

    @precondition(lambda self: self.asked)
    @rule(data=st.data())
    def rerun_and_cancel(self, data):
        says = data.draw(st.sampled_from(sorted(self.asked)))
        if self.asked[says] == self.answer:
            evalq.submit(says, task="t.yaml", rerun=True, name=self.names[says]).cancel()

    @precondition(lambda self: self.asked)
    @rule(data=st.data())
    def rename(self, data):
        says = data.draw(st.sampled_from(sorted(self.asked)))
        evalq.rename(self.names[says], self.names[says] + "x")
        self.names[says] += "x"

    @precondition(lambda self: self.asked)
    @rule()
    def export_and_import(self):
        evalq.export_results(output="all.zip")
        self.move()
        evalq.import_results("all.zip")

    @precondition(lambda self: self.asked)
    @invariant()
    def all_agree_and_nothing_is_lost(self):
        expected = {self.names[says]: float(says == answer) for says, answer in self.asked.items()}
        assert in_sql() == {name: result.summary.headline.value for name, result in evalq.report().results} == expected
        assert all(len(evalq.instances(key)) for key in self.keys)
        if len(expected) == 2 and len(set(self.asked.values())) == 1:
            (cell,) = evalq.compare(*expected).cells
            if cell.verdict != "missing":  # their limits may differ
                assert (cell.base, cell.new) == tuple(expected.values())
                assert evalq.best(*expected).best == max(expected, key=expected.get)
        elif len(expected) == 2:
            assert evalq.compare(*expected).verdict == "missing"


@pytest.mark.slow
def test_over_any_history_every_command_gives_the_same_scores(run):
    options = settings(max_examples=12, stateful_step_count=12, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(Histories, settings=options)


def test_a_base_model_and_a_chat_model_pair_in_their_own_forms(run, read):
    Path("both.yaml").write_text(f"form: trained\ntasks: [{task()}]\n")
    models = chat_checkpoint(Path("chat"), says="yes"), checkpoint(Path("base"), says="no")
    notes = [job.notes for job in evaluate(models, suite="both.yaml").jobs]
    assert "in a chat" in str(notes[0]) and "plain text" in str(notes[1])
    assert read("compare", "chat", "base", code=1)["cells"][0]["n"] == 12
    assert "--chat-template" in str(evaluate(models[0], task="t.yaml").jobs[0].notes)


def test_tasks_may_have_commas_between_them(run):
    jobs = evaluate(checkpoint(Path("m")), task=f"{task('a')},{task('b')}").jobs
    assert [job.benchmark for job in jobs] == ["a", "b"]


def test_a_mistyped_command_never_suggests_one_that_deletes(run):
    advice = run("run", code=2)[1]
    assert "submit" in advice and "prune" not in advice


def test_a_task_that_is_also_named_keeps_its_suites_settings():
    (work,) = (each for each in select(["instruct"], ["gsm8k"], None) if each.benchmark.name == "gsm8k")
    assert work.named and work.settings["form"] == "trained"


def test_responses_that_ignored_a_forced_token_are_not_reused(run, monkeypatch):
    (checkpoint(Path("m")) / "generation_config.json").write_text('{"forced_bos_token_id": 0}')
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Inspected, "steers", False)
        evaluate("m", task=task())
    assert [evaluate("m", task=task()).jobs[0].cost.computed_tokens > 0, evaluate("m", task=task()).jobs[0].reused] == [
        True
    ] * 2
