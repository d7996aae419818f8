"""`evalq report --card`: its table, its gaps to published scores, and its metadata.

`every_eval_ever.schema.json` is `eval.schema.json` of the package every-eval-ever 0.3.0 (MIT licence, © 2026 EvalEval).
"""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
import yaml
from huggingface_hub import ModelCard, parse_eval_result_entries
from markdown_it import MarkdownIt

from evalq.errors import InputError
from evalq.results.reports.card.claims import Claim, read_claims
from evalq.results.reports.card.formats import CardOutput
from evalq.results.reports.card.gaps import gaps_of
from evalq.results.reports.card.metadata import metadata_files
from evalq.results.reports.card.table import Card
from tests.inprocess import evaluate
from tests.needs import program
from tests.results.reports.test_reports import made_up, run, task_file  # noqa: F401 (a fixture)
from tests.results.reports.test_text_stays_text import HOSTILE
from tests.support.costless import checkpoint

SCHEMA = json.loads(Path(__file__).with_name("every_eval_ever.schema.json").read_text())


def card_of(scores, benchmark="b", metric="accuracy", **summary):
    report = made_up({model: {0: score} for model, score in scores.items()}, benchmark, metric)
    for by_model in report.grid.values():
        by_model |= {model: replace(r, summary=replace(r.summary, **summary)) for model, r in by_model.items()}
    return Card(report, report.models, {})


def test_one_table_has_the_best_and_its_equals_in_bold_and_one_footnote(run, user):  # noqa: F811
    skills = {"weak": 0.3, "best": 0.6, "close": 0.595}
    models = [checkpoint(user.folder / name, skill=skill) for name, skill in skills.items()]
    scores = [f"{100 * job.metrics['accuracy']:.1f}" for job in evaluate(models, task="lambada", k=0, limit=256).jobs]
    evaluate(models[:2], task=task_file(user, shape="generation", stops=["\n"]), k=2, samples=4, temperature=0.6)
    table, footnote = run("report", *skills, "--card", "--format", "md")[0].strip().split("\n\n")
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    assert header == ["Benchmark", "Setup", *skills]
    assert [row[0] for row in rows] == ["***Language modelling***", "lambada", "***Other tasks***", "own"]
    assert scores[1] != scores[2]
    assert rows[1][1:] == ["0-shot, accuracy %, n = 256", scores[0], f"**{scores[1]}**", f"**{scores[2]}**"]
    assert (rows[3][1].startswith("2-shot, "), rows[3][1].endswith(", 4 samples"), rows[3][-1]) == (True, True, "–")
    assert "protocol fast, seed 1234, float32; temperature 0.6 for weak, best on own." in footnote
    assert [row["bold"] for row in json.loads(run("report", "--card", "--json")[0])["scores"][:3]] == [
        True,
        True,
        False,
    ]
    assert f"<b>{scores[1]}</b>" in run("report", "--card", "--format", "html")[0]
    assert f"*{scores[1]}*" in run("report", "--card")[0]
    assert "not with --card" in run("report", "--card", "--output", "card.png", code=2)[1]


def test_a_loss_is_best_when_lowest_and_an_unknown_direction_has_no_best():
    def bold(metric):
        return [entry.bold for entry in card_of({"a": 10.0, "b": 30.0}, metric=metric).rows[0].entries.values()]

    assert (bold("perplexity"), bold("bleu"), bold("latency")) == ([True, False], [False, True], [False, False])


@pytest.mark.parametrize(
    ("published", "reading"),
    [
        (54, "sampling error covers it"),
        (61, "lost outputs could explain it"),
        (66, "lost outputs and sampling error together could explain it"),
        (70, "beyond sampling error"),
        (40, "beyond sampling error"),
    ],
)
def test_a_gap_is_held_against_sampling_error_and_lost_outputs(published, reading):
    card = card_of({"org/m": 0.5}, "gpqa_diamond", causes={"cut_off": 0.1, "no_answer": 0.02})
    found = gaps_of(card, [Claim("M", "GPQA Diamond", published), Claim("M", "HLE", 3), Claim("other", "x", 1)])
    ((*_, shown, measured, gap, stake, words),) = found.sheet.rows
    assert (shown, measured, gap, words) == (str(published), "50.0 [45.0, 55.0]", f"{50 - published:+.1f}", reading)
    assert stake == "12.0: 10.0 cut off at the limit of tokens; 2.0 no answer found"
    assert found.sheet.notes[1:] == [
        "Published, but not measured: HLE.",
        "Columns that name none of these models: other.",
    ]
    assert card.rows[0].entries["org/m"].text == "50.0‡"


