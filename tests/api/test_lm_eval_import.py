"""`evalq import` on files that the real lm-eval wrote."""

import json
import shutil
from pathlib import Path

import pytest

import evalq
from tests.support import lm_eval_run
from tests.support.costless import checkpoint
from tests.support.training import evaluate, names

pytestmark = pytest.mark.slow
MODEL = "lm-eval:run7/checkpoint-10"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    lm_eval_run.write(folder := tmp_path_factory.mktemp("lm-eval"))
    return folder


@pytest.fixture
def output(written, run):
    for name in ("logged", "plain"):
        shutil.copytree(written / name, Path("output", name))
    return Path("output")


def test_scores_and_samples_arrive_as_lm_eval_wrote_them(output, run, user):
    assert "7 results added" in run("import", output)[0]
    assert "0 results added, 7 already here" in run("import", output)[0]
    theirs = json.loads(next(output.glob("logged/*/results_*")).read_text())["results"]
    scores = evalq.scores("lm-eval:run7", k=0)
    assert set(scores["imported"]) == {"lm-eval 0.4.13"}
    assert {(row.benchmark, row.metric): row.value for row in scores.query("headline").itertuples()} == {
        ("lambada", "acc"): theirs["lambada_openai"]["acc,none"],
        ("arc_easy", "acc_norm"): theirs["arc_easy"]["acc_norm,none"],
        ("gsm8k", "exact_match"): theirs["gsm8k"]["exact_match,strict-match"],
        ("wikitext2", "bits_per_byte"): theirs["wikitext"]["bits_per_byte,none"],
        ("wmt16_de_en", "sacrebleu"): theirs["wmt16-de-en"]["bleu,none"],
        ("two_subjects", "acc"): theirs["two_subjects"]["acc,none"],
    }
    assert all(cell.interval for cell in evalq.compare(MODEL, MODEL, k=0).cells)
    choices = evalq.instances(MODEL, task="arc_easy", k=0)
    assert ((choices["gold"] == choices["output"]) == choices["correct"]).all()
    assert evalq.instances(MODEL, task="two_subjects")["part"].value_counts().tolist() == [8, 5]
    report = run("report", "run7")[0]
    assert "imported from lm-eval 0.4.13" in report
    assert "evalq submit" not in report
    assert "without samples" in run("show", MODEL, "arc_easy", "--k", 2, code=2)[1]
    run("export", "--output", "all.zip")
    assert "7 already here" in run("import", "all.zip")[0]
    assert all(b"madeupsecret" not in file.read_bytes() for file in user.home.glob("ledger.db*"))


def test_they_pair_only_with_the_same_instances_and_prompts(output, run, read, user):
    run("import", output)
    checkpoint(Path("ours"), skill=0.9)
    evaluate("ours", protocol="harness", limit=24)
    (cell,) = read("compare", "ours", MODEL, code=1)["cells"]
    assert (cell["metric"], cell["n"], cell["verdict"]) == ("acc", 24, "regressed")
    assert evalq.compare(MODEL, "ours", task="lambada").cells[0].improved

    rows = user.folder / "data/lambada/test.jsonl"
    rows.write_text(rows.read_text().replace("Passage 7 ", "Part 7 "))
    evaluate(checkpoint(Path("edited"), skill=0.8), protocol="harness", limit=24)
    evaluate(checkpoint(Path("shuffled"), skill=0.7), limit=24)
    for model in ("edited", "shuffled"):
        assert "cannot be paired" in read("compare", model, MODEL, code=3)["cells"][0]["notes"][0]
    assert "without samples" in read("compare", MODEL, MODEL, "--k", 2, code=3)["cells"][0]["notes"][0]


@pytest.mark.parametrize("file", ["results_*", "samples_arc_easy_*"])
def test_a_file_that_was_cut_short_changes_nothing(output, run, file):
    path = next(output.glob(f"logged/*/{file}"))
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))
    assert "Nothing was imported" in run("import", output, code=2)[1]
    assert names() == []
