import json

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def photo(tmp_path):
    """Saves the picture that `seed` stands for, smooth enough to survive resizing."""

    def save(name, seed, size=(320, 240), **options):
        cells = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC).save(path, **options)
        return path

    return save


@pytest.fixture
def table(tmp_path):
    def write(name, rows):
        (path := tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write
