import shutil
from types import SimpleNamespace

import pytest
from browsing import MARK, SIZE
from playwright.sync_api import sync_playwright
from running import vps_serve
from sight import draw, searcher
from standin import standin


@pytest.fixture(scope="module")  # Playwright's loop must be gone before any async test starts
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def new_page(browser):
    """A script's error, a breach of the page's policy or a request elsewhere fails the test."""
    faults, pages = [], []

    def check_message(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:")):
            faults.append(request.url)

    def make(**options):
        usual = {"viewport": {"width": 1280, "height": 800}, "reduced_motion": "reduce"}
        page = browser.new_page(**usual | options)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", check_message)
        page.on("request", check_request)
        page.faults = faults
        pages.append(page)
        return page

    yield make
    for page in pages:
        page.context.close()
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return draw(tmp_path_factory.mktemp("pictures") / "site.png", SIZE, [MARK])


@pytest.fixture(scope="module")
def _behind():
    script = SimpleNamespace()
    with standin(lambda seen: script.handler(seen)) as server:
        script.server = server
        yield script


@pytest.fixture
def model(_behind):
    """The stand-in: set its `handler`, and read what its `server` saw."""
    _behind.handler = searcher()
    _behind.server.seen.clear()
    return _behind


@pytest.fixture(scope="module")
def served(_behind):
    with vps_serve("-m", _behind.server.model, "--max-requests", 2) as running:
        yield running
