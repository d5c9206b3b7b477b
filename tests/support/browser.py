"""A real Chromium for tests, and pages that fail the test if they raise or reach for the network."""

import contextlib
import os
import shutil

import pytest

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAPTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 800}


@contextlib.contextmanager
def chromium():
    """The browser named by `CHROMIUM` or found on PATH. Without one the test is skipped, unless `CI` is set."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def offline_page(browser, viewport=LAPTOP, **options):
    """A page for files on disk."""
    return checked_page(browser, ("file:",), viewport=viewport, offline=True, **options)


@contextlib.contextmanager
def checked_page(browser, allowed, **options):
    """On leaving, asserts that it had no error, no alert and no request for an address that begins otherwise."""
    problems, allowed = [], (*allowed, "data:", "blob:")
    context = browser.new_context(**options)
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("dialog", lambda dialog: (problems.append(f"alert: {dialog.message}"), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(allowed) or problems.append(request.url))
    try:
        yield page
    finally:
        context.close()
        print(*problems, sep="\n")  # They are often why a test has failed already.
    assert not problems, problems
