"""The model sees what a person sees."""

import io
import json

import numpy as np
import pytest
import pyvips
import tifffile
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from picture_tools import noise, pdf, shown, view
from PIL import Image, ImageOps, TiffImagePlugin

from vps.background import wait
from vps.images import open_picture


async def test_every_sample_opens_at_its_size_and_shows_something(shared_data):
    folder = shared_data / "formats"
    for name, size in json.loads((folder / "expected.json").read_text()).items():
        with await open_picture(folder / name) as picture:
            assert list(picture.source.pages[1]) == size, name
            several = any(part in name for part in ("multi.", "page", "zPug_3"))
            assert len(picture.source.pages) == (3 if several else 1)
            assert np.ptp(await picture.pixels(view(picture))) > 100, name


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
async def test_crops_are_upright(kind, orientation):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise(60, 40)).save(file, kind, exif=exif, lossless=True)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(file)))[5:30, 3:20]
    assert (await shown(file.getvalue(), (3, 5, 20, 30)) == upright).all()
    assert (await shown(Image.open(file), (3, 5, 20, 30)) == upright).all()


@examples(max_examples=150)
@given(*[st.integers(1, 300)] * 4)
def test_views_have_exactly_their_size_and_no_dark_edge(width, height, across, down):
    pixels = wait(shown(np.full((height, width), 200, np.uint8), size=(across, down)))
    assert pixels.shape == (down, across, 3)
    assert np.abs(pixels - 200).max() <= 2


@pytest.mark.parametrize("side", [25, 70, 100, 333, 800])
async def test_scaling_keeps_things_in_place(side):
    image = np.zeros((100, 100), np.uint8)
    image[40:60, 40:60] = 255
    weights = (await shown(image, size=(side, side)))[..., 0]
    for axis in (0, 1):
        centre = np.average(np.arange(side) + 0.5, weights=weights.sum(axis))
        assert centre == pytest.approx(side / 2, abs=0.3)


async def test_jpegs_are_srgb_without_metadata():
    plain = pyvips.Image.new_from_array(np.full((32, 32, 3), (200, 40, 40), np.uint8))
    wide = plain.copy(interpretation="srgb").icc_transform("p3", input_profile="srgb")
    wide.set_type(pyvips.GValue.gstr_type, "exif-ifd0-Artist", "somebody")
    assert wide(0, 0)[0] < 190
    with await open_picture(wide.jpegsave_buffer(Q=98)) as picture:
        sent = Image.open(io.BytesIO(await picture.jpeg(view(picture))))
    assert sent.getpixel((9, 9)) == pytest.approx((200, 40, 40), abs=4)
    assert [marker for marker, _ in sent.applist] in ([], ["APP0"])


@pytest.mark.parametrize("inks", [[0], [255], [128], [0, 255], [0, 128, 255]])
@pytest.mark.parametrize(
    ("kind", "full"), [("uint8", 255), ("uint16", 65535), ("uint16", 4095), ("float32", 1)]
)
async def test_strokes_on_transparency_stay_visible(inks, kind, full):
    image = np.zeros((40, 40, 4))
    for i, ink in enumerate(inks):
        image[10 * i + 5] = ink, ink, ink, 255
    pixels = await shown((image * full / 255).astype(kind))
    for i in range(len(inks)):
        assert abs(pixels[10 * i + 5, 0, 0] - pixels[0, 0, 0]) >= 56


@pytest.mark.parametrize(
    ("kind", "low", "high", "odd"),
    [
        ("uint16", 0, 4095, 60000),
        ("uint16", 0, 4095, 65535),
        ("uint16", 30000, 31000, 30000),
        (">u2", 0, 65535, 0),
        ("int16", -400, 900, -32768),
        ("int64", 0, 255, 0),
        ("float32", 0, 1, np.nan),
        ("float64", 200, 210, -9999),
        ("float32", 1e-6, 2e-6, np.inf),
    ],
)
async def test_deep_data_spans_the_greys(kind, low, high, odd):
    image = np.tile(np.linspace(low, high, 100), (100, 1)).astype(kind)
    image[0, 0] = odd
    row = (await shown(image))[50, :, 0]
    assert row[0] < 40 < row[50] < 160 < row[-1]


async def test_a_geotiff_with_infrared_is_not_taken_as_transparent():
    colours, tags, file = noise(30, 20), TiffImagePlugin.ImageFileDirectory_v2(), io.BytesIO()
    tags[33550], tags[34735] = (0.5, 0.5, 0.0), (1, 1, 0, 0)
    bands = np.dstack([colours, np.zeros((20, 30), np.uint8)])
    Image.frombytes("RGBX", (30, 20), bands.tobytes()).save(file, "TIFF", tiffinfo=tags)
    assert (await shown(file.getvalue()) == colours).all()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("uint8", {"bigtiff": True, "byteorder": ">"}),
        ("uint8", {"compression": "lzma"}),
        ("uint8", {"planarconfig": "separate"}),
        ("float64", {"compression": "zlib"}),
        ("float64", {"planarconfig": "separate"}),
        ("float32", {"tile": (16, 16)}),
    ],
)
async def test_rare_tiffs(kind, options):
    pixels, file = noise(48, 32), io.BytesIO()
    stored = pixels.transpose(2, 0, 1) if "planarconfig" in options else pixels
    tifffile.imwrite(file, stored.astype(kind), photometric="rgb", **options)
    assert (await shown(file.getvalue()) == pixels).all()


async def test_the_first_three_of_many_bands_are_shown():
    pixels, file = noise(48, 32), io.BytesIO()
    bands = np.dstack([pixels, pixels]).astype("uint16") * 9
    tifffile.imwrite(file, bands, photometric="minisblack", planarconfig="contig")
    assert np.abs(await shown(file.getvalue()) - pixels).max() <= 1


async def test_a_pdf_gains_detail_when_enlarged():
    lines = "1 0 0 rg " + " ".join(f"{72 + i / 10} 0 0.05 72 re f" for i in range(10))
    pixels = await shown(pdf(lines), (72, 30, 73, 31), (400, 400), dpi=72)
    assert (pixels[200, 10::40] == (255, 0, 0)).all()
    assert (pixels[200, 30::40] == 255).all()


async def test_pdf_pages_keep_their_numbers_text_and_turn():
    document = pdf(*(f"BT /F 12 Tf 9 9 Td (sheet {n}) Tj ET" for n in "abcd"), extra="/Rotate 90")
    with await open_picture(document, pages="2, 4-") as picture:
        assert picture.vector
        assert picture.source.pages == {2: (300, 600), 4: (300, 600)}
        assert [await picture.text(page) for page in (4, 2)] == ["sheet d", "sheet b"]
        with await open_picture(document, dpi=150) as coarser:
            assert coarser.source.id != picture.source.id
            assert coarser.source.sha256 == picture.source.sha256


@pytest.mark.parametrize(
    ("dpi", "across", "down"), [((204, 98), 1, 2), ((204, 196), 1, 1), ((204, 391), 2, 1)]
)
async def test_a_fax_gets_square_pixels(tmp_path, dpi, across, down):
    dots = noise(64, 48)[..., 0] > 127
    Image.fromarray(dots).save(tmp_path / "fax.tif", compression="group4", dpi=dpi)
    expected = dots.repeat(down, 0).repeat(across, 1)
    assert np.array_equal((await shown(tmp_path / "fax.tif"))[..., 0] > 127, expected)
