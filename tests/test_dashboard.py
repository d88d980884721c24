"""The dashboard's pages and the report, in real Chromium."""

import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, drawn, tab
from tests.harness import job_spec, running, until
from tests.web import start_dashboard

pytestmark = pytest.mark.system

MARKUP = '</script><!--<img src=x onerror=alert(1)><a href="x">%{y} $x$ &amp;</a>'
ROWS = [(0.5, 10), (0.4, 20), (0.7, 30), None, (0.6, 5), (0.9, 90), (0.8, 95), (0.7, 40)]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def dashboard(_standing):
    return start_dashboard(_standing)


@pytest.fixture
def page(browser, dashboard):
    with tab(
        browser, dashboard.url, base_url=dashboard.url, viewport={"width": 1300, "height": 2600}
    ) as page:
        yield page


def table_spec(rows=ROWS, name="table", train=(4, 1), **args):
    block = {"function": "shown:table", "args": {"rows": rows, **args}}
    return job_spec(len(rows), 1, job=block, train=train and (*train, block), name=name)


def column(page, number):
    return page.locator(f"#leaderboard td:nth-child({number})")


def test_each_page_follows_a_running_search(ready, page):
    page.goto("/")
    expect(page.locator("#workers")).to_contain_text("one")
    job = ready.client.submit(table_spec(name="followed", **ready.held(0, 5)))
    running(job, 1)
    job.enqueue({"x": 1})
    expect(page.locator("#waits")).to_contain_text("waits for its turn")
    expect(page.locator("#workers")).to_contain_text("1/2")
    expect(page.locator("#queues")).to_contain_text("nasq.custom.cpu")

    page.locator("#jobs").get_by_text("followed").click()
    expect(page.locator("#winner")).to_contain_text("No trial has succeeded")
    assert drawn(page, "curves", "running search") == [0.1]
    ready.open("search", 0)
    expect(page.locator("#winner")).to_contain_text("0.71 score")
    until(lambda: drawn(page, "stages", "", "x") == [0.7])
    assert drawn(page, "stages", "") == [0.71]
    until(lambda: drawn(page, "progress", "search trial") == [0.5, 0.4, 0.7, 0.6])
    assert drawn(page, "progress", "best search trial") == [0.5, 0.7, 0.7]
    expect(page.locator("#progress")).to_contain_text("round 1")

    page.locator("#leaderboard tr", has_text="x=5").get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text("running")
    expect(page.locator("#log pre")).to_have_text("bar 2\nloss\n")
    ready.open("search", 5)
    ready.open("train", 5)
    expect(page.locator("h1")).to_contain_text("succeeded")
    expect(page.locator("#log pre")).to_contain_text("through the gate")
    expect(page.locator("#metrics")).to_contain_text("size90")
    assert drawn(page, "curves", "score") == [0.1, 0.9]
    with page.expect_download() as download:
        page.get_by_text("deep/loss #1?.html").click()
    assert Path(download.value.path()).read_text() == "loss"


