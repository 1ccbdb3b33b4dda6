"""The libraries that decode pixels: libvips, and others for what its wheel cannot read."""

import os
import re
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyvips

from vps.images.pixels import from_array, from_pillow

_MOST_MAPPED = 80 << 20  # libvips maps a JPEG file whole, and mapped pages count as memory


def load_with_vips(path: Path, kind: str, **options: Any) -> pyvips.Image:
    pyvips.cache_set_max(0)  # its cache of operations would hold on to files and pixels
    if kind == "jpeg" and path.stat().st_size > _MOST_MAPPED:
        source = _piped(path)
    else:
        source = pyvips.Source.new_from_file(os.fsencode(path))
    # Decoders only warn of most damage, and then fill the gap with grey.
    options = {"access": "sequential", "fail_on": "warning"} | options
    return getattr(pyvips.Image, f"{kind}load_source")(source, **options)


def _piped(path: Path) -> pyvips.Source:
    """The feeding thread ends with the file, or when libvips drops its end of the pipe."""
    file, (outlet, inlet) = path.open("rb"), os.pipe()

    def feed() -> None:
        with suppress(OSError), file, os.fdopen(inlet, "wb") as pipe:
            shutil.copyfileobj(file, pipe)

    threading.Thread(target=feed, name="vps-pipe", daemon=True).start()
    source = pyvips.Source.new_from_descriptor(outlet)
    os.close(outlet)
    return source


def has_harmless_flaw(path: Path) -> bool:
    """Whether a JPEG's header has a slip, common in some phones, that libjpeg warns of."""
    with path.open("rb") as file:
        start = file.read(1 << 18)
    pyvips.cache_set_max(0)
    try:
        image = pyvips.Image.jpegload_buffer(
            start, access="sequential", fail_on="warning", shrink=8
        )
        pyvips.Region.new(image).fetch(0, 0, 1, 1)
    except pyvips.Error as error:
        return bool(re.search("Invalid SOS|extraneous bytes|JFIF revision", error.detail))
    return False


def open_with_pillow(path: Path, kind: str) -> Any:
    """Not by `Image.open`, whose own limit on pixels is global and lower than ours."""
    from PIL import BmpImagePlugin, Jpeg2KImagePlugin, TiffImagePlugin

    readers: dict[str, Any] = {
        "BMP": BmpImagePlugin.BmpImageFile,
        "JPEG 2000": Jpeg2KImagePlugin.Jpeg2KImageFile,
        "TIFF": TiffImagePlugin.TiffImageFile,
    }
    return readers[kind](path)


def load_with_pillow(path: Path, kind: str, page: int = 0) -> pyvips.Image:
    from PIL.Image import DecompressionBombError

    try:
        with open_with_pillow(path, kind) as picture:
            picture.seek(page)
            return from_pillow(picture)
    except DecompressionBombError:
        raise ValueError("its encoding is not supported at this size") from None


def load_with_tifffile(path: Path, page: int) -> pyvips.Image:
    import tifffile

    with path.open("rb") as handle, tifffile.TiffFile(handle, name="image") as file:
        directory = file.pages[page]
        array = directory.asarray(maxworkers=1)
    return from_array(np.moveaxis(array, 0, -1) if directory.axes == "SYX" else array)


def open_heic(path: Path) -> Any:
    import pillow_heif

    return pillow_heif.open_heif(path, convert_hdr_to_8bit=True)


def load_heic(path: Path, index: int) -> pyvips.Image:
    """One of the file's pictures, which libheif turns upright."""
    picture = open_heic(path)[index]
    image = from_array(np.array(picture)[:, : picture.size[0]])
    if picture.premultiplied_alpha and image.hasalpha():
        image = image.unpremultiply().cast("uchar")
    if profile := picture.info.get("icc_profile"):
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    return image
