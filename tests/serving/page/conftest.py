"""One Chromium for all the tests of the live page."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def visit(browser):
    """Opens a server's page. It must raise no error, and ask no other server for anything."""

    @contextmanager
    def visit(client):
        url = str(client.base_url)
        faults = []
        with browser.new_page(reduced_motion="reduce") as page:
            page.set_default_timeout(60_000)
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
            page.on("console", lambda line: "Security" in line.text and faults.append(line.text))
            page.goto(url)
            yield page
            page.unroute_all(behavior="ignoreErrors")
        assert not faults

    return visit
