"""MLflow's saved views and the HTML pages, in Chromium. With SCREENSHOTS set to a folder, each is saved there."""

import json
import os
import re
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

import evalq
from evalq.api.verdicts import comparison_html
from evalq.nightly.watch import Policy, Watch
from evalq.results.reports.html.pages import report_page
from evalq.results.verdicts.verdict import Thresholds
from evalq.scheduler.queue.plan import Selection
from evalq.settings import Settings
from evalq.submitting.options import Handling
from evalq.submitting.submitter import Submitter
from evalq.tasks.conditions import Conditions
from tests import inprocess
from tests.acceptance.watching import Mlflow
from tests.fixtures import new_user
from tests.needs import program
from tests.nightly.nights import working
from tests.results.reports.test_reports import judged_task, table_suite
from tests.support.costless import checkpoint
from tests.support.servers import free_port, until

pytestmark = pytest.mark.slow

SKILLS = {"run/checkpoint-100": 0.5, "run/checkpoint-200": 0.7, "run/checkpoint-300": 0.2, "other": 0.6}
CROWD = {f"a-long-name-for-a-sweep-of-learning-rates/checkpoint-{at}00": at / 60 for at in range(1, 27)}
MODELS, KS, WIDTHS = len(SKILLS) + len(CROWD), (0, 1, 4), (390, 700, 1280)
TIMEOUT = 45_000
SCRIPT = "<script>document.title='run'</script>"
SCORE = "metrics.`lambada k0 accuracy pct`"
PLOTTED = "document.querySelector('.js-plotly-plot')?.data"
OUT_OF_VIEW = """[...document.querySelectorAll(".table, th, td")]
  .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent.slice(0, 80))"""
LOWEST_CONTRAST = """() => {
  const channels = colour => colour.match(/[\\d.]+/g).map(Number);
  const light = colour => channels(colour).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = e => channels(getComputedStyle(e).backgroundColor)[3] === 0
    ? behind(e.parentElement) : getComputedStyle(e).backgroundColor;
  const texts = [...document.querySelectorAll("body *")].flatMap(e => e.matches("svg text")
    ? [[e, getComputedStyle(e).fill]]
    : [null, "::before", "::placeholder"].map(part => [e, getComputedStyle(e, part).color]));
  return Math.min(...texts.map(([e, colour]) => light(behind(e)) / light(colour)));
}"""


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=quiet)


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, as MLflow's page takes seconds to start."""
    expect.set_options(timeout=TIMEOUT)
    context = browser.new_context()
    context.set_default_timeout(TIMEOUT)
    context.add_init_script("try { localStorage['mlflow.assistant.fab.autoOpenedOnFirstLoad_v1'] = true } catch {}")
    context.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
    return context.new_page()


@pytest.fixture
def page(tab, request):
    if "links" not in request.fixturenames:
        tab.goto("about:blank")
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    if folder := os.environ.get("SCREENSHOTS"):
        tab.screenshot(path=Path(folder, f"{request.node.name}.png"))


@pytest.fixture(scope="module")
def home(tmp_path_factory, empty_mlflow):
    """30 models on LAMBADA. Four, three of them watched, add a table suite, and a judged task at another limit."""
    with new_user(tmp_path_factory.mktemp("pages"), empty_mlflow) as user:
        with inprocess.as_user(user), working():
            crowd = [checkpoint(user.folder / name, skill=skill) for name, skill in CROWD.items()]
            inprocess.evaluate(crowd, task="lambada", k=KS[:2], limit=128)
            models = [
                checkpoint(
                    user.folder / name,
                    skill=s,
                    says="ab"[s > 0.55],
                    replies={"question": "Oslo" if s > 0.55 else "No."},
                )
                for name, s in SKILLS.items()
            ]
            for path in user.folder.glob("run/**/*"):
                os.utime(path, (time.time() - 60,) * 2)
            tasks = ("lambada", table_suite(user))
            with inprocess.ledger() as ledger:
                submitter = Submitter(Settings.load(), Selection((), tasks, KS, Conditions(limit=128)), Handling())
                policy = Policy(Thresholds(), None, False, None, 600, None)
                list(Watch(user.folder / "run", submitter, ledger, policy, print).run(None))
            inprocess.evaluate(models, task=tasks, k=KS, limit=128)
            inprocess.evaluate(models, k=0, limit=8, **judged_task(user))
            report, scores = evalq.report(), defaultdict(dict)
            for model, result in (pair for pair in report.results if pair[1].run.benchmark == "lambada"):
                scores[model][result.run.k] = round(100 * result.summary.headline.value, 1)
            pages = {
                "report": report_page(evalq.report(*SKILLS)),
                "one": report_page(evalq.report("other")),
                "crowd": report_page(report),
                "comparison": comparison_html(evalq.compare("run/checkpoint-200", "run/checkpoint-300")),
            }
        yield SimpleNamespace(user=user, scores=scores, pages=pages, ranking=report.ranking)


