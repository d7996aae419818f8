"""MLflow's saved views and the HTML pages, in Chromium. With SCREENSHOTS set to a folder, each is saved there."""

import json
import os
import re
import time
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
from tests.fixtures import new_user
from tests.needs import program
from tests.nightly.nights import working
from tests.results.reports.test_reports import table_suite
from tests.support.costless import checkpoint
from tests.support.servers import free_port, until

pytestmark = pytest.mark.slow

SKILLS = {"run/checkpoint-100": 0.5, "run/checkpoint-200": 0.7, "run/checkpoint-300": 0.2, "other": 0.6}
RANKED = sorted(SKILLS, key=SKILLS.get, reverse=True)
KS, CROWD, WIDTHS = (0, 1, 4), 30, (390, 700, 1280)
SCRIPT = "<script>document.title='run'</script>"
SCORE = "metrics.`lambada k0 accuracy pct`"
PLOTTED = "document.querySelector('.js-plotly-plot')?.data"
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
    expect.set_options(timeout=45_000)
    context = browser.new_context()
    context.set_default_timeout(45_000)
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
    """A watched run and another model on LAMBADA and a table suite, and 30 models at another limit."""
    with new_user(tmp_path_factory.mktemp("pages"), empty_mlflow) as user:
        with inprocess.as_user(user), working():
            crowd = [checkpoint(user.folder / f"model-{at:02}", skill=(at + 1) / 32) for at in range(CROWD)]
            inprocess.evaluate(crowd, task="lambada", k=KS[:2], limit=32)
            models = [checkpoint(user.folder / name, skill=s, says="ab"[s > 0.55]) for name, s in SKILLS.items()]
            for path in user.folder.glob("run/**/*"):
                os.utime(path, (time.time() - 60,) * 2)
            tasks = ("lambada", table_suite(user))
            with inprocess.ledger() as ledger:
                submitter = Submitter(Settings.load(), Selection((), tasks, KS, Conditions(limit=128)), Handling())
                policy = Policy(Thresholds(), None, False, None, 600, None)
                list(Watch(user.folder / "run", submitter, ledger, policy, print).run(None))
            jobs = inprocess.evaluate(models, task=tasks, k=KS, limit=128).jobs
            scores = {name: {} for name in SKILLS}
            for job in (job for job in jobs if job.benchmark == "lambada"):
                scores[job.model][job.k] = job.metrics["accuracy"]
            pages = {
                "report": report_page(evalq.report(limit=128)),
                "one": report_page(evalq.report("other")),
                "crowd": report_page(evalq.report(limit=32)),
                "comparison": comparison_html(evalq.compare("run/checkpoint-200", "run/checkpoint-300")),
            }
        yield SimpleNamespace(user=user, scores=scores, pages=pages)


@pytest.fixture(scope="module")
def links(browser, home):
    """Those that `evalq ui` prints, by limit and title."""
    user = home.user
    ui = user.start("ui", "--port", free_port())
    until(lambda: "Ctrl-C" in user.output(ui)[1] or ui.poll() is not None, 380)
    blocks = re.findall(r"limit (\d+)\):\n((?:  .*\n)+)", user.output(ui)[0])
    yield {int(limit): dict(re.findall(r"  (\S.*?) +(http\S+)", block)) for limit, block in blocks}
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
    expect(page.locator(f'.ag-row [col-id="{SCORE}"]')).to_have_count(len(RANKED))
    expected = [round(100 * home.scores[name][0], 1) for name in RANKED]
    assert [float(text) for text in column(page, SCORE)] == expected
    assert column(page, "tags.`evalq.verdict`") == ["inconclusive", "-", "passed", "regressed"]
    for seen in (page.get_by_text("regressed"), page.locator(f'.ag-header-cell[col-id="{SCORE}"]')):
        expect(seen).to_be_in_viewport(ratio=1)


