import pytest

from tests.support.browser import chromium, offline_page


@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with offline_page(browser) as opened:
        yield opened