@pytest.fixture(scope="module")
def links(browser, home):
    """Those that `evalq ui` prints, by title."""
    user = home.user
    ui = user.start("ui", "--port", free_port())
    until(lambda: "Ctrl-C" in user.output(ui)[1] or ui.poll() is not None, 380)
    yield dict(re.findall(r"  (\S.*?) +(http\S+)", user.output(ui)[0]))
    ui.terminate()
    user.finish(ui)
    assert not user.processes()


def lines(page, count):
    """The first chart's lines, as Plotly holds them."""
    page.wait_for_function(
        f"new Set({PLOTTED}?.filter(line => line.x?.length > 1).map(line => line.name)).size == {count}"
    )
    return {
        line["name"]: dict(zip(line["x"], line["y"], strict=True))
        for line in json.loads(page.evaluate(f"JSON.stringify({PLOTTED}, ['name', 'x', 'y'])"))
    }


def column(page, name):
    """A column of MLflow's table, from the top."""
    cells = page.locator(f'.ag-row [col-id="{name}"]')
    rows = cells.evaluate_all("all => all.map(c => [+c.parentElement.getAttribute('row-index'), c.innerText])")
    return [text.strip() for _, text in sorted(rows)]


def expect_leaderboard(page, home):
    expect(page.get_by_text(f"{MODELS} matching runs")).to_be_visible()
    shoot(page, "leaderboard")
    expect(page.locator(f'.ag-row[row-index="0"] [col-id="{SCORE}"]')).to_be_in_viewport(ratio=0.5)
    shown = [float(text) for text in column(page, SCORE)[:10]]
    assert shown == [home.scores[name][0] for name in home.ranking[:10]]
    assert column(page, "tags.`evalq.rank`")[:3] == ["1", "2", "3"]
    assert column(page, "tags.`evalq.verdict`")[:3] == ["inconclusive", "-", "passed"]
    names = page.locator(".ag-row a[href*='/runs/']")
    assert names.evaluate_all("all => all.filter(a => a.scrollWidth > a.clientWidth + 1).length") == 0


def follow(page, name):
    """Clicks a link of the experiment's description, which MLflow opens in another tab."""
    with page.expect_popup() as opened:
        page.get_by_role("link", name=re.compile(name)).first.click()
    return opened.value


def shoot(page, name, **options):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), **options)


def choose_view(page, name):
    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_role("menu").get_by_text(name, exact=True).click()


def test_a_colleague_with_no_link_finds_the_leaderboard_and_again_after_a_reload(page, home, links):
    page.goto(links["leaderboard"].partition("/#")[0])
    page.get_by_role("link", name="evalq", exact=True).first.click()
    expect(page.get_by_role("link", name="leaderboard of lambada, amlb, essay")).to_be_in_viewport()
    shoot(page, "no link")
    with follow(page, "^leaderboard") as board:
        expect_leaderboard(board, home)
        board.reload()
        expect(board.get_by_text(f"{MODELS} matching runs")).to_be_visible()
        expect(board.locator('.ag-row[row-index="0"]').get_by_role("link").first).to_have_text(home.ranking[0])
        shoot(board, "reloaded")
        choose_view(board, "leaderboard")
        expect_leaderboard(board, home)


