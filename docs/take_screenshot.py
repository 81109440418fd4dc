"""Retakes images/live-page.png from `driftrec demo`, which gets any arguments. Needs Chromium."""

import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

_SECONDS_AFTER_DRIFT = 14
_RATINGS = 4


def rate_after_a_drift(page: Page) -> None:
    expect(page.locator("#drifts")).to_have_text(re.compile("[1-9]"), timeout=300_000)
    page.wait_for_timeout(1000 * _SECONDS_AFTER_DRIFT)
    for count in range(1, _RATINGS + 1):
        page.locator("#list li").first.get_by_role("button").last.click()
        expect(page.locator("#recent li")).to_have_count(count)
        page.wait_for_timeout(1200)
    page.mouse.move(0, 0)
    expect(page.locator("#note")).to_be_empty()


demo_command = [sys.executable, "-m", "driftrec", "demo", "--port", "0", *sys.argv[1:]]
with subprocess.Popen(demo_command, stderr=subprocess.PIPE, text=True) as demo:
    try:
        url = next(filter(None, (re.search(r"http://\S+", line) for line in demo.stderr)))[0]
        threading.Thread(target=demo.stderr.read, daemon=True).start()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(
                viewport={"width": 1400, "height": 850},
                device_scale_factor=1.5,
                reduced_motion="reduce",
            )
            page.set_default_timeout(120_000)
            page.goto(url)
            rate_after_a_drift(page)
            page.screenshot(path=Path(__file__).parent / "images" / "live-page.png", full_page=True)
    finally:
        demo.terminate()
