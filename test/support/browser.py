"""A real Chromium that can reach this machine and nothing else."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

ONLY_HERE = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.*, EXCLUDE localhost"
expect.set_options(timeout=20_000)


@contextmanager
def open_page():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.fail("The console's tests need Chromium on the PATH. `make test` installs it.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic", ONLY_HERE])
        page, errors = browser.new_context(viewport={"width": 1366, "height": 768}).new_page(), []
        page.on("pageerror", errors.append)
        yield page
        browser.close()
    assert not errors
