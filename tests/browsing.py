"""Ways to look at the viewer's pages as a user does, and the pictures that they show."""

import io
import subprocess
import time
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import expect
from running import VPS, environment
from sight import GROUND

SIZE, MARK = (3200, 2000), (2600, 1650, 2640, 1690)  # in tile r4c4 of a 4 × 4 grid
QUESTION = "What colour is the mark?"
MARKUP = """</script><img src=x onerror="window.ran=1"><b>&amp; {{ 7*7 }} <!--"""

expect.set_options(timeout=30_000)


@contextmanager
def vps_view(*arguments):
    """Gives the page's address."""
    command = [VPS, "view", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment(), **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield url
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read()


def document(path, pages=3, marked=2):
    """A PDF with a red mark on one page."""
    sheets = [Image.new("RGB", (900, 1200), tuple(GROUND)) for _ in range(pages)]
    ImageDraw.Draw(sheets[marked - 1]).rectangle((700, 950, 760, 1010), fill="red")
    sheets[0].save(path, save_all=True, append_images=sheets[1:], resolution=300)
    return path


def chapter(page, title):
    return page.locator(".chapter", has_text=title)


def looks(element):
    """An element's pixels on the screen."""
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB")).astype(int)


def red_share(element):
    r, g, b = np.moveaxis(looks(element), 2, 0)
    return ((r > 170) & (g < 30) & (b < 30)).mean()


def until(condition):
    """Waits for what no locator can express, such as pixels on a canvas."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def on_stage(page, x, y, size=SIZE):
    """Where a pixel of the original is within the stage, while the whole picture is in sight."""
    stage = page.locator(".stage").bounding_box()
    width, height = stage["width"] - 24, stage["height"] - 60  # less the margins
    scale = min(width / size[0], height / size[1])
    return {
        "x": 12 + width / 2 + (x - size[0] / 2) * scale,
        "y": 12 + height / 2 + (y - size[1] / 2) * scale,
    }


def stays_text(page):
    """No element came from MARKUP, and none of it ran."""
    return page.evaluate("!window.ran && !document.querySelector('img')")
