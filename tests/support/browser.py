"""A real browser for tests. Import both fixtures into a test module or a conftest, and ask for `page`."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
WAIT_MILLISECONDS = 60_000


@pytest.fixture(scope="module")
def browser():
    """One for each module: Playwright holds the thread's event loop, so keep async tests elsewhere."""
    program = next(filter(None, map(shutil.which, NAMES)), None)
    if not program:
        give_up = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        give_up("Neither Chromium nor Chrome is on PATH.")
    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield running
        running.close()


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(WAIT_MILLISECONDS)
        yield context.new_page()
