"""A module's tests share a browser and a host. Each test gets tabs with storage of their own."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.page.chat import CHROMIUM_FLAGS, PATIENCE_MS, Tab, serving


# Not for the session: while Playwright is open its event loop runs, and async tests cannot.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("needs chromium on PATH (Debian package: chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("site")) as served:
        yield served


@pytest.fixture
def visit(browser):
    """Opens a tab. A script error or a breach of the content policy in any tab fails the test."""
    context = browser.new_context(viewport={"width": 1100, "height": 700}, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    problems = []

    def on_console(message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            problems.append(message.text)

    def visit(url, turn=None):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack or error.message))
        page.on("console", on_console)
        page.goto(f"{url}#/{turn['conversation']['id']}" if turn else url)
        return Tab(page)

    yield visit
    context.close()
    assert problems == []


@pytest.fixture
def tab(site, visit):
    return visit(site.url)
