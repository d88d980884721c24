"""The dashboard's pages and the report, in real Chromium."""

import signal
from pathlib import Path
from typing import get_args

import pytest
from playwright.sync_api import expect

from nasq.model.records import TrialState
from tests.coordinator.test_finalists import seeded_spec
from tests.harness import job_spec, running, until
from tests.support.browser import chromium, drawn, tab
from tests.support.decisions import Reading, modelled, suspend
from tests.support.web import start_dashboard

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
    expect(page.locator("#running")).to_contain_text("search trial")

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

        assert drawn(page, "tradeoff", "search front", "x") == [5, 30, 90]
        assert drawn(page, "tradeoff", "search front") == [0.6, 0.7, 0.9]
        page.get_by_label("Goal of x").select_option("maximize")
        assert drawn(page, "tradeoff", "search front", "x") == [95, 90]
        assert [len(drawn(page, "timeline", name)) for name in ("search", "train", "failed")] == [7, 2, 1]
        assert page.locator("a").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_show_and_the_pages_say_what_is_suspended_what_is_predicted_and_what_was_saved(fleet, browser):
    job = fleet.client.submit(modelled(9, 1))
    suspend(fleet, job, 1, next=[{"x": 50}])
    suspend(fleet, job, 2, next=[{"x": 51}])
    Reading(fleet, job).decide(stop=[1])
    saved, predicted = "early stopping has saved about 50s of training", "0.81 (0.78 to 0.84)"
    shown = " ".join(fleet.nasq("show", job.id).out().split())
    queued, suspended = shown.split("Trials that are queued")[1].split("Trials that are suspended")
    assert "search 1/9 (1 stopped), 1 suspended" in shown and saved in shown
    assert "x=51" in queued and "x=50" not in queued
    assert f"x=50 suspended for its curve up to step 2 predicted to end at {predicted}" in suspended
    url = start_dashboard(fleet).url
    with tab(browser, url) as page:
        page.goto(f"{url}/jobs/{job.id}")
        expect(page.locator("#summary")).to_contain_text(saved)
        expect(page.locator("#summary .state")).to_have_text(
            ["running", "1 queued", "1 stopped", "1 suspended"]
        )
        expect(page.locator("#suspended td")).to_have_text(["search trial 2", "2", "0.2", predicted, "50s"])
        expect(page.locator("#leaderboard tr", has_text="x=50").locator(".state")).to_have_text("suspended")
        page.locator("#timeline").scroll_into_view_if_needed()
        until(lambda: drawn(page, "timeline", "suspended", "customdata") == [1, 2])
        page.locator("#suspended a").click()
        expect(page.locator("h1")).to_contain_text("suspended")
        expect(page.locator("#summary")).to_contain_text(f"predicted to end at {predicted}, after 50s more")


def test_markup_shows_as_text(ready, page):
    rows = [(x / 20, x) for x in range(11)] + [None]
    fields = table_spec(rows, MARKUP, None, text=MARKUP).model_dump()
    name = MARKUP.replace("{y}", "")
    fields["metric"]["name"] = MARKUP
    job = ready.run(fields | {"space": {"x": list(range(12)), name: [MARKUP]}})
    places = {
        "/": ["#jobs"],
        f"/jobs/{job.id}": ["h1", "#winner", "#leaderboard", "#progress .ytitle", "#curves [name=metric]"],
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
    assert drawn(page, "tradeoff", "search front", "x") == [0, 1, 2, 3]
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
        page.locator("#attempts").get_by_title("Log of attempt 1").click()
        expect(page.locator("#log h2")).to_have_text("Log of attempt 1")
        expect(page.locator("#log")).not_to_contain_text("through the gate")


FRONT = [(0.5, 1_000), (0.7, 20_000), (0.6, 30_000), (0.8, 1_000_040), (0.9, 10_000_000)]
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}


def front_spec(**args):
    """Its round trains three of the four architectures on the front, and leaves out the smallest."""
    fields = table_spec(FRONT, "front", (5, 3), **args).model_dump()
    return fields | {"objectives": [{"name": "size", "goal": "minimize"}], "owner": "ann", "priority": 2}


