"""Sorts a TIFF's directories into pages, their pyramid levels, and thumbnails, labels and masks."""

import io
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyvips
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from vps.errors import InputError
from vps.geometry import Size
from vps.images import limits
from vps.images.decoders import load_with_pillow, load_with_tifffile, load_with_vips
from vps.images.raster import Scan

_REDUCED, _MASK = 1, 4  # bits of NewSubfileType
_APERIO_JPEG_2000 = (33003, 33005)
_UNCOMPRESSED, _LZMA, _ZSTANDARD = 1, 34925, 50000


class _WholeReads(io.BufferedReader):
    """Pillow only prints a warning when a directory is cut off."""

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if len(data) < (size or 0):
            raise ValueError("it ends before its list of pages does")
        return data


def read_tiff(path: Path, name: str) -> list[Scan]:
    pages: list[Scan] = []
    slide, count = False, 0
    with _WholeReads(io.FileIO(path)) as file:
        for index, tags in enumerate(_directories(file)):
            count += 1
            limits.check_pages(name, max(len(pages), count // 16))
            _check_whole(tags, path.stat().st_size)
            kind = tags.get(Tag.NewSubfileType, 0)
            if kind & _MASK:
                continue
            if tags.get(Tag.Compression) in _APERIO_JPEG_2000:
                raise InputError(
                    f"{name} is a slide with JPEG 2000 tiles, which cannot be read; "
                    "export it with JPEG tiles."
                )
            scan = _scan(path, index, tags)
            if pages and _is_level(scan, pages[-1], marked=bool(kind & _REDUCED or slide)):
                pages[-1] = replace(pages[-1], reduced=(*pages[-1].reduced, scan.load))
            elif not (kind & _REDUCED or slide):
                pages.append(scan)
                slide = str(tags.get(Tag.ImageDescription)).startswith("Aperio")
    if count and not pages:
        raise InputError(
            f"{name} holds only a preview that can be read, as camera raw files do; "
            "export it as a JPEG or a plain TIFF."
        )
    if not pages:
        raise ValueError("it has no pages")
    return pages


def _directories(file: IO[bytes]) -> Iterator[ImageFileDirectory_v2]:
    header = file.read(16)
    big = 43 in header[2:4]
    # Pillow knows a BigTIFF only by its little-endian mark, but takes the byte order apart.
    magic = b"II+\0" + header[4:] if big else header[:8]
    offset, seen = ImageFileDirectory_v2(magic, header[:2]).next, set()
    while offset and offset not in seen:
        seen.add(offset)
        tags = ImageFileDirectory_v2(magic, header[:2])
        file.seek(offset)
        tags.load(file)
        if Tag.ImageWidth not in tags or Tag.ImageLength not in tags:
            raise ValueError("a page is missing")
        yield tags
        offset = tags.next


def _check_whole(tags: ImageFileDirectory_v2, length: int) -> None:
    starts = tags.get(Tag.TileOffsets) or tags.get(Tag.StripOffsets)
    counts = tags.get(Tag.TileByteCounts) or tags.get(Tag.StripByteCounts) or ()
    if not starts or any(sum(part) > length for part in zip(starts, counts, strict=False)):
        raise ValueError("it ends before its pixels do")


def _scan(path: Path, index: int, tags: ImageFileDirectory_v2) -> Scan:
    size = Size(tags[Tag.ImageWidth], tags[Tag.ImageLength])
    orientation = tags.get(Tag.Orientation, 1)
    depth = tags.get(Tag.BitsPerSample, (1,))[0]
    compression = tags.get(Tag.Compression, _UNCOMPRESSED)
    # First, the kinds that libvips' wheel does not read.
    if depth == 64:
        return Scan(size, partial(load_with_tifffile, path, index), orientation, whole=True)
    rare = depth not in (1, 2, 4, 8, 16, 32) or compression in (_LZMA, _ZSTANDARD)
    if rare or Tag.PhotometricInterpretation not in tags:
        scan = Scan(size, partial(load_with_pillow, path, "TIFF", index), whole=True)
        return replace(scan, stored=replace(scan, orientation=orientation).size)  # Pillow turns it
    tiled = Tag.TileWidth in tags
    # A fourth band that is not declared as alpha is a measurement, such as near infrared.
    extra = tags.get(Tag.ExtraSamples, ())
    unused = len(extra) if extra and extra[0] == 0 else max(0, len(extra) - 1)
    if tags[Tag.PhotometricInterpretation] == 1 and unused >= 2:
        unused = len(extra) - 2  # the first three of many plain bands are shown as colours

    def load(**options: Any) -> pyvips.Image:
        access = "random" if tiled else "sequential"
        image = load_with_vips(path, "tiff", page=index, access=access, unlimited=True, **options)
        return image[: max(1, image.bands - unused)] if unused else image

    reduced = tuple(partial(load, subifd=i) for i in range(len(tags.get(Tag.SubIFDs, ()))))
    planes = tags.get(Tag.PlanarConfiguration) == 2
    piece = tags[Tag.TileWidth] * tags.get(Tag.TileLength, 1) if tiled else 0
    if not tiled and (planes or compression != _UNCOMPRESSED):
        piece = size.width * min(size.height, tags.get(Tag.RowsPerStrip, size.height))
    whole = piece > 16_000_000  # each tile or strip is read in one go
    if depth == 1 and not tiled and (stretch := _stretch(tags)) != (1, 1):
        size = Size(size.width * stretch[0], size.height * stretch[1])
        return Scan(size, lambda: load().zoom(*stretch), orientation, whole)
    return Scan(size, load, orientation, whole, tiled and not whole, reduced if tiled else ())


def _stretch(tags: ImageFileDirectory_v2) -> tuple[int, int]:
    """How often to repeat columns and rows: a fax has 204 dots to the inch by 98, 196 or 391."""
    across, down = (float(tags.get(tag, 0)) for tag in (Tag.XResolution, Tag.YResolution))
    if not (0 < across < 4.5 * down and down < 4.5 * across):
        return 1, 1
    return max(1, round(down / across)), max(1, round(across / down))


def _is_level(scan: Scan, page: Scan, *, marked: bool) -> bool:
    """Some programs do not mark their levels, which then show by their size alone."""
    (width, height), full = scan.stored, page.stored
    if not (scan.tiled and page.tiled and width < full.width):
        return False
    shrink = full.width / width if marked else 2 ** round(math.log2(full.width / width))
    slack = 1 + max(1, height / width) if marked else 1
    fits = abs(full.width / shrink - width) <= 1 and abs(full.height / shrink - height) <= slack
    return shrink > 1 and fits
