import os
import shutil
from functools import cache

import pytest

from gapscope.render.html import render_report
from tests.render.samples import sample

_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # the fastest first
_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")
# Even headless, Chromium draws its address bar as a page. This list replaces Playwright's own.
_UNUSED = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,RenderDocument,PaintHolding,OptimizationHints,Translate"


@pytest.fixture(scope="session")
def report():
    """The HTML of a sample, rendered once."""
    return cache(lambda name: render_report(sample(name)))


# Playwright keeps an event loop running, so it must not outlive these tests.
@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=program, args=[*_QUIET, f"--disable-features={_UNUSED}"]
        )
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def tabs(browser, tmp_path_factory):
    """A tab for each set of options, used again by every test, since a new one starts a process."""
    own = tmp_path_factory.getbasetemp().as_uri()

    @cache
    def tab(**options):
        page, troubles = browser.new_context(offline=True, **options).new_page(), []
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(str(error)))
        page.on("request", lambda request: request.url.startswith(own) or troubles.append(request.url))
        return page, troubles

    return tab


@pytest.fixture
def visit(tabs, tmp_path):
    """Opens HTML from a file, in place of the page before. The test fails on any console message, script
    error or request for more."""
    seen = []

    def open_page(html, width=1200, height=900, **options):
        path = tmp_path / f"page-{len(seen)}.html"
        path.write_text(html, encoding="utf-8")
        page, troubles = tabs(**options)
        seen.append(troubles)
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme="light", media="null")
        page.goto(path.as_uri())
        return page

    yield open_page
    found = [troubles.pop() for troubles in seen for _ in list(troubles)]
    assert found == []
