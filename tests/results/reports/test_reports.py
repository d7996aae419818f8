"""What reports, charts and MLflow's runs show."""

import json
import re
import shlex
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalq
from evalq.api.verdicts import comparison_html
from evalq.cli.console import show_sheet
from evalq.results.records.scores import Estimate, Part, Result, Run, Summary
from evalq.results.reports.charts import charts
from evalq.results.reports.figures import svg
from evalq.results.reports.report import Report
from evalq.results.tracking import runs, views
from evalq.results.verdicts import wording
from evalq.results.verdicts.verdict import Cell, Comparison
from evalq.tasks.conditions import Conditions
from tests import inprocess
from tests.inprocess import evaluate
from tests.support.costless import checkpoint


@pytest.fixture
def run(user, capsys):
    with inprocess.as_user(user):
        yield partial(inprocess.command, capsys)


def task_file(user, name="own", **fields):
    rows = [{"q": f"question {at}", "a": f"the answer is number {at}", "topic": "ab"[at % 2]} for at in range(40)]
    (user.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    spec = {"shape": "completion", "data": "rows.jsonl", "prompt": "{{ q }}", "answer": "{{ a }}"} | fields
    (user.folder / f"{name}.yaml").write_text(json.dumps(spec))
    return f"{name}.yaml"


def table_suite(user, tables=3):
    suite = user.folder / "data/amlb"
    suite.mkdir()
    (suite / "targets.csv").write_text("file,target,kind\n" + "".join(f"t{at}.csv,y,\n" for at in range(tables)))
    for table in range(tables):
        rows = (f"{at},{'a' if at % 10 < 3 + 2 * table else 'b'}\n" for at in range(200))
        (suite / f"t{table}.csv").write_text("x,y\n" + "".join(rows))
    return "amlb"


def test_listed_metrics_are_printed(run, user):
    task = task_file(user, shape="translation", metrics=["bleu", "chrf", "ter", "sacrebleu"])
    evaluate(checkpoint(user.folder / "m", says="the answer is number 3"), task=task)
    words = set(run("report")[0].split())
    assert {"bleu", "chrf", "ter", "sacrebleu"} <= words
    assert not {"sacrebleu_intl", "gold_logprob"} & words


def test_only_tables_have_a_mean_of_those_that_fit_at_every_k(run, user):
    evaluate(checkpoint(user.folder / "m"), task=[task_file(user, part="{{ topic }}"), table_suite(user)], k=0, limit=8)
    results = [result for _, result in evalq.report().results]
    assert all(result.summary.parts for result in results)
    points = runs.summary_run(results[0].run, results, {}, {}).points
    assert [point.key for point in points if "fit" in point.key] == ["amlb/fit_at_every_k"]


def made_up(scores, benchmark="b", metric="accuracy"):
    """A report from each model's scores by k. A list of scores stands for those of a suite's tables."""
    grid = {}
    for model, by_k in scores.items():
        for k, score in by_k.items():
            parts = (
                {f"t{at}": Part(10, Estimate(s), {"majority": at / 10}) for at, s in enumerate(score)}
                if isinstance(score, list)
                else {}
            )
            value = sum(score) / len(score) if parts else score
            estimates = {metric: Estimate(value, 0.01, 0.9 * value, 1.1 * value)}
            summary = Summary(metric, 100, estimates, {"majority": 0.5} if parts else {}, parts=parts)
            job = Run(f"{model}{k}", model, model, benchmark, k, Conditions(), "float32", f"data{k}", source=model)
            grid.setdefault((benchmark, k), {})[model] = Result(job, summary, 0)
    return Report(tuple(scores), dict(sorted(grid.items())))


def table(report, title):
    return next(sheet for sheet in report.sheet().tables if title in sheet.title).rows


def test_twelve_checkpoints_are_ranked_in_rows_and_drawn_over_steps(run, user):
    skills = {100 * step: 0.07 * step for step in range(1, 12)} | {1200: 0.3}
    models = [checkpoint(user.folder / f"run7/checkpoint-{step}", skill=skill) for step, skill in skills.items()]
    evaluate(models, task="lambada", k=0, limit=128)
    out = run("report")[0]
    assert out.startswith("run7/checkpoint-1100 leads run7/checkpoint-1000 on lambada at k = 0")
    assert max(map(len, out.splitlines())) <= 200
    assert len(re.findall("(?m)^- ", out)) <= 6
    rows = re.findall(r"(?m)^run7/checkpoint-(\d+) +([\d.]+) \[.*?\]( ★)?", out)
    assert [float(score) for _, score, _ in rows] == sorted((float(score) for _, score, _ in rows), reverse=True)
    assert (len(rows), [step for step, _, best in rows if best]) == (12, ["1100"])
    assert re.search(r"▁[▁-█]{9}█[▃▄] .* at 100 .* at 1,200 .* at 1,100", out)
    over_steps = next(charts(evalq.report(), every_metric=False))
    assert [list(curve.points) for curve in over_steps.curves] == [list(skills)]


def test_two_hundred_models_stay_readable():
    report = made_up({f"m{at}": {k: at / 250 + k / 100 for k in range(12)} for at in range(1, 201)})
    sheet = report.sheet()
    assert sheet.answer.startswith("m200 leads, and m199 is next")
    assert "+0.4 points on average" in sheet.answer
    assert [row[0] for row in table(report, "Ranking")] == [f"m{at}" for at in range(200, 0, -1)]
    assert len(sheet.notes) == 2
    assert [chart.title for chart in charts(report, every_metric=True)] == ["b, 8 of 200 shown"]


def test_a_wide_table_is_cut_into_blocks(capsys):

    show_sheet(made_up({name: dict.fromkeys(range(12), 0.5) for name in "ab"}).sheet())
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 120
    assert out.count("50.0 [45.0, 55.0]") == 24


@pytest.mark.parametrize(("skill", "words"), [(0.3, "is more than noise"), (0.59, "is within noise")])
def test_the_lead_is_held_against_noise(run, user, skill, words):
    models = [checkpoint(user.folder / "b", skill=skill), checkpoint(user.folder / "a", skill=0.6)]
    status = evaluate(models, task="lambada", k=0, limit=256)
    behind, ahead = (job.metrics["accuracy"] for job in status.jobs)
    assert evalq.report().answer.startswith(
        f"a leads b on lambada at k = 0: its accuracy is {100 * (ahead - behind):.1f}"
    )
    assert words in evalq.report().answer
    assert "`evalq compare` tests" in status.report().answer


def test_a_lower_perplexity_leads_and_a_diverged_one_is_off_the_scale():
    report = made_up({"diverged": {0: 1e19}, "worse": {0: 40.0}, "best": {0: 30.0}}, metric="perplexity")
    assert report.answer.startswith("best leads worse on b at k = 0: its perplexity is 25.0% lower")
    (chart,) = charts(report, every_metric=True)
    texts = re.findall(r">([^<>]+)</text>", svg(chart, [chart]))
    assert [text for text in texts if ":" in text] == [
        "best: 30.00",
        "worse: 40.00",
        "diverged: 1.00e+19, off the scale",
    ]
    assert 30 <= max(float(text) for text in texts if text.isdigit()) <= 50


def test_a_model_gains_no_rank_from_other_instances_or_further_cells(run, user):
    models = [checkpoint(user.folder / name, skill=skill) for name, skill in {"a": 0.5, "b": 0.4, "c": 0.3}.items()]
    evaluate(models, task="lambada", k=0, limit=64)
    evaluate(checkpoint(user.folder / "lucky", skill=1), task="lambada", k=0, limit=4)
    out = run("report")[0]
    assert out.startswith("a leads b")
    assert re.search(r"(?m)^lucky +100.0 \[.*?\] †", out)
    scores = {name: {0: 0.9 - at / 10} for at, name in enumerate("abcde")}
    assert list(made_up(scores | {"d": {0: 0.6, 5: 1}, "e": {0: 0.5, 5: 0.9}}).ranking) == list("abcde")


def selected(run, out):
    """What the options in a report's last table select."""
    options = [line[line.index("--") :].split() for line in out.split("select with\n")[1].split("\n\n")[0].splitlines()]
    return [[row["key"] for row in json.loads(run("report", *each, "--json")[0])["results"]] for each in options]


def test_results_with_and_without_a_chat_template_are_both_shown(run, user):
    model, task = checkpoint(user.folder / "m"), task_file(user)
    (model / "chat_template.jinja").write_text("{{ messages }}")
    plain, chat = (evaluate(model, task=task, chat_template=each).jobs[0].key for each in (False, True))
    out = run("report")[0]
    assert "no chat template" in out
    assert selected(run, out) == [[plain]]
    assert [row["key"] for row in json.loads(run("report", "--chat-template", "--json")[0])["results"]] == [chat]
    assert list(evalq.scores(chat_template=False)["key"].unique()) == [plain]


def test_earlier_versions_of_a_task_are_shown_and_can_be_selected(run, user):
    model = checkpoint(user.folder / "m")
    keys = [evaluate(model, task=task_file(user, prompt=f"{word} {{{{ q }}}}")).jobs[0].key for word in "ABC"]
    out = run("report")[0]
    assert out.count("an earlier version of the task") == 2
    assert selected(run, out) == [[key] for key in keys[:2]]


def test_to_reproduce_runs_as_printed(run, user):
    model, shared = checkpoint(user.folder / "my model"), {"task": "lambada", "limit": 4}
    steps = [checkpoint(user.folder / f"run/checkpoint-{step}", nonce=step) for step in range(4)]
    evaluate(model, k=0, **shared)
    evaluate(model, k=[0, 1], name="second name", **shared)
    evaluate(model, k=0, name="third", series="mix", step=7, **shared)
    evaluate(steps[:3], k=0, **shared)
    evaluate(steps[3], k=0, series="other", **shared)

    def named():
        return sorted(evalq.scores()[["model", "series", "step", "key"]].map(str).values.tolist())

    before, again = named(), []
    for command in run("report")[0].split("To reproduce:\n")[1].splitlines():
        again += json.loads(run(*shlex.split(command)[1:], "--detach", "--json")[0])["jobs"]
    assert [job["reused"] for job in again] == [True] * 8
    assert named() == before


def test_a_model_against_baselines_by_table_and_in_shots():
    model = {0: [0.5, 0.5, 0.5], 4: [0.6, 0.6, 0.6], 16: [0.9, 0.8, 0.7]}
    report = made_up({"lm": model, "baseline:xgboost": {4: [0.4, 0.6, 0.55], 16: [0.5, 0.6, 0.9]}})
    assert table(report, "wins / ties") == [["lm", "baseline:xgboost", "–", "2 / 1 / 0", "2 / 0 / 1"]]
    assert table(report, "shots") == [["lm", "baseline:xgboost", "4", "16", "over 16"]]


def test_figures(run, user):
    evaluate(checkpoint(user.folder / "m"), task="lambada", k=0, limit=8)
    assert "only one score" in run("report", "--output", "f.png", code=2)[1]
    evaluate(checkpoint(user.folder / "b", skill=0.9), task="lambada", k=[0, 1], limit=8, name=r"_$\x$ <b>模")
    for ending, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        run("report", "--output", f"f.{ending}")
        assert (user.folder / f"f.{ending}").read_bytes().startswith(start)
    assert {r"_$\x$ &lt;b&gt;模", "GPT-3 175B*"} <= set(
        re.findall(">([^<>]+)</text>", (user.folder / "f.svg").read_text())
    )
    assert "--output" in run("report", "--format", "png", code=2)[1]
    assert "Only `evalq report`" in run("compare", "m", "m", "--output", "f.png", code=2)[1]


def test_a_comparison_says_who_is_base_and_gives_no_p_for_a_gain(run, user):
    evaluate(
        [checkpoint(user.folder / n, skill=s) for n, s in (("old", 0.3), ("new", 0.6))], task="lambada", k=0, limit=64
    )
    sheet = wording.sheet(evalq.compare("old", "new"))
    assert sheet.answer.startswith("NEW (new) is better than BASE (old) on lambada k=0")
    assert dict(zip(sheet.header, sheet.rows[0], strict=True))["p"] == "–"


def test_a_perplexity_changes_by_a_ratio_and_the_first_checkpoint_has_not_passed():
    cell = Cell("ptb", 0, "perplexity", "regressed", 20, 4e14, 4e14 - 20, (2e14 - 20, 8e14 - 20))
    assert wording.change(cell) == "×2e+13 [1e+13, 4e+13]"
    assert wording.change(replace(cell, new=10, delta=-10, interval=(-12, -7.5))) == "×0.5 [0.4, 0.625]"
    first = Comparison("its baselines", "run/checkpoint-1", (Cell("ptb", 0, "perplexity", "passed", new=20),))
    assert "passed" not in wording.sheet(first).markdown()
    assert first.to_dict()["verdict"] == "passed"


def test_where_likelihood_decides_the_instances_that_fell_most_are_listed(run, user):
    evaluate(
        [checkpoint(user.folder / n, skill=s) for n, s in (("a", 1e-4), ("b", -0.05))], task="lambada", k=0, limit=64
    )
    before, after = (evalq.instances(name).set_index("id")["logprob"] for name in "ab")
    listed = re.findall(r"k=0, id (\d+)", comparison_html(evalq.compare("a", "b")))
    assert listed == list((after - before).nsmallest(64).index)


def test_a_suites_score_ranks_the_models_in_reports_and_in_mlflow(run, user):
    evaluate([checkpoint(user.folder / n, skill=s) for n, s in (("b", 0.3), ("a", 0.8))], suite="smoke", limit=8)
    report = evalq.report()
    (ahead,), (behind,) = (report.suites[name] for name in "ab")
    assert report.answer.startswith("a leads b on the suite smoke")
    assert f"{100 * ahead.score.value:.1f} against {100 * behind.score.value:.1f}" in report.answer
    assert [(row[0], row[1].endswith("★")) for row in table(report, "Suites")] == [("a", True), ("b", False)]
    assert re.search(rf"suite smoke +accuracy % +{100 * behind.score.value:.1f} \[", run("report", "b")[0])

    results = [result for model, result in report.results if model == "a"]
    points = {point.key: point.value for point in runs.summary_run(results[0].run, results, {}, {}).points}
    assert points["suite/smoke_low"] < points["suite/smoke"] == ahead.score.value
    cells = {result.run.cell: views.ScoredCell(result.summary.metric, 2, False, False) for result in results}
    assert points[views.views("board", cells, [ahead])[0].state["orderByKey"].split("`")[1]] == round(
        100 * ahead.score.value, 1
    )


def test_where_a_table_does_not_fit_a_figure_draws_the_others_with_their_own_references():
    (chart,) = charts(made_up({"m": {0: [0.5, 0.7, 0.0], 8: [0.6, 0.8]}}), every_metric=False)
    drawn = {curve.name: [score.value for score in curve.points.values()] for curve in chart.curves}
    assert drawn == {"m": pytest.approx([0.6, 0.7]), "majority": pytest.approx([0.05, 0.05])}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(["a", "b", "c", "baseline:x"]),
        st.dictionaries(st.integers(0, 3), st.sampled_from([0.0, 0.25, 1.0]), min_size=1),
        min_size=2,
    ),
    st.sampled_from(["accuracy", "ter", "bleu", "my_metric"]),
)
def test_whoever_is_said_to_lead_is_first_and_never_behind_in_every_cell(scores, metric):
    report = made_up(scores, metric=metric)
    assert sorted(report.ranking) == sorted(scores)
    assert report.sheet().latex().count("begin{tabular}") == len(report.sheet().tables)
    if leader := re.match(r"(\S+) leads", report.answer):
        assert leader[1] == report.ranking[0]
        assert "ahead in 0" not in report.answer
        assert not re.search("is -", report.answer)
