from functools import cache

import numpy as np
import pytest
import tiny_models
from PIL import Image

from vps import background
from vps.geometry import Box, Size
from vps.images import Region, View, open_picture
from vps.models import Message, Request
from vps.models.local import LocalModel
from vps.settings import ModelSettings


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model, named by its chat template."""

    @cache
    def folder(name):
        empty = tmp_path_factory.mktemp(name)
        if name.startswith("qwen"):
            return tiny_models.tiny_qwen(empty, name)
        return getattr(tiny_models, f"tiny_{name}")(empty)

    return folder


@pytest.fixture(autouse=True)
def own_cache(request, tmp_path_factory, monkeypatch):
    """What is built for tiny models stays out of the user's cache."""
    if not request.node.get_closest_marker("model"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def local():
    def open_(name, **settings):
        return LocalModel(ModelSettings(name=str(name), **{"device": "cpu"} | settings))

    return open_


class Scene:
    """A picture that no model has seen yet, and requests about it."""

    def __init__(self, picture):
        self.picture = picture
        self.pictures = {picture.source.id: picture}

    def view(self, place=0, width=512, height=None):
        box = Box(20 * place, 10 * place, 20 * place + 600, 10 * place + 500)
        region = Region(source=self.picture.source.id, page=1, box=box)
        return View(region=region, size=Size(width, height or width))

    def ask(self, *parts, start=None, **options):
        messages = [Message(role="user", parts=parts)]
        if start is not None:
            messages.append(Message(role="assistant", parts=(start,)))
        return Request(messages, self.pictures, **options)


@pytest.fixture
def scene(request):
    random = np.random.default_rng(list(request.node.nodeid.encode()))
    image = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)).resize((2000, 1500))
    with background.wait(open_picture(image)) as picture:
        yield Scene(picture)
