"""Moves pixels between libvips, NumPy and Pillow."""

import ctypes
import platform
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyvips
from numpy.typing import NDArray
from pyvips.vimage import FORMAT_TO_TYPESTR

from vps.geometry import Size
from vps.images.workers import checkpoint

if TYPE_CHECKING:
    import PIL.Image

Pixels: TypeAlias = NDArray[np.uint8]  # height × width × bands

_STRIP_BYTES = 1 << 20  # small enough to stay in the CPU's cache


def size_of(image: pyvips.Image) -> Size:
    return Size(image.width, image.height)


@cache
def _reuse_memory() -> None:
    """glibc keeps freed blocks up to the largest it has freed, and hands larger ones back.

    Without this, every strip comes as fresh pages from the kernel, which halves the speed.
    """
    np.empty(8 * _STRIP_BYTES, np.uint8)


def return_memory() -> None:
    """glibc would keep a huge picture's decoding buffers, where no other thread can use them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def strips(image: pyvips.Image) -> Iterator[NDArray[Any]]:
    """Computes `image` from top to bottom on this thread, and stops when the work is cancelled."""
    (width, height), bands = size_of(image), image.bands
    kind = np.dtype(FORMAT_TO_TYPESTR[image.format])
    rows = max(16, _STRIP_BYTES // (width * bands * kind.itemsize) // 16 * 16)
    _reuse_memory()
    region = pyvips.Region.new(image)
    for top in range(0, height, rows):
        checkpoint()
        data = region.fetch(0, top, width, min(rows, height - top))
        yield np.frombuffer(data, kind).reshape(-1, width, bands)


def to_array(image: pyvips.Image) -> Pixels:
    pixels, top = np.empty((image.height, image.width, image.bands), np.uint8), 0
    for strip in strips(image):
        pixels[top : top + len(strip)] = strip
        top += len(strip)
    return pixels


def from_array(array: NDArray[Any]) -> pyvips.Image:
    """One or two bands are grey and three or four RGB; the second or fourth is alpha."""
    if array.dtype == bool:
        array = array.astype(np.uint8) * 255
    name = array.dtype.name if array.dtype.kind in "ui" and array.itemsize <= 4 else "float32"
    array = np.ascontiguousarray(np.atleast_3d(array), name)
    grey, colour = ("grey16", "rgb16") if name == "uint16" else ("b-w", "srgb")
    return pyvips.Image.new_from_array(array, interpretation=grey if array.shape[2] < 3 else colour)


def from_pillow(picture: "PIL.Image.Image") -> pyvips.Image:
    """The same pixels, with their colour profile and orientation."""
    picture.load()
    profile, orientation = picture.info.get("icc_profile"), picture.getexif().get(0x0112)
    deep = picture.mode.startswith(("I", "F"))
    if picture.has_transparency_data and not deep:
        picture = picture.convert("RGBA")
    elif picture.mode not in ("L", "RGB", "CMYK") and not deep:
        picture = picture.convert("RGB")
    image = from_array(np.asarray(picture))
    if picture.mode == "CMYK":
        image = image.copy(interpretation="cmyk")
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    if orientation in range(2, 9):
        image.set_type(pyvips.GValue.gint_type, "orientation", orientation)
    return image


def field(image: pyvips.Image, name: str) -> Any:
    """A piece of metadata, or None."""
    return image.get(name) if image.get_typeof(name) else None


def encode_jpeg(pixels: Pixels) -> bytes:
    # Colour is kept at full resolution: halving it smears small red or blue text.
    return bytes(from_array(pixels).jpegsave_buffer(Q=90, subsample_mode="off", keep="none"))
