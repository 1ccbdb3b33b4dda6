import pytest
from sight import draw
from standin import standin

import vps


@pytest.fixture(scope="session")
def mark():
    return (2410, 1130, 2434, 1154)


@pytest.fixture(scope="session")
def photo(tmp_path_factory, mark):
    return draw(tmp_path_factory.mktemp("photo") / "site.png", (3200, 2000), [mark])


@pytest.fixture
def search(photo):
    """Asks about the photo against a stand-in; gives the Result and the server."""

    def run(handler, image=photo, question="What colour is the mark?", server=None, **settings):
        with standin(handler, **server or {}) as running:
            model = {"name": running.model, "pixels": 300_000} | settings.pop("model", {})
            return vps.ask(image, question, model=model, **settings), running

    return run
