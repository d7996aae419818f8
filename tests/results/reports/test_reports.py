"""What reports, charts and MLflow's runs show."""

import html
import json
import re
import shlex
import shutil
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import evalq
from evalq.api.verdicts import comparison_html
from evalq.cli.console import show_sheet
from evalq.results.records.scores import Estimate, Part, Result, Run, Summary
from evalq.results.reports import figures
from evalq.results.reports.charts import charts
from evalq.results.reports.figures import svg
from evalq.results.reports.html.pages import report_page
from evalq.results.reports.lines import output_length
from evalq.results.reports.report import Report
from evalq.results.tracking import leaderboard, runs, views
from evalq.results.verdicts import wording
from evalq.results.verdicts.verdict import Cell, Comparison
from evalq.tasks.conditions import Conditions
from evalq.tasks.records import Instance
from evalq.tasks.tables.prepare import TableFile, prepare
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


def judged_task(user):
    """The options of a task whose judge accepts the word Oslo."""
    task = task_file(user, "essay", shape="generation", stops=["\n"], judge={"criteria": "It names the capital."})
    grades = {"Oslo": "It names the capital. GRADE: correct"}
    judge = checkpoint(user.folder / "judge", replies=grades, says="No city. GRADE: incorrect")
    (judge / "chat_template.jinja").write_text("{{ messages }}")
    return {"task": task, "judge": str(judge)}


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
    points = runs.summary_run(results[0].run, results).points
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
    assert len(re.findall("(?m)^- ", out)) <= 8
    rows = re.findall(r"(?m)^run7/checkpoint-(\d+) +([\d.]+) \[.*?\]( ★)?", out)
    assert [float(score) for _, score, _ in rows] == sorted((float(score) for _, score, _ in rows), reverse=True)
    assert (len(rows), [step for step, _, best in rows if best]) == (12, ["1100"])
    assert re.search(r"[▁▂][▁-█]{9}█[▃▄] .* at 100 .* at 1,200 .* at 1,100", out)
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
    points = {point.key: point.value for point in runs.summary_run(results[0].run, results).points}
    assert points["suite/smoke_low"] < points["suite/smoke"] == ahead.score.value
    rows = leaderboard.rows(report, dict.fromkeys("ab", leaderboard.Published({})))
    rank, headline, *_ = views.views(report, rows.values(), {}, {})[0].state["selectedColumns"]
    assert (rank, [row.standing["evalq.rank"] for row in rows.values()]) == ("tags.`evalq.rank`", ["1", "2"])
    shown = {point.key: point.value for point in rows["a"].content.points}
    assert shown[headline.split("`")[1]] == round(100 * ahead.score.value, 1)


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


def over_training(scores, benchmark="b", metric="accuracy"):
    """The grid of one training run, from its score at each step."""
    report = made_up({f"run/{step}": {0: score} for step, score in enumerate(scores)}, benchmark, metric)
    return {
        cell: {m: replace(r, run=replace(r.run, series="run", step=int(m[4:]))) for m, r in by_model.items()}
        for cell, by_model in report.grid.items()
    }


def test_the_bars_over_steps_share_one_scale():
    grid = over_training([0.234] * 3, "steady") | over_training([0.005, 0.005, 0.47], "low")
    grid |= over_training([754, 91, 7e13], "text", "perplexity")
    rows = table(Report(("run/0", "run/1", "run/2"), grid), "Over training")
    assert [row[3] for row in rows] == ["▄▄▄", "▁▁█", "▇▅█"]


def test_a_curve_follows_a_perplexity_that_collapses():
    report = Report(("run/0", "run/1", "run/2"), over_training([754, 91, 7e13], metric="perplexity"))
    chart = next(charts(report, every_metric=True))
    axes = Figure().add_subplot()
    figures._draw(axes, chart, chart.curves)
    first, second, last = axes.lines[0].get_ydata()
    assert (first, second, last) == (754, 91, axes.get_ylim()[1])
    assert last > first
    assert "off the scale: 7.00e+13" in svg(chart, [chart])


def test_a_colour_means_one_thing_on_a_page():
    grid = over_training([0.1, 0.2]) | made_up({m: {0: 0.5, 1: 0.6} for m in ("run/0", "run/1")}, "c").grid
    drawn = [c for c in charts(Report(("run/0", "run/1"), grid), every_metric=True) if c.kind != "ranking"]
    colours = [set(re.findall("stroke: (#(?!e3e6ea|000000)[0-9a-f]{6})", svg(chart, drawn))) for chart in drawn]
    assert [len(each) for each in colours] == [1, 2]
    assert not colours[0] & colours[1]


def test_metrics_are_explained_and_lost_outputs_stand_beside_the_score():
    report = made_up({"a": {0: 0.5}, "b": {0: 0.4}}, metric="acc_uncond")
    result = report.grid["b", 0]["b"]
    report.grid["b", 0]["b"] = replace(
        result, summary=replace(result.summary, causes={"cut_off": 0.1, "blocked": 0.05})
    )
    assert [row[-1] for row in table(report, "ranked by")] == ["0.0", "15.0"]
    for text in (report.sheet().markdown(), report_page(report)):
        assert "how much likelier the question makes them" in text


