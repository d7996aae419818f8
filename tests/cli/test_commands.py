"""What the commands print and how they exit."""

import csv
import io
import json
import shlex
import shutil
import subprocess
import sys
from functools import partial

import pytest

import evalq
from evalq.scheduler.ledger import records
from tests import inprocess
from tests.inprocess import evaluate
from tests.support.costless import checkpoint


@pytest.fixture
def run(user, capsys):
    with inprocess.as_user(user):
        yield partial(inprocess.command, capsys)


@pytest.fixture
def models(run, user):
    """`good` and `bad` on all of LAMBADA at k = 0 and 2."""
    for name, skill in (("good", 0.6), ("bad", 0.5)):
        evaluate(checkpoint(user.folder / name, skill=skill), task="lambada", k=[0, 2])


def read(run, *arguments, code=0):
    return json.loads(run(*arguments, "--json", code=code)[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model ./nowhere --task lambada", 'no folder "./nowhere"'),
        ("--model data --task lambada", "has no weights"),
        ("--model m --task lambda", 'Did you mean "lambada"?'),
        ("--model m --suite gtp3", 'Did you mean "gpt3"?'),
        ("--model m --task lambada --task t.csv:churn", 't.csv has no column "churn". Did you mean "Churn"?'),
        ("--model m --task lambada --k -1", "0 or more"),
        ("--model m --task lambada --k one", "--k 0,1,8"),
        ("--model m --task ptb --k 4", "zero-shot only"),
        ("--model m", "--suite"),
        ("--model m --task lambada --limit 0", "1 or more"),
        ("--model m --task lambada --protocol quick", "fast, paper, harness"),
        ("--model m --task lambada --dtype int4", "float32"),
        ("--model m --task lambada --tag a", "KEY=VALUE"),
        ("--model m --task lambada --tag a@b=1", "cannot name a tag"),
        ("--model m --task lambada --name a --name b", "--name of its own"),
        ("--model m --task lambada --chat-template", "no chat template"),
        ("--model m --task lambada --gpus 9", "GPU 9 is not available"),
    ],
)
def test_bad_input_exits_2_and_queues_nothing(run, user, arguments, message):
    checkpoint(user.folder / "m")
    (user.folder / "t.csv").write_text("age,Churn\n1,yes\n2,no\n")
    out, err = run("submit", *arguments.split(), code=2)
    assert not out
    assert err.splitlines()[-1].startswith("error: ")
    assert message in err
    assert read(run, "status")["submission"] is None


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("EVALQ_HOME", "/proc/home", "Set EVALQ_HOME to a writable folder"),
        ("EVALQ_DTYPE", "half", "EVALQ_DTYPE is not valid"),
        ("EVALQ_DATABASE_URL", "mysql://user:secret@host/name", "EVALQ_DATABASE_URL is not like"),
    ],
)
def test_bad_settings(run, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    assert message in run("status", code=2)[1]


def test_help_and_status_import_nothing_heavy(models, user):
    code = (
        "import sys, atexit; from evalq.cli.main import main\n"
        "atexit.register(lambda: print('heavy:', *{'torch', 'mlflow', 'transformers', 'pandas'} & set(sys.modules)))\n"
        "main()"
    )
    for arguments in (["--help"], ["status"]):
        printed = subprocess.check_output([sys.executable, "-c", code, *arguments], env=user.environment, text=True)
        assert printed.endswith("heavy:\n")


def test_version_and_completion(run, user):
    assert run("--version")[0] == f"evalq {evalq.__version__}\n"
    asked = {"_EVALQ_COMPLETE": "complete_bash", "COMP_WORDS": "evalq co", "COMP_CWORD": "1"}
    assert user.run(**asked)[0].split() == ["compare", "contamination"]


def test_tasks(run):
    assert "wmt16_ro_en" in run("tasks")[0]
    assert run("tasks", "smoke_qa", "--k", 2)[0].count("Q: ") == 3
    assert len(run("tasks", "openml_cc18", "--tables")[0].split()) == 72
    assert read(run, "tasks", "lambada", "--fetch")["ready"] == ["lambada"]
    assert "by form" in run("tasks", "storycloze", code=3)[1]


def test_storycloze_counts_as_missing_only_when_it_is_named(run, user):
    (user.folder / "suite.yaml").write_text("- storycloze\n- lambada\n")
    model = checkpoint(user.folder / "m")
    in_suite, named = evaluate(model, suite="suite.yaml", k=0), evaluate(model, task=["storycloze", "lambada"], k=0)
    assert "skipped: storycloze" in run("status", in_suite.submission)[0]
    assert "unavailable: storycloze" in run("status", named.submission, code=3)[0]


def test_status_json_has_the_promised_fields(models, run):
    job = read(run, "status")["jobs"][1]
    assert {"key", "run_id", "error"} <= set(job)
    assert (job["model"], job["benchmark"], job["k"], job["state"], job["reused"]) == (
        "bad",
        "lambada",
        2,
        "done",
        False,
    )
    assert (job["n"], job["partial"], job["metrics"]["accuracy"]) == (1024, True, pytest.approx(0.5, abs=0.05))
    assert job["cost"].pop("seconds") > 0
    assert job["cost"] == {"prompt_tokens": 1024, "computed_tokens": 1024, "output_tokens": 0, "path": "costless"}


def test_other_settings_are_other_jobs(run, user):
    model, usual = checkpoint(user.folder / "m"), {"task": "lambada", "k": 1, "limit": 4}
    changes = [
        {},
        {"k": 2},
        {"limit": 5},
        {"seed": 1},
        {"protocol": "paper"},
        {"dtype": "bfloat16"},
        {"max_length": 99},
    ]
    keys = [evaluate(model, **usual | change).jobs[0].key for change in changes]
    assert len(set(keys)) == len(changes)
    labelled = evaluate(model, **usual, name="other", series="s", step=1, tags={"a": "b"}, priority=3).jobs[0]
    assert (labelled.key, labelled.reused) == (keys[0], True)


def test_show(models, run):
    key = read(run, "status")["jobs"][1]["key"]
    everything = [json.loads(line) for line in run("show", key[:8], "--json")[0].splitlines()]
    assert len(everything) == 1024
    assert {"id", "prompt", "gold", "output", "correct", "logprob", "shots"} <= set(everything[0])
    wrong = [
        json.loads(line)
        for line in run("show", "bad", "--task", "lambada", "--k", 2, "--wrong", "--json")[0].splitlines()
    ]
    assert wrong == [each for each in everything if not each["correct"]]
    assert everything[0]["prompt"] in run("show", "bad", "lambada", "--k", 2)[0]
    assert "lambada k=0, lambada k=2" in run("show", "bad", code=2)[1]
    assert "No job has a key" in run("show", "0123456789", code=2)[1]


def test_compare_exit_codes(models, run, user, monkeypatch):
    monkeypatch.setattr(records, "instances", lambda *_: pytest.fail("compare reads no prompt"))
    regressed = read(run, "compare", "good", "bad", code=1)
    cell = regressed["cells"][0]
    assert (regressed["verdict"], cell["metric"], cell["delta"]) == (
        "regressed",
        "accuracy",
        cell["new"] - cell["base"],
    )
    assert cell["interval"][0] < cell["delta"] < cell["interval"][1] < 0
    assert read(run, "compare", "bad", "good")["verdict"] == read(run, "compare", "bad", "bad")["verdict"] == "passed"
    assert read(run, "compare", "good", "bad", "--max-drop", 20)["verdict"] == "passed"

    evaluate(checkpoint(user.folder / "partly", skill=0.6, nonce=1), task="lambada", k=0, dtype="bfloat16")
    out, _ = run("compare", "good", "partly", code=3)
    assert "lambada k=2: NEW has no result" in out
    assert "the dtype differs: float32 against bfloat16" in out
    run("compare", "good", "partly", "--k", 0)
    evaluate(checkpoint(user.folder / "reseeded", nonce=2), task="lambada", k=[0, 2], seed=7)
    assert "cannot be paired: seed 1234 against 7" in run("compare", "good", "reseeded", code=3)[0]
    evaluate(checkpoint(user.folder / "worst", skill=0.1), task="lambada", k=0)
    run("compare", "good", "worst", code=1)  # outranks the missing cell
    assert 'Did you mean "good"?' in run("compare", "godo", "bad", code=2)[1]


def test_the_gold_answer_decides_where_accuracy_is_at_the_floor(run, user):
    for name, skill in (("young", 0.01), ("worse", 0.001)):
        evaluate(checkpoint(user.folder / name, skill=skill), task="lambada", k=0)
    assert read(run, "compare", "young", "worse", code=1)["cells"][0]["metric"] == "gold_bits_per_byte"


def test_a_quick_run_never_hides_a_full_one(models, run, user):
    evaluate(
        [user.folder / "good", user.folder / "bad", checkpoint(user.folder / "new")], task="lambada", k=[0, 2], limit=8
    )
    assert {cell["n"] for cell in read(run, "compare", "good", "bad", code=1)["cells"]} == {1024}
    assert {cell["n"] for cell in read(run, "compare", "good", "bad", "--limit", 8)["cells"]} == {8}
    out, _ = run("compare", "good", "new")
    assert "limit 8" in out
    assert "good has larger runs" in out
    assert {(row["model"], row["n"]) for row in read(run, "report")["results"] if row["model"] != "new"} == {
        ("good", 1024),
        ("bad", 1024),
    }


def test_a_name_means_its_latest_weights_also_when_they_are_deleted(models, run, user):
    first = read(run, "report", "good")["results"][0]
    evaluate(checkpoint(user.folder / "good", skill=0.9), task="lambada", k=0)
    shutil.rmtree(user.folder / "good")
    for name in ("good", "./good", user.folder / "good"):
        latest = read(run, "report", name)
        assert [row["metrics"]["accuracy"] > 0.8 for row in latest["results"]] == [True]
        assert "2 sets of weights; this is the latest" in " ".join(latest["notes"])
    assert read(run, "report", first["fingerprint"][:8])["results"][0]["metrics"] == first["metrics"]


def test_report_formats(models, run, user):
    accuracy = read(run, "report", "good")["results"][0]["metrics"]["accuracy"]
    for form in ("terminal", "md", "latex", "html"):
        text = run("report", "--format", form)[0].replace("\\", "")
        for expected in (
            f"{100 * accuracy:.1f} ",
            "partial",
            "fill-in-the-blank",
            "GPT-3 175B",
            "76.2",
            "float32 on cpu",
            "evalq submit",
        ):
            assert expected in text
    run("report", "--output", "scores.csv")
    rows = csv.DictReader(io.StringIO((user.folder / "scores.csv").read_text()))
    assert [
        float(row["value"]) for row in rows if (row["model"], row["k"], row["metric"]) == ("good", "0", "accuracy")
    ] == [accuracy]


def test_the_harness_protocol_shows_lm_evals_metrics(run, user):
    model = checkpoint(user.folder / "m")
    swag = {"activity_label": "Tea", "ctx_a": "He boils water.", "ctx_b": "he", "endings": [*"abcd"], "label": "1"}
    rows = {
        "hellaswag": swag,
        "nq": {"question": "what is tea made of", "answer": ["leaves"]},
        "wmt16_de_en": {"translation": {"de": "Tee ist gut.", "en": "Tea is good."}},
    }
    for name, row in rows.items():
        (user.folder / "data" / name).mkdir()
        (user.folder / "data" / name / "test.jsonl").write_text(json.dumps(row))

    def shown(protocol):
        assert evaluate(model, task=list(rows), k=0, protocol=protocol).complete
        return set(run("report", "--protocol", protocol)[0].split())

    theirs = {"acc", "acc_norm", "exact_match", "sacrebleu", "chrf", "ter"}
    assert not theirs & shown("fast")
    assert theirs <= shown("harness")


def test_the_reports_command_names_the_same_jobs(run, user):
    (user.folder / "price ($).csv").write_text("x,a@b\n" + "".join(f"{at},{at % 2}\n" for at in range(50)))
    done = evaluate(checkpoint(user.folder / "my model"), task="price ($).csv:a@b", k=[0, 2], limit=5, seed=3)
    (command,) = read(run, "report")["commands"]
    again = read(run, *shlex.split(command)[1:], "--detach")["jobs"]
    assert [(job["key"], job["reused"]) for job in again] == [(job.key, True) for job in done.jobs]


def test_the_reports_command_for_a_suite_file_adds_no_job(run, user):
    (user.folder / "own").mkdir()
    (user.folder / "own" / "t.csv").write_text("x,y\n" + "".join(f"{at % 3},{at % 2}\n" for at in range(50)))
    entries = [{"task": "t.csv:y", "k": [0, 2]}, {"task": "t.csv:x", "k": [1]}, {"task": "smoke_qa", "k": [0]}]
    (user.folder / "own" / "suite.yaml").write_text(json.dumps(entries))
    done = evaluate(checkpoint(user.folder / "m"), suite="own/suite.yaml")
    commands = read(run, "report")["commands"]
    again = [job["key"] for command in commands for job in read(run, *shlex.split(command)[1:], "--detach")["jobs"]]
    assert len(done.jobs) == 4
    assert sorted(again) == sorted(job.key for job in done.jobs)


def test_tables_that_do_not_fit_are_listed_and_the_rest_averaged_apart(run, user):
    suite = user.folder / "data/amlb"
    suite.mkdir()
    (suite / "targets.csv").write_text("file,target,kind\nnarrow.csv,y,\nwide.csv,y,\n")
    for name, width, classes in (("narrow", 1, "aaab"), ("wide", 900, "ab")):
        (suite / f"{name}.csv").write_text(
            "x,y\n" + "".join(f"{'x' * width}{at},{classes[at % len(classes)]}\n" for at in range(200))
        )
    model = checkpoint(user.folder / "m", says="a")
    both, narrow, none = evaluate(model, task="amlb", k=[0, 2, 32], max_length=400).jobs
    assert (both.n, list(narrow.left_out), none.state, none.n, none.metrics) == (256, ["amlb/wide"], "done", 0, {})
    report = read(run, "report")
    parts = report["results"][0]["parts"]
    assert both.metrics["accuracy"] == pytest.approx(sum(part["score"]["value"] for part in parts.values()) / 2)
    assert [line["scores"]["m"]["value"] for line in report["subsets"]] == [narrow.metrics["accuracy"]] * 2
    assert "no score, as no table fits" in run("report")[0]
    assert "does not fit" in run("report", "--format", "html")[0]


def test_the_python_api(models):
    scores = evalq.scores("good", "bad", k=0).query("headline").set_index("model")
    instances = evalq.instances("good", task="lambada", k=0)
    assert scores.loc["good", "value"] == instances["correct"].mean()
    assert evalq.compare("good", "bad").verdict == "regressed"
    assert set(evalq.status().scores()["model"]) == {"bad"}
    with pytest.raises(TypeError, match="tsak"):
        evalq.scores(tsak="lambada")
    with pytest.raises(evalq.EvalqError, match="nothing to run"):
        evalq.submit("good")


def test_a_tag_that_mlflow_cuts_is_named(run, user):
    usual = ("submit", "--model", checkpoint(user.folder / "m"), "--task", "lambada", "--limit", 2, "--detach")
    _, err = run(*usual, "--tag", "fits=" + "x" * 5000, "--tag", "config=" + "x" * 5001)
    assert ("first 5,000 characters of --tag config" in err, "--tag fits" in err) == (True, False)


def test_a_chat_template_or_a_terminator_belongs_to_the_model(run, user):
    (user.folder / "t.csv").write_text("x,y\n" + "".join(f"{at},{'ab'[at % 2]}\n" for at in range(80)))
    work = {"task": ["t.csv:y", "lambada"], "k": 2, "limit": 40}
    evaluate(checkpoint(user.folder / "base"), **work)
    (checkpoint(user.folder / "tuned", nonce=1) / "chat_template.jinja").write_text("{{ messages }}")
    evaluate("tuned", **work, chat_template=True, terminator="<end>")
    cells = read(run, "compare", "base", "tuned", "--max-drop", 100)["cells"]
    assert [any("the prompts differ: terminator none" in note for note in c["notes"]) for c in cells] == [True, True]
    evaluate(checkpoint(user.folder / "longer", nonce=2), **work, max_length=4000)
    assert "cannot be paired" in run("compare", "base", "longer", code=3)[0]
