import asyncio
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
import pyvips
from picture_tools import pdf, view

from vps.images import open_picture

WIDTH, HEIGHT = 6001, 4003
MARKS = [(0, 0), (2990, 2040), (WIDTH - 20, HEIGHT - 20)]
SAVED = {
    "plain.jpg": {"Q": 95},
    "plain.png": {"compression": 1},
    "strips.tif": {"compression": "packbits"},
    "tiled.tif": {"tile": True, "bigtiff": True, "compression": "packbits"},
    "pyramid.tif": {"tile": True, "pyramid": True, "compression": "jpeg"},
    "nested.tif": {"tile": True, "pyramid": True, "subifd": True, "compression": "jpeg"},
}
linux = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("large"), np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for x, y in MARKS:
        pixels[y : y + 20, x : x + 20] = 255
    for name, options in SAVED.items():
        pyvips.Image.new_from_array(pixels).write_to_file(folder / name, **options)
    return folder


@pytest.mark.parametrize("name", SAVED)
async def test_marks_are_in_place_at_every_scale(files, name):
    with await open_picture(files / name) as picture:
        assert picture.source.pages == {1: (WIDTH, HEIGHT)}
        for x, y in reversed(MARKS):
            left, top = min(max(x - 333, 0), WIDTH - 800), min(max(y - 111, 0), HEIGHT - 800)
            for shrink in (1, 2, 3.2, 8):
                size = [round(800 / shrink)] * 2
                pixels = await picture.pixels(
                    view(picture, (left, top, left + 800, top + 800), size)
                )
                centre = (np.argwhere(pixels[..., 0] > 128).mean(axis=0) + 0.5) * shrink
                assert centre == pytest.approx((y - top + 10, x - left + 10), abs=shrink - 0.9)


async def test_a_jpeg_with_a_quarter_size_draft(files, monkeypatch):
    monkeypatch.setattr("vps.images.formats.SMALL", 1000)
    await test_marks_are_in_place_at_every_scale(files, "plain.jpg")


def open_in(folder):
    links = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            links.append(descriptor.readlink())
    return [link for link in links if link.is_relative_to(folder)]


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.002)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    return tmp_path


@linux
@pytest.mark.parametrize("name", ["plain.jpg", "plain.png"])
async def test_temporary_files_have_no_name_and_go_on_closing(files, temporary, name):
    with await open_picture((files / name).read_bytes()) as picture:
        await picture.jpeg(view(picture, (0, 0, 99, 99)))
        assert len(open_in(temporary)) >= 2
        assert not list(temporary.iterdir())
    await until(lambda: not open_in(temporary))


@linux
@pytest.mark.parametrize("suffix", ["jpg", "png"])
async def test_cancelling_stops_the_decoding(files, temporary, suffix, monkeypatch):
    fetch, strips = pyvips.Region.fetch, []

    def slow(*arguments):
        strips.append(arguments[2])
        time.sleep(0.02)
        return fetch(*arguments)

    monkeypatch.setattr(pyvips.Region, "fetch", slow)
    opening = asyncio.create_task(open_picture(files / f"plain.{suffix}"))
    await until(lambda: open_in(temporary))
    opening.cancel()
    with pytest.raises(asyncio.CancelledError):
        await opening
    await until(lambda: not open_in(temporary))
    assert max(strips) < HEIGHT / 4


async def test_a_view_is_made_once_and_outlives_a_cancelled_caller(files):
    with await open_picture(files / "tiled.tif") as picture:
        whole = view(picture, size=(1500, 1000))
        callers = [asyncio.create_task(picture.jpeg(whole)) for _ in range(3)]
        await asyncio.sleep(0.001)
        callers[0].cancel()
        first, second = await asyncio.gather(*callers[1:])
        assert first is second is await asyncio.to_thread(asyncio.run, picture.jpeg(whole))
    with await open_picture(files / "tiled.tif") as again:
        assert await again.jpeg(whole) == first


async def test_many_pdf_views_at_once():
    with await open_picture(pdf(*(f"{n / 5} g 0 0 144 72 re f" for n in range(6)))) as picture:
        views = [view(picture, size=(50 + i, 50), page=i % 6 + 1) for i in range(120)]
        shown = await asyncio.gather(*map(picture.pixels, views))
    assert [pixels[9, 9, 0] for pixels in shown] == [51 * (i % 6) for i in range(120)]


async def test_closing_a_pdf_does_not_wait_for_another_to_be_drawn(monkeypatch):
    drawing, closed, in_time = threading.Event(), threading.Event(), []
    finish = pypdfium2.raw.FPDF_RenderPage_Close

    def slowly(page):
        drawing.set()
        in_time.append(closed.wait(5))
        finish(page)

    idle = await open_picture(pdf(""))
    monkeypatch.setattr(pypdfium2.raw, "FPDF_RenderPage_Close", slowly)
    with await open_picture(pdf("0 0 9 9 re f")) as busy:
        drawn = asyncio.create_task(busy.pixels(view(busy)))
        await asyncio.to_thread(drawing.wait)
        idle.close()
        closed.set()
        await drawn
    assert in_time == [True]


def test_rare_decoders_are_not_imported():
    code = "import sys, vps.images; print({'pypdfium2', 'pillow_heif', 'httpx2'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