def test_the_report_sorts_and_finds_the_pareto_front_offline(ready, browser):
    job = ready.run(table_spec())
    ready.nasq("report", job.id, "-o", "report.html")
    url = (ready.folder / "report.html").as_uri()
    with tab(browser, url, offline=True, viewport={"width": 380, "height": 800}) as page:
        page.goto(url)
        expect(column(page, 4)).to_have_text(
            ["0.91", "0.71", "0.9", "0.8", "0.7", "0.7", "0.6", "0.5", "0.4", "0.1"]
        )
        page.get_by_label("Stage").select_option("search")
        for order in ("5 10 20 30 40 90 95 ", "95 90 40 30 20 10 5 "):
            page.get_by_role("button", name="size").click()
            expect(column(page, 6)).to_have_text(order.split(" "))
        page.get_by_label("State").select_option("failed")
        expect(column(page, 8)).to_contain_text(["RuntimeError: loss"])

        assert drawn(page, "tradeoff", "Pareto front", "x") == [5, 30, 90]
        assert drawn(page, "tradeoff", "Pareto front") == [0.6, 0.7, 0.9]
        page.get_by_label("Goal of x").select_option("maximize")
        assert drawn(page, "tradeoff", "Pareto front", "x") == [95, 90]
        assert [len(drawn(page, "timeline", name)) for name in ("search", "train", "failed")] == [7, 2, 1]
        assert page.locator("a").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_markup_shows_as_text(ready, page):
    rows = [(x / 20, x) for x in range(11)] + [None]
    fields = table_spec(rows, MARKUP, None, text=MARKUP).model_dump()
    name = MARKUP.replace("{y}", "")
    fields["metric"]["name"] = MARKUP
    job = ready.run(fields | {"space": {"x": list(range(12)), name: [MARKUP]}})
    places = {
        "/": ["#jobs"],
        f"/jobs/{job.id}": ["h1", "#winner", "#leaderboard", "#progress .ytitle", "#curves select"],
        f"/jobs/{job.id}/trials/1": ["nav", "#architecture", "#metrics", "#log", "#curves .ytitle"],
        f"/jobs/{job.id}/trials/12": ["#summary", "#attempts"],
    }
    for path, selectors in places.items():
        page.goto(path)
        for selector in selectors:
            expect(page.locator(selector)).to_contain_text(MARKUP[:36] if "title" in selector else MARKUP)
        assert page.locator("img, a[href=x], svg a").count() == 0
    page.goto(f"/jobs/{job.id}")
    page.evaluate("Plotly.Fx.hover($('#progress .plot'), [{curveNumber: 0, pointNumber: 0}])")
    expect(page.locator(".hovertext")).to_contain_text(name[:60])


def test_a_lower_value_wins_where_that_is_the_goal_and_decisions_are_ranked(ready, page):
    fields = table_spec([(1 - x / 8, x) for x in range(4)], train=None).model_dump()
    fields["search"]["max_trial_count"] = 16
    fields |= {
        "space": {"x": [0, 1, 2, 3], "idle": list("abcd")},
        "metric": {"name": "score", "goal": "minimize"},
    }
    page.goto(f"/jobs/{ready.run(fields).id}")
    assert drawn(page, "progress", "best search trial") == [1, 0.875, 0.75, 0.625, 0.625]
    assert drawn(page, "tradeoff", "Pareto front", "x") == [0, 1, 2, 3]
    expect(column(page, 4).first).to_have_text("0.625")
    expect(page.locator("#decisions td")).to_have_text(["x", " 100%", "3"])


def test_pages_show_lost_attempts_and_outlast_a_restart_of_the_dashboard(hasty, browser):
    dashboard = start_dashboard(hasty, env=(env := {"NASQ_DASHBOARD_AUTH": "me:pä:ss"}))
    hasty.coordinator()
    job = hasty.client.submit(table_spec(ROWS[:1], train=None, **hasty.held(0)))
    with tab(browser, dashboard.url, http_credentials={"username": "me", "password": "pä:ss"}) as page:
        page.goto(f"{dashboard.url}/jobs/{job.id}")
        expect(page.locator("#summary")).to_contain_text("no worker is running")
        first = hasty.worker("first")
        running(job, 1)
        first.send_signal(signal.SIGKILL)
        dashboard.terminate()
        assert dashboard.wait(30) == 0
        expect(page.get_by_role("alert")).to_contain_text("the dashboard does not answer")
        hasty.open("search", 0)
        hasty.worker("second")
        start_dashboard(hasty, port=dashboard.port, env=env)
        expect(page.locator("h1")).to_contain_text("succeeded")
        expect(page.get_by_role("alert")).to_be_hidden()
        page.problems[:] = [each for each in page.problems if "net::ERR_" not in each]
        page.locator("#timeline").scroll_into_view_if_needed()
        expect(page.locator("#timeline .ytick")).to_have_text(["first ", "second "])

        page.goto(f"{dashboard.url}/jobs/{job.id}/trials/1")
        expect(page.locator("#attempts tr").nth(1)).to_contain_text("interrupted worker first was lost")
        expect(page.locator("#log")).to_contain_text("through the gate")
        page.locator("#attempts").get_by_role("link", name="1").click()
        expect(page.locator("#log h2")).to_have_text("Log of attempt 1")
        expect(page.locator("#log")).not_to_contain_text("through the gate")
