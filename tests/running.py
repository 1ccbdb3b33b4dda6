"""`vps serve` as a running command, and pictures and a stand-in model that can tell them apart."""

import base64
import io
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import openai
from PIL import Image
from sight import RED, searcher, spot

VPS = str(Path(sys.executable).with_name("vps"))
SIZE, MARK = (1500, 900), (1250, 700, 1300, 750)


def environment(**variables):
    """Without the developer's model or keys."""
    own = ("VPS_MODEL", "VPS_SERVE_KEY", "VPS_API_KEY")
    return {name: value for name, value in os.environ.items() if name not in own} | variables


@dataclass
class Running:
    url: str
    process: subprocess.Popen
    log: Path

    def client(self, kind=openai.OpenAI, **options):
        return kind(**{"base_url": f"{self.url}/v1", "api_key": "-", "max_retries": 0} | options)


@contextmanager
def vps_serve(*arguments, **variables):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with log.open("w") as file:
            command = [VPS, "serve", "--port", "0", *map(str, arguments)]
            process = subprocess.Popen(command, stderr=file, env=environment(**variables))
        try:
            while not (address := re.search(r"API is at (\S+)/v1", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield Running(address[1], process, log)
        finally:
            process.terminate()
            process.wait()
        assert "Traceback" not in log.read_text(), log.read_text()


def marked(number, size=SIZE, mark=MARK):
    """A black PNG with a mark, whose shade of red spells `number`, from 0 to 63."""
    picture, file = Image.new("RGB", size), io.BytesIO()
    picture.paste((255, 10 * (number // 8), 10 * (number % 8)), mark)
    picture.save(file, "PNG")
    return file.getvalue()


def number_in(image):
    """The number that the mark in a PIL image spells, or None."""
    if box := spot(image, RED):
        x1, y1, x2, y2 = box
        _, g, b = image.getpixel(((x1 + x2) / 2 * image.width, (y1 + y2) / 2 * image.height))
        return 8 * round(g / 10) + round(b / 10)
    return None


def seeker(seen):
    """A model that searches a grid, zooms on the mark, and reads its number."""
    said = searcher(3)(seen)
    if str(said).endswith("Answer: red"):
        return said.removesuffix("red") + f"It is **{number_in(seen.images[-1])}**."
    return said


def image_part(image):
    """`image` is a file's bytes or a URL."""
    if isinstance(image, bytes):
        image = "data:image/png;base64," + base64.b64encode(image).decode()
    return {"type": "image_url", "image_url": {"url": image}}


def user(text, *images):
    return {"role": "user", "content": [*map(image_part, images), {"type": "text", "text": text}]}
