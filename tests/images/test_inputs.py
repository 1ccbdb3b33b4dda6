import base64
import io
import struct
import threading
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pillow_heif
import pytest
import pyvips
from picture_tools import noise, pdf, shown, view
from PIL import Image

from vps.errors import InputError
from vps.images import limits, open_picture


def encoded(kind, **options):
    file, image = io.BytesIO(), Image.fromarray(noise(200, 160))
    if kind == "HEIC":
        pillow_heif.from_pillow(image).save(file)
    elif kind == "tiled":
        return pyvips.Image.new_from_array(noise(200, 160)).tiffsave_buffer(tile=True)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


@pytest.fixture
def site(tmp_path):
    (tmp_path / "a b.png").write_bytes(encoded("PNG"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://user:secret@127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_every_input_gives_the_same_pixels_and_can_be_saved(site, tmp_path):
    pixels, data = noise(200, 160), encoded("PNG")
    misnamed = tmp_path / "photo.jpg[1]"
    misnamed.write_bytes(data)
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    urls = url, url.replace("+", "-").replace("/", "_"), f"{site}/a%20b.png?key=secret"
    arrays = pixels, pixels.transpose(2, 0, 1), pixels / 255, Image.fromarray(pixels)
    for image in (misnamed, str(misnamed), data, *urls, *arrays):
        with await open_picture(image) as picture:
            assert (await picture.pixels(view(picture)) == pixels).all()
            assert "secret" not in picture.source.model_dump_json()
            with await open_picture(await picture.save(tmp_path / "kept")) as again:
                assert again.source.id == picture.source.id


async def test_failed_downloads_keep_their_secrets(site, monkeypatch):
    monkeypatch.setattr(limits, "DOWNLOAD_BYTES", 1000)
    for path, cause in [("none.png", "HTTP 404"), ("a%20b.png", "over the limit")]:
        with pytest.raises(InputError, match=cause) as error:
            await open_picture(f"{site}/{path}?key=secret")
        assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ("nothing.jpg", "There is no file nothing.jpg"),
        (".", "is a folder"),
        (__file__, "test_inputs.py is not an image"),
        (b"", "is empty"),
        ("data:image/png,words", "must be a base64 data: URL"),
        (np.zeros(5), "not an image"),
        (None, "not an image"),
    ],
)
async def test_what_is_no_image_is_refused(image, cause):
    with pytest.raises(InputError, match=cause):
        await open_picture(image)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.97])
@pytest.mark.parametrize(
    "kind",
    ["JPEG", "PNG", "TIFF", "tiled", "WEBP", "GIF", "BMP", "JPEG2000", "AVIF", "HEIC", "PDF"],
)
async def test_a_cut_off_file_is_an_error(kind, share):
    data = pdf("0 0 9 9 re f") if kind == "PDF" else encoded(kind)
    assert (await shown(data)).any()
    with pytest.raises(InputError, match="damaged"):
        await open_picture(data[: int(len(data) * share)])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("PNG", {}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
async def test_a_hole_in_a_file_is_an_error(kind, options):
    data = encoded(kind, **options)
    with pytest.raises(InputError, match="damaged"):
        await open_picture(data[: len(data) // 3] + data[len(data) // 2 :])


async def test_harmless_slips_in_a_jpeg_header_are_forgiven():
    data = encoded("JPEG")
    scan = data.index(b"\xff\xda")
    padded = data[:scan] + b"\0\0\0" + data[scan:]
    wrong_scan = data[: scan + 12] + b"\0" + data[scan + 13 :]
    for flawed in (padded, wrong_scan):
        assert (await shown(flawed) == await shown(data)).all()
        with pytest.raises(InputError, match="damaged"):
            await open_picture(flawed[:-3000])


@pytest.mark.parametrize(("side", "interlaced", "limit"), [(70000, 0, "4,000"), (18000, 1, "300")])
async def test_too_many_pixels_are_refused_from_the_header(side, interlaced, limit):
    data, header = (
        encoded("PNG"),
        b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, interlaced),
    )
    with pytest.raises(InputError, match=f"limit of {limit} megapixels"):
        await open_picture(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.parametrize("pages", ["0", "3-2", "x", "", "1,,2", "-", "4", "4-"])
async def test_a_wrong_choice_of_pages_is_refused(pages):
    with pytest.raises(InputError, match=r"choice of pages|no page 4"):
        await open_picture(pdf("", "", ""), pages=pages)


async def test_a_pdf_that_needs_a_password_says_so():
    hashes = f"/O<{'1' * 64}>/U<{'2' * 64}>"  # which the empty password does not give
    lock = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4{hashes}>>/ID[<00><00>]/Root"
    with pytest.raises(InputError, match="needs a password"):
        await open_picture(pdf("").replace(b"/Root", lock.encode()))


async def test_too_many_pages_are_refused():
    with pytest.raises(InputError, match="10,000 pages"):
        await open_picture(pdf(*[""] * 10_001))