def test_the_menu_offers_only_what_it_can_open(page, links):
    page.goto(links["leaderboard"])
    page.get_by_test_id("saved-views-trigger").click()
    expect(page.get_by_role("menu").get_by_text(re.compile("against k|over training|side by side"))).to_have_count(0)
    page.get_by_role("menu").get_by_text("runs", exact=True).click()
    expect(page.locator('.ag-row [col-id="metrics.`accuracy pct`"]').first).to_have_text(re.compile(r"^\d+(\.\d)?$"))
    shoot(page, "runs")
    page.get_by_role("link", name="other essay k=0").click()
    expect(page.get_by_text(re.compile(r"^\d{4}-\d\d-\d\d [\d:]{8} UTC$"))).to_be_visible()


def test_against_k(page, home, links):
    page.goto(links["leaderboard"])
    with follow(page, "against k") as charts:
        drawn = lines(charts, MODELS)
        assert {name: drawn[name] for name in SKILLS} == {name: home.scores[name] for name in SKILLS}
        expect(charts.get_by_text("lambada: accuracy % against k")).to_be_in_viewport()
        colours = charts.evaluate(
            f"{PLOTTED}.filter(line => line.x?.length > 1).map(line => line.marker.color.slice(0, 7))"
        )
        assert len(set(colours)) == MODELS
        shoot(charts, "against k")


def test_over_training(page, home, links):
    page.goto(links["leaderboard"])
    with follow(page, "over training") as charts:
        drawn = {name.partition(" (")[0]: points for name, points in lines(charts, 2).items()}
        assert drawn["run"] == {step: home.scores[f"run/checkpoint-{step}"][0] for step in (100, 200, 300)}
        shoot(charts, "over training")


def test_side_by_side(page, links):
    page.goto(links["leaderboard"])
    with follow(page, rf"lambada k=0 \(10 of {MODELS} models\)") as outputs:
        expect(outputs.get_by_text("✓ right").first).to_be_visible()
        shoot(outputs, "side by side")
        for text in (r"Passage \d+ of the test ends in → gold: word\d+", r"✓ right: word\d+"):
            expect(outputs.get_by_text(re.compile(text)).first).to_be_in_viewport()
        expect(outputs.get_by_text(re.compile(r"✗ wrong: \w+ · gold: word\d+")).first).to_be_attached()


def test_a_regressed_checkpoint_says_why_and_leads_to_its_pages(page, links):
    page.goto(links["leaderboard"])
    page.set_viewport_size({"width": 1280, "height": 1400})
    page.get_by_role("link", name="run/checkpoint-300").click()
    expect(page.get_by_text(re.compile(r"NEW \(run/checkpoint-300\) is worse than"))).to_be_visible()
    expect(page.get_by_role("link", name="essay k=0")).to_be_visible()
    shoot(page, "regressed")
    with follow(page, "Open the comparison") as artifacts:
        frame = artifacts.frame_locator("iframe").last
        expect(frame.locator("td.regressed").first).to_be_in_viewport(ratio=1)
        shoot(artifacts, "comparison in mlflow")
        artifacts.get_by_text("report.html").click()
        frame.get_by_label("Filter").fill("lambada perplexity")
        expect(frame.locator("tbody tr:visible")).to_have_count(len(KS))


def test_a_separate_server_gets_the_same_links(page, links, user):
    server = links["leaderboard"].partition("/#")[0]
    user.environment |= {"MLFLOW_TRACKING_URI": server, "MLFLOW_EXPERIMENT_NAME": "theirs"}
    models = [word for at in (2, 8) for word in ("--model", checkpoint(user.folder / f"m{at}", skill=at / 10))]
    submit = ("submit", *models, "--task", "lambada", "--k", "0,1", "--limit", 32)
    (link,) = re.findall(r"http\S+", user.run(*submit)[0])
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator(f'.ag-row [col-id="{SCORE}"]')).to_have_count(2)
    with follow(page, "against k") as charts:
        assert set(lines(charts, 2)) == {"m2", "m8"}
    with follow(page, "lambada k=0") as outputs:
        expect(outputs.get_by_text(re.compile("✗ wrong")).first).to_be_in_viewport()


