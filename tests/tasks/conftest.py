import io

import pytest
from PIL import Image


@pytest.fixture
def jpeg():
    """Makes a small JPEG that differs for each number."""

    def make(number=0):
        Image.new("RGB", (300, 200), (number * 20 % 256, 90, 40)).save(out := io.BytesIO(), "JPEG")
        return out.getvalue()

    return make


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes in the test's folder."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