def test_the_leaderboard_is_one_click_away_after_a_reload_or_back(page, home, links):
    page.goto(links[128]["leaderboard"])
    expect_leaderboard(page, home)

    page.reload()
    expect(page.get_by_text("4 matching runs")).to_be_visible()
    with page.expect_popup() as opened:  # by the link in the experiment's description
        page.get_by_role("link", name="leaderboard").first.click()
    with opened.value as another_tab:
        expect_leaderboard(another_tab, home)

    page.get_by_role("link", name="other", exact=True).click()
    expect(page.get_by_text("Artifacts")).to_be_visible()
    page.go_back()
    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_role("menu").get_by_text(re.compile("^leaderboard.*limit 128")).click()
    expect_leaderboard(page, home)

    page.get_by_role("button", name="Override saved view").click()
    expect(page).not_to_have_url(re.compile("viewStateShareKey"))
    page.reload()
    expect_leaderboard(page, home)


def test_against_k(page, home, links):
    page.goto(links[128]["against k"])
    assert lines(page, len(SKILLS)) == home.scores
    assert len({tuple(curve.values()) for curve in home.scores.values()}) == len(SKILLS)
    expect(page.get_by_text("lambada: accuracy against k")).to_be_in_viewport()
    for name in SKILLS:
        expect(page.get_by_text(f"{name} (lambada/accuracy)")).to_be_in_viewport(ratio=0.9)


def test_thirty_models_have_a_colour_each(page, links):
    page.goto(links[32]["against k"])
    lines(page, CROWD)
    colours = page.evaluate(f"{PLOTTED}.filter(line => line.x?.length > 1).map(line => line.marker.color.slice(0, 7))")
    assert len(set(colours)) == CROWD
    expect(page.get_by_role("link", name="model-29")).to_be_in_viewport()


def test_over_training(page, home, links):
    page.goto(links[128]["over training"])
    assert lines(page, 1) == {"run": {step: home.scores[f"run/checkpoint-{step}"][0] for step in (100, 200, 300)}}


def test_side_by_side(page, links):
    page.goto(links[128]["side by side"])
    for text in (r"gold: word\d+", r"✓ right: word\d+", "✗ wrong: [ab]"):
        expect(page.get_by_text(re.compile(text)).first).to_be_in_viewport()


def test_runs(page, links):
    page.goto(links[128]["runs"])
    expect(page.locator('[col-id="metrics.`accuracy`"]').nth(1)).to_have_text(re.compile(r"\d"))
    page.get_by_role("link", name="other lambada k=4").click()
    expect(page.get_by_text(re.compile(r"^\d{4}-\d\d-\d\d [\d:]{8} UTC$"))).to_be_visible()


def test_the_pages_work_inside_mlflow(page, links):
    page.goto(links[128]["leaderboard"])
    run = page.get_by_role("link", name="run/checkpoint-300").evaluate("link => link.href")
    page.goto(run + "/artifacts/report.html")
    frame = page.frame_locator("iframe").last
    frame.get_by_label("Filter").fill("perplexity")
    expect(frame.locator("tbody tr:visible")).to_have_count(len(KS))
    page.get_by_text("comparison.html").click()
    expect(frame.locator("td.regressed").first).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["report", "crowd", "comparison"])
def test_a_page_gives_its_answer_at_any_width(page, home, name, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(home.pages[name])
    answer = {"report": "run/checkpoint-200 leads", "crowd": "model-29 .*lead", "comparison": "worse than BASE .run/"}
    expect(page.locator(".answer")).to_have_text(re.compile(answer[name]))
    scores = page.locator("td.regressed" if name == "comparison" else "tbody td:nth-of-type(2)")
    for seen in (page.locator(".answer"), scores.nth(0), scores.nth(1), scores.nth(2)):
        expect(seen).to_be_in_viewport(ratio=0.95)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    overflowing = "[...document.querySelectorAll('th, td')].filter(e => e.scrollWidth > e.clientWidth + 1).length"
    assert page.evaluate(overflowing) == 0
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


@pytest.mark.parametrize("width", WIDTHS[:2])
def test_one_models_scores_are_in_view(page, home, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(home.pages["one"])
    expect(page.get_by_text(f"{100 * home.scores['other'][0]:.1f} [").first).to_be_in_viewport(ratio=0.95)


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
    page.get_by_label("Benchmark").select_option(index=2)
    expect(rows).to_have_count(round(-64 * comparison.cells[1].delta))
    expect(rows.first.locator("td").last).to_have_text(SCRIPT)
    page.get_by_label("Change").select_option("gained")
    expect(rows).to_have_count(0)
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    assert page.title() != "run"
