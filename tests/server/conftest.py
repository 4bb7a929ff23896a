import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.samples import SAMPLES
from tests.server import servers


@pytest.fixture(scope="session")
def every_task(exports, tmp_path_factory):
    """The real command with each task's export, under the task's name."""
    versions = {task: exports(task)[1] for task in SAMPLES}
    with servers.command(*servers.linked(tmp_path_factory.mktemp("tasks"), **versions)) as server:
        yield server.url


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """At a phone's width. It must raise no error, and ask only this machine."""
    page = browser.new_page(viewport={"width": 360, "height": 720}, ignore_https_errors=True)
    faults, is_here = [], re.compile(r"https?://(127\.0\.0\.1|models\.localhost):").match
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: is_here(request.url) or faults.append(request.url))
    expect.set_options(timeout=1000 * servers.PATIENCE)
    yield page
    assert not faults and not page.locator("main img, main b").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()
