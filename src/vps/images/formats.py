"""Knows a file by its first bytes, never by its name, and reads its header."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyvips

from vps.errors import InputError
from vps.geometry import Size
from vps.images import decoders, limits
from vps.images.pixels import field
from vps.images.pyramid import SMALL
from vps.images.raster import Scan

# Each kind's signature, by the suffix that a saved copy gets.
_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "tif": rb"II[*+]\x00|MM\x00[*+]",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00",
    "jp2": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "avif": rb"....ftyp(....){0,8}avi[fs]",
    "heic": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
    "pdf": rb".{0,1024}%PDF-\d",
}


def identify(path: Path, name: str) -> str:
    with path.open("rb") as file:
        start = file.read(1100)
    if not start:
        raise InputError(f"{name} is empty; give an image or a PDF.")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    raise InputError(
        f"{name} is not an image that can be read; "
        "give a JPEG, PNG, WebP, TIFF, HEIC, AVIF, JPEG 2000, GIF, BMP or PDF."
    )


def read_scans(path: Path, name: str, kind: str) -> list[Scan]:
    """The pages of any kind of file but a PDF."""
    if kind == "tif":
        from vps.images.tiff import read_tiff

        return read_tiff(path, name)
    if kind == "heic":
        file = decoders.open_heic(path)
        limits.check_pages(name, len(file))
        order = sorted(range(len(file)), key=lambda index: index != file.primary_index)
        return [
            Scan(Size(*file[index].size), partial(decoders.load_heic, path, index), whole=True)
            for index in order
        ]
    if kind in ("bmp", "jp2"):
        reader = "BMP" if kind == "bmp" else "JPEG 2000"
        with decoders.open_with_pillow(path, reader) as header:
            load = partial(decoders.load_with_pillow, path, reader)
            return [Scan(Size(*header.size), load, whole=True)]
    if kind == "jpg":
        return [_read_jpeg(path)]
    load = partial(decoders.load_with_vips, path, "heif" if kind == "avif" else kind)
    return [Scan.of(load, whole=kind != "png")]


def _read_jpeg(path: Path) -> Scan:
    strictness = "error" if decoders.has_harmless_flaw(path) else "warning"
    load = partial(decoders.load_with_vips, path, "jpeg", fail_on=strictness)
    scan = Scan.of(load)
    # Two decoders at once are for the sizes between: the largest need their memory.
    if scan.whole or not 4 * SMALL < scan.stored.area <= 100 * SMALL:
        return scan
    # The draft is large enough for any overview.
    return replace(scan, draft=partial(load, shrink=4 if scan.stored.area > 32 * SMALL else 2))


def is_animated(path: Path, kind: str) -> bool:
    """Whether a file has frames after the first, which is all that a Picture shows."""
    if kind in ("avif", "heic"):
        with path.open("rb") as file:
            brands = file.read(min(int.from_bytes(file.read(4)), 256) - 4)
        if b"msf1" in brands or b"avis" in brands:  # it holds a track
            return True
    if kind == "png":
        return _has_animation_chunk(path)
    loader = {"gif": "gif", "webp": "webp", "avif": "heif"}.get(kind)
    return bool(loader and (field(decoders.load_with_vips(path, loader), "n-pages") or 1) > 1)


def _has_animation_chunk(path: Path) -> bool:
    from PIL.PngImagePlugin import PngImageFile

    # Pillow refuses some metadata that libvips passes over.
    with suppress(OSError, SyntaxError, ValueError), PngImageFile(path) as header:
        return bool(header.is_animated)
    return False


def check_limits(scan: Scan, name: str) -> None:
    pixels = limits.PYRAMID_PIXELS if scan.reduced else limits.PIXELS
    limits.check_size(name, scan.size, limits.WHOLE_PIXELS if scan.whole else pixels)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns a decoder's complaint into a sentence."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    except (
        pyvips.Error,
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        RuntimeError,
        struct.error,
        TypeError,  # from the tags of a garbled TIFF
        ZeroDivisionError,
    ) as error:
        text = error.detail or error.message if isinstance(error, pyvips.Error) else str(error)
        cause = re.sub(r"^\w+: ", "", text.strip().partition("\n")[0]).rstrip(". ")
        if re.search("support|implemented|configured|requires", cause, re.IGNORECASE):
            raise InputError(
                f"{name} is damaged or of a rare kind ({cause}); export it as a PNG or a JPEG."
            ) from None
        raise InputError(
            f"{name} is damaged or cut off ({cause}); get or export it again."
        ) from None