def test_a_deleted_job_leaves_the_leaderboard_while_it_is_served(home, links):
    mlflow, key = Mlflow(home.user), "essay k0 accuracy pct"
    (job,) = (run for run in mlflow.runs() if run.info.run_name == "other essay k=0")
    mlflow.client.delete_run(job.info.run_id)

    def shown():
        return [key in run.data.metrics for run in mlflow.runs("model") if run.data.params.get("model") == "other"]

    until(lambda: shown() == [False], 60)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["report", "crowd", "comparison"])
def test_a_page_gives_its_answer_at_any_width(page, home, name, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(home.pages[name])
    answer = {
        "report": "run/checkpoint-200 leads",
        "crowd": "run/checkpoint-200 leads",
        "comparison": "worse than BASE .run/",
    }
    expect(page.locator(".answer")).to_have_text(re.compile(answer[name]))
    scores = page.locator("td.regressed" if name == "comparison" else "tbody td:nth-of-type(2)")
    for seen in (page.locator(".answer"), scores.nth(0), scores.nth(1)):
        expect(seen).to_be_in_viewport(ratio=0.95)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate(OUT_OF_VIEW) == []
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5
    shoot(page, f"{name} {width}", full_page=name == "report")


@pytest.mark.parametrize("width", WIDTHS[:2])
def test_one_models_scores_are_in_view(page, home, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(home.pages["one"])
    expect(page.get_by_text(f"{home.scores['other'][0]:.1f} [").first).to_be_in_viewport(ratio=0.95)


def test_a_printed_report_loses_no_column(page, home):
    page.set_content(home.pages["report"])
    printed = page.pdf(format="A4")
    text = subprocess.run(
        [program("pdftotext"), "-", "-"], input=printed, capture_output=True, check=True
    ).stdout.decode()
    for small in set(page.locator("td small:visible").all_inner_texts()):
        assert small in text
    if folder := os.environ.get("SCREENSHOTS"):
        Path(folder, "report.pdf").write_bytes(printed)


def test_the_filter_takes_k_and_several_models_and_holds_after_back(page, home):
    (file := home.user.folder / "report.html").write_text(home.pages["report"])
    page.goto(file.as_uri())
    page.get_by_label("Filter").fill("lambada k=4 other run/checkpoint-200")
    table = page.locator("section", has=page.get_by_role("heading", name="lambada: ranked"))

    def expect_filtered():
        expect(table.locator("tbody th:visible")).to_have_text(["run/checkpoint-200", "other"])
        expect(table.locator("thead th:visible")).to_have_text(
            ["model", re.compile("accuracy.*\\s+k = 4"), re.compile("k = 4")]
        )
        expect(page.get_by_role("status")).to_have_text(re.compile(f"^{page.locator('tbody tr:visible').count()} of "))

    expect_filtered()
    page.goto("about:blank")
    page.go_back()
    expect_filtered()


def test_filters_and_hostile_text(page, user):
    with inprocess.as_user(user):
        inprocess.evaluate(checkpoint(user.folder / "a", skill=0.6), task="lambada", k=[0, 2], limit=64)
        inprocess.evaluate(
            checkpoint(user.folder / "b", skill=0.4, says=SCRIPT), task="lambada", k=[0, 2], limit=64, name=SCRIPT
        )
        comparison = evalq.compare("a", SCRIPT)
        report, flips = report_page(evalq.report()), comparison_html(comparison)
    page.set_content(report)
    page.get_by_label("Filter").fill("<SCRIPT> lambada")
    expect(page.locator("tbody th:visible")).to_have_text([SCRIPT])
    page.get_by_label("Filter").fill("perplexity")
    expect(page.locator("figure:visible")).to_have_count(1)
    expect(page.get_by_text("Nothing matches")).to_be_hidden()
    page.get_by_label("Filter").fill("no such word")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    assert page.title() != "run"

    page.set_content(flips)
    rows = page.locator(".flips tbody tr:visible")
    page.get_by_label("Filter").fill("k = 2")
    expect(page.get_by_role("status")).to_have_text(re.compile(f"^{comparison.cells[1].lost} of "))
    page.get_by_label("Benchmark").select_option(index=2)
    expect(rows).to_have_count(round(-64 * comparison.cells[1].delta))
    expect(rows.first.locator("td").last).to_have_text(SCRIPT)
    page.get_by_label("Change").select_option("gained")
    expect(rows).to_have_count(0)
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    assert page.title() != "run"