def test_no_points_at_stake_are_claimed_where_lost_outputs_were_not_counted():
    card = card_of({"m": 0.5})
    earlier = replace(card, definitions={"m0": {"shape": "answer"}})
    assert [gaps_of(each, [Claim("m", "b", 70)]).gaps[0].at_stake for each in (card, earlier)] == [{}, None]


def test_published_scores_are_read_from_csv_and_from_a_cards_own_markdown(tmp_path):
    (csv := tmp_path / "a.csv").write_text("Benchmark,k,a,b\nMMLU,5,61.2%,\nGSM8K,,-,7\n")
    (card := tmp_path / "b.md").write_text(
        "# M\n| Benchmark | k | a | b |\n|:--|--|--|--:|\n| MMLU | 5 | **61.2** | |\n|GSM8K||–|7|"
    )
    assert read_claims(csv) == read_claims(card) == [Claim("a", "MMLU", 61.2, 5), Claim("b", "GSM8K", 7)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "Its header is benchmark"),
        ("benchmark,m\n", "holds no score"),
        ("benchmark,m\nb,high", 'has "high" for m on b'),
        ("benchmark,m\nb,nan", 'has "nan"'),
        ("benchmark,m\nb,52,3", "more cells than the header"),
        ("benchmark,k,m\nb,five,1", 'a k of "five"'),
        ("benchmark,m\nb,0.52", "look like fractions"),
        ("benchmark,m\nb,520", "cannot have 520%"),
        ("benchmark,n\nb,52", 'column "n" names none'),
        ("benchmark,k,m\nb,5,52", "There are b k=0"),
    ],
)
def test_a_bad_published_file_is_explained(tmp_path, text, words):
    (path := tmp_path / "published.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        gaps_of(card_of({"m": 0.5}), read_claims(path))


def test_the_metadata_is_read_by_the_hubs_library_and_fits_every_eval_evers_schema(run, user):  # noqa: F811
    jobs = evaluate(checkpoint(user.folder / "m"), task="lambada", k=[0, 1], limit=64, name="../org/m").jobs
    (user.folder / "published.csv").write_text("benchmark,k,score\nLAMBADA,0,99\n")
    out = run("report", "--metadata", "out", "--published", "published.csv", "--json")[0]
    assert [(gap["published"], gap["within_sampling_error"]) for gap in json.loads(out)["gaps"]] == [(99, False)]
    (folder,) = (user.folder / "out").iterdir()
    assert sorted(path.name for path in folder.iterdir()) == ["every_eval_ever.json", "model-index.yaml"]
    read = ModelCard(f"---\n{(folder / 'model-index.yaml').read_text()}---\n").data.eval_results
    assert [(each.metric_name, each.metric_value) for each in read] == [
        (f"lambada: {job.k}-shot, accuracy %, n = 64", round(100 * job.metrics["accuracy"], 1)) for job in jobs
    ]
    record = json.loads((folder / "every_eval_ever.json").read_text())
    jsonschema.validate(record, SCHEMA)
    assert [each["score_details"]["score"] for each in record["evaluation_results"]] == [
        j.metrics["accuracy"] for j in jobs
    ]
    assert not any(str(user.folder) in path.read_text() for path in folder.iterdir())


def test_only_a_whole_benchmark_is_offered_to_the_hubs_leaderboards():
    files = {path.name: text for path, text in metadata_files(card_of({"m": 0.5}, "gsm8k")).items()}
    (entry,) = parse_eval_result_entries(yaml.safe_load(files["evalq.yaml"]))
    assert (entry.dataset_id, entry.task_id, entry.value) == ("openai/gsm8k", "gsm8k", 50.0)
    jsonschema.validate(json.loads(files["every_eval_ever.json"]), SCHEMA)


def test_names_stay_text_and_the_latex_compiles(tmp_path):
    card = card_of({HOSTILE: 0.5, "org/a-long-name_2": 0.3}, "[a]_b&c", causes={"cut_off": 0.1})
    output = CardOutput(card, gaps_of(card, [Claim(HOSTILE, "[a]_b&c", 58)]))
    page = MarkdownIt("commonmark").enable("table").render(output.markdown())
    assert not {"script", "code", "a"} & set(re.findall(r"<(\w+)", page))
    assert "<script>alert" not in output.html()
    (tmp_path / "card.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{output.latex()}\end{{document}}")
    command = [program("pdflatex"), "-halt-on-error", "-no-shell-escape", "card.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    assert compiled.returncode == 0, compiled.stdout[-600:]