@pytest.mark.parametrize("device", [{}, PHONE], ids=["wide", "phone"])
def test_a_limit_leads_to_the_files_of_the_best_trained_model_and_back(ready, browser, dashboard, device):
    job = ready.run(front_spec())
    best = job.best(max={"size": 25_000})
    with tab(browser, dashboard.url, base_url=dashboard.url, **device) as page:
        page.goto(f"/jobs/{job.id}")
        expect(page.locator("#summary")).to_contain_text("owner ann, priority 2")
        expect(page.locator("#winner")).to_contain_text("0.91 score, 10,000,000 size")
        expect(page.locator("#front a")).to_have_text([f"train trial {each.id}" for each in job.front()])
        for typed, said in {
            "2,5": '"2,5" is not a number',
            "999": "No train trial is within the limits. The lowest size is 20,000.",
            "25,000": f"nasq download {job.id} winner --trial {best.id}",
        }.items():
            page.get_by_label("Limit 1", exact=True).fill(typed)
            expect(page.locator("#winner")).to_contain_text(said)
        assert drawn(page, "tradeoff", "chosen") == [best.value]
        assert page.evaluate("$('#tradeoff .plot').layout.xaxis.type") == "log"
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_text("Show its files").click()
        with page.expect_download() as download:
            page.get_by_text("deep/loss #1?.html").click()
        assert Path(download.value.path()).read_text() == "loss"
        page.go_back()
        expect(page.get_by_label("Limit 1", exact=True)).to_have_value("25,000")
        expect(page.locator("#front .chosen")).to_contain_text(f"train trial {best.id}")


def test_a_limit_offers_only_a_download_that_works(ready, page):
    spec = table_spec([(0.5, 1_000), (0.7, 9_000), (0.6, 5_000), (0.9, 50_000)], "sizes", None)
    spec.search.keep_files = 2
    job = ready.run(spec)
    page.goto(f"/jobs/{job.id}")
    page.get_by_label("Limit 1", exact=True).fill("9,000")
    expect(page.locator("#winner")).to_contain_text(f"nasq download {job.id} winner --trial 2")
    page.get_by_label("Limit 1", exact=True).fill("5,000")
    expect(page.locator("#winner")).to_contain_text("Its files were not kept")
    expect(page.locator("#winner")).not_to_contain_text("nasq download")


def test_a_page_lists_the_finalists_and_chooses_by_their_means(ready, page):
    job = ready.run(seeded_spec([0.8, 0.801, 0.802], default=0.5, seeds=3, top=3, noise=0.02))
    winner = job.finalists()[0]
    page.goto(f"/jobs/{job.id}")
    expect(page.locator("#summary")).to_contain_text("beats your baseline by")
    expect(page.locator("#finalists td:first-child")).to_have_text(
        [f"search trial {each.search_trial}{', baseline' * each.baseline}" for each in job.finalists()]
    )
    expect(page.locator("#winner")).to_contain_text("one of 3 seeds. Expect their mean, 0.")
    expect(page.locator("#winner")).to_contain_text(f"--trial {job.best().id}")
    expect(page.locator("#leaderboard")).to_contain_text(f"train of {winner.search_trial}, repeat 2")


def test_a_search_trial_leads_to_its_model_or_says_how_to_train_it(ready, page):
    job = ready.run(front_spec())
    trained = {each.search_trial: each.id for each in job.trials("train")}
    [left] = {1, 2, 4, 5} - set(trained)
    page.goto(f"/jobs/{job.id}")
    assert drawn(page, "tradeoff", "search front", "customdata") == [
        trained.get(id, id) for id in (1, 2, 4, 5)
    ]
    assert "size: 1,000,040" in drawn(page, "tradeoff", "search front", "hovertext")[2]
    page.get_by_label("Limit 1", exact=True).fill(str(FRONT[left - 1][1]))
    expect(page.locator("#winner")).to_contain_text(f"nasq promote {job.id} {left}")
    page.goto(f"/jobs/{job.id}/trials/{left}")
    expect(page.locator("#summary")).to_contain_text(f"nasq promote {job.id} {left}")
    added = job.promote(left)
    page.locator("#summary").get_by_role("link", name=f"train trial {added.id}").click()
    expect(page.locator("#files")).to_contain_text("deep/loss")