def test_a_comparisons_commands_give_it_again_in_a_fresh_home_and_a_notebook_shows_it(run, user):
    models = [checkpoint(user.folder / n, skill=s) for n, s in (("old one", 0.9), ("new", 0.3))]
    evaluate(models, task=["lambada", task_file(user)], k=0, limit=128)
    comparison = evalq.compare("old one", "new", max_drop=2)
    framed = comparison._repr_html_()
    page = html.unescape(re.fullmatch('<iframe .*srcdoc="([^"]*)"></iframe>', framed)[1])
    assert page.count('data-change="lost"') == sum(cell.lost for cell in comparison.cells) > 60
    assert f"evalq {evalq.__version__}" in page
    assert "old one leads" in evalq.report()._repr_html_()

    *submits, compare = html.unescape(re.search('(?s)<pre id="commands">(.*?)</pre>', page)[1]).splitlines()
    shutil.rmtree(user.home)
    for command in submits:
        run(*shlex.split(command)[1:], "--detach")
    inprocess.work_off()
    assert json.loads(run(*shlex.split(compare)[1:], "--json", code=1)[0]) == json.loads(
        json.dumps(comparison.to_dict())
    )


def test_a_private_benchmarks_rows_reach_no_page_and_no_artifact(run, user, tmp_path):
    task = task_file(user, private=True)
    evaluate([checkpoint(user.folder / n, skill=s) for n, s in (("a", 0.9), ("b", 0.2))], task=task, k=0)
    page = comparison_html(evalq.compare("a", "b"))
    assert "The rows of own are private" in page
    assert "question 1" not in page
    (folder := tmp_path / "artifacts").mkdir()
    runs.job_run(evalq.report().results[0][1], lambda: pytest.fail("its rows were read")).write(folder)
    assert not list(folder.iterdir())


def test_turns_calls_and_a_judges_reason_reach_mlflows_tables(tmp_path):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
    calls = [{"name": "forecast", "arguments": {"city": "Oslo"}}]
    instance = Instance(
        "1", "<s>…", "rain", "", False, None, 0, explanation="Wrong city.", tool_calls=calls, messages=messages
    )
    runs.job_run(made_up({"a": {0: 0.5}}).results[0][1], lambda: iter([instance])).write(tmp_path)
    ((question, output, _),) = json.loads((tmp_path / "answers.json").read_text())["data"]
    assert question == "1: [system] Be brief.\n[user] Weather? → gold: rain"
    assert output == '✗ wrong: forecast({"city": "Oslo"}) · gold: rain · why: Wrong city.'


def test_an_id_column_is_noted_and_can_be_dropped(run, user):
    rows = (f"{7000 + 3 * at}-VH,{at},{at * 1.5},{at % 7},{'ab'[at % 2]}\n" for at in range(80))
    (user.folder / "t.csv").write_text("customer,row,income,age,y\n" + "".join(rows))
    model = checkpoint(user.folder / "m")
    (job,) = evaluate(model, task="t.csv:y", k=0).jobs
    assert any(note.startswith("customer, row may be an id") and ":drop=customer,row " in note for note in job.notes)
    (job,) = evaluate(model, task="t.csv:y:classes:drop=customer,row", k=0).jobs
    prompt = evalq.instances(job.key)["prompt"][0]
    assert ("The income is" in prompt, "customer" in prompt, "The row" in prompt) == (True, False, False)
    assert not any("an id" in note for note in job.notes)
    assert set(evalq.scores(task="t.csv:y:classes:drop=customer,row")["key"]) == {job.key}
    file = TableFile(user.folder / "t.csv", "y", users=True, drop=("customer", "row"))
    assert prepare(file, seed=0, authors_loader=False).cells["columns"] == ["income", "age"]
    assert 'Did you mean "customer"?' in run("submit", "--model", model, "--task", "t.csv:y:drop=custmer", code=2)[1]
    assert "is the target" in run("submit", "--model", model, "--task", "t.csv:y:drop=y", code=2)[1]


def test_a_judged_score_has_its_outputs_length_its_reasons_and_commands_that_work_in_a_clone(run, user):
    (user.folder / ".git").mkdir()
    models = [checkpoint(user.folder / f"run/checkpoint-{n}", says=s) for n, s in ((1, "It is Oslo."), (2, "Hm."))]
    jobs = evaluate(models, k=0, **judged_task(user)).jobs
    report = evalq.report()
    length = output_length(report.results[0][1])
    lengths = [job.metrics[length] for job in jobs]
    assert [row[-1].split()[0] for row in table(report, "essay: ranked")] == [f"{each:.1f}" for each in lengths]
    assert f"**100.0 ({lengths[0]:.0f} " in run("report", "--card", "--format", "md")[0]
    assert "why: No city." in comparison_html(evalq.compare("run/checkpoint-1", "run/checkpoint-2"))

    curve = runs.series_run([result for _, result in report.results]).points
    assert [(p.step, p.value) for p in curve if p.key == f"essay/k0_{length}"] == list(enumerate(lengths, 1))
    rows = leaderboard.rows(report, dict.fromkeys(report.models, leaderboard.Published({})))
    board, _, over_training, _ = views.views(report, rows.values(), {}, {("essay", 0): ["id"]})
    assert f"metrics.`essay k0 {length}`" in board.state["selectedColumns"]
    assert over_training.state["compareRunCharts"][-1]["metricKey"] == f"essay/k0_{length}"

    for command in report.commands:
        assert command.endswith("--task essay.yaml") and command.count("--judge") == 1
        assert all(job["reused"] for job in json.loads(run(*shlex.split(command)[1:], "--detach", "--json")[0])["jobs"])
