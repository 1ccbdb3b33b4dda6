"""Pans and zooms over a gigapixel JPEG on the page of `vps serve`.

    python benchmarks/viewer.py

Reports the wait from choosing the file to seeing it, beside the usual way of feeding a deep-zoom
viewer (cutting all tiles beforehand with libvips); the latency of tiles that were never asked for
before; and the browser's frame times. Needs chromium on PATH and 5 GB of temporary disk.
"""

import random
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import numpy as np
import pyvips
from playwright.sync_api import sync_playwright

from vps.tasks.scenes import demo_scene

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from running import vps_serve
from standin import standin

WIDTH, HEIGHT, TILE = 40_000, 25_000, 512
RECORD_FRAMES = """() => {
    window.frameTimes = [];
    const tick = (time) => frameTimes.push(time) && requestAnimationFrame(tick);
    requestAnimationFrame(tick);
}"""


def spread(milliseconds):
    median, p95 = np.percentile(milliseconds, [50, 95])
    return f"median {median:.1f} ms, 95th percentile {p95:.1f} ms, of {len(milliseconds)}"


def tile_latencies(address):
    chance, milliseconds = random.Random(0), []
    with httpx2.Client() as client:
        for shrink in [1, 2, 4, 8, 16, 32] * 50:
            side = TILE * shrink
            x, y = (
                chance.randrange(length - side) // shrink * shrink for length in (WIDTH, HEIGHT)
            )
            started = time.perf_counter()
            client.get(
                f"{address}/1/{x},{y},{x + side},{y + side}/{TILE},{TILE}.jpg"
            ).raise_for_status()
            milliseconds.append(1000 * (time.perf_counter() - started))
    return milliseconds


def frame_times(page):
    page.evaluate(RECORD_FRAMES)
    page.mouse.move(500, 300)
    for notches in (-14, 6, -6):
        for _ in range(abs(notches)):
            page.mouse.wheel(0, 100 * np.sign(notches).item())
            page.wait_for_timeout(70)
        for x in (100, 900, 100):
            page.mouse.down()
            page.mouse.move(x, 400, steps=25)
            page.mouse.up()
    return np.diff(page.evaluate("frameTimes"))


with tempfile.TemporaryDirectory() as folder:
    image = Path(folder, "giant.jpg")
    scene = pyvips.Image.new_from_buffer(demo_scene().image, "").copy_memory()
    scene.embed(0, 0, WIDTH, HEIGHT, extend="mirror").jpegsave(image, Q=90)

    started = time.monotonic()
    whole = pyvips.Image.new_from_file(image, access="sequential")
    whole.dzsave(Path(folder, "tiles"), tile_size=TILE - 2, Q=90)
    print(f"libvips dzsave, until a viewer could open it: {time.monotonic() - started:.1f} s")

    with (
        standin(lambda seen: "") as model,
        vps_serve("-m", model.model) as server,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(server.url)
        started = time.monotonic()
        with page.expect_response(re.compile(r"\d\.jpg$"), timeout=300_000) as first:
            page.set_input_files("input[type=file]", image)
        print(f"vps, from choosing the file to the first tile: {time.monotonic() - started:.1f} s")
        page.wait_for_timeout(1500)
        print("Tiles:", spread(tile_latencies(first.value.url.rsplit("/", 3)[0])))
        print("Frames while zooming and dragging:", spread(frame_times(page)))