def test_updates_keep_the_selection_and_the_focus_and_back_keeps_the_view(ready, page):
    job = ready.client.submit(table_spec([None, *ROWS[:3]], train=None, **ready.held(1, 2)))
    running(job, 2)
    for path, part, x, after in (
        ("/", "#jobs", 1, "search 2/4"),
        (f"/jobs/{job.id}", "#summary", 2, "search 4/4"),
    ):
        page.goto(path)
        if path != "/":
            job.enqueue({"x": 3})
            expect(page.locator("#leaderboard")).to_contain_text("waits for its turn")
            page.get_by_role("button", name="Seconds").focus()
        page.get_by_text(job.id, exact=True).evaluate("(id) => getSelection().selectAllChildren(id)")
        ready.open("search", x)
        expect(page.locator(part)).to_contain_text(after)
        assert page.evaluate("String(getSelection())") == job.id
    expect(page.locator("#leaderboard .running, #leaderboard .queued")).to_have_count(0)
    page.keyboard.press("Enter")
    page.get_by_label("State").select_option("failed")
    column(page, 1).get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text("failed")
    page.go_back()
    expect(page.get_by_label("State")).to_have_value("failed")
    expect(column(page, 3)).to_have_text(["failed"])
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Seconds")


def test_pages_say_that_redis_is_down_and_recover_by_themselves(fleet, browser):
    url, job = start_dashboard(fleet).url, fleet.client.submit(table_spec())
    with tab(browser, url, **PHONE) as opened, tab(browser, url) as late:
        opened.goto(f"{url}/jobs/{job.id}")
        opened.locator("#timeline").scroll_into_view_if_needed()
        fleet.server.kill()
        fleet.server.wait()
        late.goto(f"{url}/jobs/{job.id}")
        expect(late.locator("#problem")).to_contain_text("cannot reach Redis")
        expect(opened.get_by_role("alert")).to_be_in_viewport()
        fleet.start_redis()
        expect(late.locator("h1")).to_contain_text("table running")
        expect(opened.get_by_role("alert")).to_be_hidden()
        for page in (opened, late):
            page.problems[:] = [each for each in page.problems if "status of 503" not in each]


def test_on_a_phone_a_swipe_over_a_chart_scrolls_and_a_failure_can_be_read(ready, browser, dashboard):
    job = ready.run(table_spec(ROWS[:4], train=None, text="\x1b[31mred\x1b[0m"))
    with tab(browser, dashboard.url, **PHONE) as page:
        page.goto(f"{dashboard.url}/jobs/{job.id}")
        page.locator("#progress .plot").evaluate("(chart) => chart.scrollIntoView({block: 'center'})")
        before, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
        for kind, y in (("Start", 400), ("Move", 350), ("Move", 300), ("Move", 250), ("End", None)):
            points = [{"x": 200, "y": y}] if y else []
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        until(lambda: page.evaluate("scrollY") > before + 50)
        reason = page.locator("#leaderboard .reason", has_text="RuntimeError")
        expect(reason).to_contain_text("RuntimeError: red")
        assert reason.evaluate("(text) => text.getBoundingClientRect().right") <= 375
        link = column(page, 1).get_by_role("link").first.bounding_box()
        assert min(link["width"], link["height"]) >= 24


def test_every_metric_has_a_column_and_a_diverged_loss_flattens_no_chart(ready, page):
    job = ready.run(job_spec(6, 2, job={"function": "shown:many_metrics"}))
    page.goto(f"/jobs/{job.id}")
    expect(page.locator("#leaderboard th")).to_contain_text(["loss", "val_accuracy", *"abcde"])
    page.locator("#curves").get_by_label("Metric").select_option("loss")
    assert page.evaluate("$('#curves .plot').layout.yaxis.range[1]") < 3
    expect(page.locator("#curves .note")).to_contain_text("far worse than the rest")
    page.get_by_label("Metric of x").select_option("val_accuracy")
    expect(page.get_by_label("Goal of x")).to_have_value("maximize")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_badges_have_enough_contrast(page, scheme):
    def luminance(colour):
        linear = [
            c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in (c / 255 for c in colour)
        ]
        return 0.05 + sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=False))

    page.emulate_media(color_scheme=scheme)
    page.goto("/")
    painted = """(state) => {
        const badge = $("#workers").appendChild(element("span", {class: `state ${state}`}));
        const [style, canvas] = [getComputedStyle(badge), element("canvas").getContext("2d")];
        const below = getComputedStyle($("#workers")).backgroundColor;
        return [below, style.backgroundColor, style.color].map((colour) => {
            canvas.fillStyle = colour;
            canvas.fillRect(0, 0, 1, 1);
            return [...canvas.getImageData(0, 0, 1, 1).data];
        });
    }"""
    for state in (*get_args(TrialState), "paused", "interrupted", "draining"):
        darker, lighter = sorted(map(luminance, page.evaluate(painted, state)[1:]))
        assert lighter / darker >= 4.5, state
