"""How a job's page scales, and what an open one costs a search: `python -m benchmarks.dashboard`.

The browser runs on the fleet's machine, so its work counts against the search too.
"""

import os
import statistics
import time
from contextlib import suppress

import click
import psutil
from playwright.sync_api import Browser

import nasq
from benchmarks.overhead.rig import redis_alone
from tests.harness import TRIALS, Fleet, until
from tests.support.browser import chromium, drawn, tab
from tests.support.web import start_dashboard

LOADS = 5
WINDOWS = 4
WINDOW_SECONDS = 25
SCREEN = {"width": 1920, "height": 1080}
OP = {"type": "branch", "options": {"conv": {"filters": [8, 16, 32], "kernel": [3, 5]}, "pool": {}}}


def submit(fleet: Fleet, trials: int) -> nasq.Job:
    """Its trials take no time, and report two curves and a size."""
    block = {"function": "shown:network", "args": {"epochs": 6}}
    space = {
        "lr": {"type": "float", "low": 1e-4, "high": 1e-1, "log": True},
        "blocks": {"type": "repeat", "max": 4, "of": {"op": OP}},
    }
    return fleet.client.submit(
        {
            "code": TRIALS,
            "metric": {"name": "accuracy"},
            "algorithm": "random",
            "space": space,
            "search": {"max_trial_count": trials, "max_parallel_trial_count": 4, "job": block},
            "train": {"frequency": 100, "max_parallel_trial_count": 3, "job": block},
        }
    )


def load_seconds(fleet: Fleet, browser: Browser, job: nasq.Job) -> float:
    """Until every chart is painted, with nothing cached in the dashboard or the browser."""
    dashboard = start_dashboard(fleet)
    with tab(browser, dashboard.url, viewport=SCREEN) as page:
        began = time.monotonic()
        page.goto(f"{dashboard.url}/jobs/{job.id}")
        page.evaluate("new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))")
        seconds = time.monotonic() - began
        assert drawn(page, "timeline", "search")
    dashboard.terminate()
    dashboard.wait()
    return seconds


def cpu_seconds(processes: list[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def cost_of_watching(fleet: Fleet, browser: Browser) -> None:
    """One search, with its page open in every other window of time."""
    dashboard, job = start_dashboard(fleet), submit(fleet, 10**6)
    until(lambda: job.summary().completions > 500, pause=0.5)

    def rate() -> float:
        before = job.summary().completions
        time.sleep(WINDOW_SECONDS)
        return (job.summary().completions - before) / WINDOW_SECONDS

    closed, ratios, shares = [rate()], [], []
    for _ in range(WINDOWS):
        with tab(browser, dashboard.url, viewport=SCREEN) as page:
            page.goto(f"{dashboard.url}/jobs/{job.id}")
            time.sleep(3)  # loading is measured apart
            own = psutil.Process().children(recursive=True)
            watchers = [p for p in psutil.process_iter(["name"]) if p in own and "chrom" in p.info["name"]]
            watchers.append(psutil.Process(dashboard.pid))
            shown, spent = page.inner_text("#summary"), cpu_seconds(watchers)
            watched = rate()
            shares.append((cpu_seconds(watchers) - spent) / WINDOW_SECONDS / (os.cpu_count() or 1))
            assert page.inner_text("#summary") != shown
        closed.append(rate())
        ratios.append(watched / statistics.mean(closed[-2:]))
    job.cancel()
    show("Trials a second with the page closed", closed)
    show("The rate with it open, over that before and after", ratios)
    show("The share of the machine's CPU that the dashboard and the browser take", shares)


def show(name: str, values: list[float]) -> None:
    print(
        f"| {name} | {statistics.median(values):.3g} | {', '.join(f'{v:.3g}' for v in values)} |", flush=True
    )


def loading(fleet: Fleet, browser: Browser) -> None:
    jobs = [submit(fleet, trials) for trials in (1000, 10_000)]
    assert [job.wait(1800).state for job in jobs] == ["succeeded"] * 2
    loads = [[load_seconds(fleet, browser, job) for job in jobs] for _ in range(LOADS)]
    show("Seconds to load 1,000 trials", [small for small, _ in loads])
    show("Seconds to load 10,000", [large for _, large in loads])
    show("Their ratio", [large / small for small, large in loads])


PARTS = {"loading": loading, "watching": cost_of_watching}


@click.command()
@click.option("--part", "parts", type=click.Choice(list(PARTS)), multiple=True, default=list(PARTS))
def main(parts: tuple[str, ...]) -> None:
    print("| | Median | Each |\n|---|---|---|")
    for part in parts:
        with redis_alone() as fleet, chromium() as browser:
            fleet.coordinator()
            fleet.worker("only", slots=2)
            PARTS[part](fleet, browser)


if __name__ == "__main__":
    main()
