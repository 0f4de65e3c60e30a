"""The fixtures of the browser tests."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


# Not for the session: Playwright keeps an event loop running in the main thread.
@pytest.fixture(scope="module")
def browser():
    executables = [path for path in map(shutil.which, BROWSERS) if path]
    if not executables:
        pytest.skip("needs Chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executables[0])


@pytest.fixture
def page(browser):
    """A page that records its script errors and blocked content, and the URLs that it requests."""
    with browser.new_page() as page:
        page.errors = []
        page.requested_urls = []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda message: page.errors.append(message.text))
        page.on("request", lambda request: page.requested_urls.append(request.url))
        yield page
