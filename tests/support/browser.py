"""Real Chromium, with a note of all that a page should not do."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        names = ("chromium", "chromium-browser", "google-chrome", playwright.chromium.executable_path)
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            pytest.skip("Chromium is missing; install it, as with: .venv/bin/playwright install chromium")
        with playwright.chromium.launch(executable_path=Path(program), args=["--disable-gpu"]) as browser:
            yield browser


@contextmanager
def tab(browser, origin, **options):
    """At the end, the page must have logged no error, and asked for nothing outside `origin`."""
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.problems = []
        page.on("console", lambda said: said.type == "error" and page.problems.append(said.text))
        page.on("pageerror", lambda error: page.problems.append(error.stack))
        page.on("request", lambda asked: asked.url.startswith(origin) or page.problems.append(asked.url))
        yield page
        assert not page.problems


def drawn(page, section, name, field="y"):
    """A field of a chart's trace, as Plotly holds it."""
    script = """([section, name, field]) =>
        document.querySelector(`#${section} .plot`).data?.find((trace) => trace.name === name)?.[field]"""
    return page.evaluate(script, [section, name, field])
