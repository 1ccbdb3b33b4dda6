import time
from types import SimpleNamespace

import pytest
from running import seeker, vps_serve
from standin import standin


@pytest.fixture(scope="package")
def _behind():
    script = SimpleNamespace(handler=seeker)
    with standin(lambda seen: script.handler(seen)) as server:
        script.server = server
        yield script


@pytest.fixture
def model(_behind):
    """The stand-in behind the servers: set its `handler`, and read what its `server` saw."""
    _behind.handler = seeker
    _behind.server.seen.clear()
    yield _behind
    failure, _behind.server.failure = _behind.server.failure, None
    assert failure is None


@pytest.fixture(scope="package")
def served(_behind):
    with vps_serve("-m", _behind.server.model) as running:
        yield running


@pytest.fixture
def chat(served, model):
    """Sends messages through the real `openai` client."""
    with served.client() as client:
        yield lambda *messages, **fields: client.chat.completions.create(
            model="gpt-4o", messages=messages, **fields
        )


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait
