import pytest
from PIL import Image

from vps.background import wait
from vps.images import open_picture


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST", "OLLAMA_CONTEXT_LENGTH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def picture():
    with wait(open_picture(Image.new("RGB", (64, 64), "red"))) as opened:
        yield opened
