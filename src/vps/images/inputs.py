"""Brings every kind of input to one form: a file that decoders can open."""

import asyncio
import hashlib
import os
import re
import stat
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union
from urllib.parse import unquote, urlsplit

import numpy as np
import pyvips
from numpy.typing import NDArray
from pybase64 import b64decode

from vps.errors import InputError
from vps.images import limits
from vps.images.formats import reading
from vps.images.pixels import from_array, from_pillow, size_of
from vps.images.scratch import NamedScratch
from vps.images.workers import checkpoint, decoders

if TYPE_CHECKING:
    import httpx2
    import PIL.Image

ImageInput: TypeAlias = Union[
    str, os.PathLike[str], bytes, "PIL.Image.Image", NDArray[Any], "Original"
]

WEB_URL = re.compile(r"https?://", re.I)
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.I)
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Original:
    name: str
    path: Path
    scratch: NamedScratch | None = None  # holds what came without a path

    def chunks(self) -> Iterable[bytes]:
        with self.path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                checkpoint()
                yield chunk

    def close(self) -> None:
        if self.scratch:
            self.scratch.close()

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()


async def fetch(image: ImageInput) -> Original:
    if isinstance(image, Original):
        return image
    if isinstance(image, str) and WEB_URL.match(image):
        return await download(image)
    return await decoders.run(lambda: _gather(image))


def _gather(image: ImageInput) -> Original:
    if isinstance(image, str) and image[:5].lower() == "data:":
        return spool("image", [read_data_url("The image", image)])
    if isinstance(image, str | os.PathLike):
        return _find(Path(image))
    if isinstance(image, bytes | bytearray | memoryview):
        return spool("image", [memoryview(image)])
    with reading("The image"):
        pixels = _wrap(image)
    limits.check_size("The image", size_of(pixels), limits.PIXELS)
    scratch = NamedScratch(size_of(pixels).area * pixels.bands)
    pixels.tiffsave(os.fspath(scratch.path), bigtiff=size_of(pixels).area > 100_000_000)
    return Original("image", scratch.path, scratch)


def read_data_url(name: str, url: str) -> bytes:
    if start := _DATA_URL.match(url):
        # The decoder skips what is not in its alphabet, which would shift all that follows.
        digits = unquote(url[start.end() :]).replace("-", "+").replace("_", "/")
        with suppress(ValueError):
            return b64decode(digits + "==")
    raise InputError(f"{name} must be a base64 data: URL, such as data:image/png;base64,DATA.")


def legible(path: str | Path) -> str:
    """A name in an old encoding, as text that can be printed and stored."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _find(path: Path) -> Original:
    try:
        path = path.expanduser()
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"{path} is a folder; name an image or a PDF in it.")
        if stat.S_ISREG(mode):
            return Original(legible(path.name), path.resolve())
        return spool("image", Original(path.name, path).chunks())  # a pipe reads only once
    except FileNotFoundError:
        raise InputError(f"There is no file {path}; check the path.") from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {str(path)[:200]} ({cause}); check the path.") from None


def spool(name: str, chunks: Iterable[bytes | memoryview]) -> Original:
    scratch = NamedScratch()
    for chunk in chunks:
        _check_length(name, scratch.file.tell() + len(chunk))
        scratch.write(chunk)
    return Original(name, scratch.path, scratch)


async def receive(name: str, chunks: AsyncIterable[bytes], length: int) -> Original:
    """Like `spool`, from a network. `length` is what was announced, or 0."""
    _check_length(name, length)
    scratch = NamedScratch(length)
    try:
        async for chunk in chunks:
            _check_length(name, scratch.file.tell() + len(chunk))
            await asyncio.to_thread(scratch.write, chunk)
    except BaseException:
        scratch.close()
        raise
    return Original(name, scratch.path, scratch)


def _wrap(image: object) -> pyvips.Image:
    from PIL import Image

    if isinstance(image, Image.Image):
        if 0 in image.size:
            raise InputError("The image has no pixels; check the crop that made it.")
        return from_pillow(image)
    if not hasattr(image, "__array__"):
        raise InputError(
            f"A {type(image).__name__} is not an image; "
            "give a path, a URL, bytes, a PIL image or an array."
        )
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        array = array.transpose(1, 2, 0)  # bands first, as torch and rasterio have it
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if not (shaped and array.size and array.dtype.kind in "buif"):
        raise InputError(
            f"An array of {array.dtype} with shape {array.shape} is not an image; "
            "give numbers as height × width, or height × width × 1 to 4 bands."
        )
    return from_array(array)


def _check_length(name: str, length: int) -> None:
    if length > limits.DOWNLOAD_BYTES:
        raise InputError(
            f"{name} is over the limit of {limits.DOWNLOAD_BYTES / 1e9:g} GB for downloads "
            "and pipes; save it as a file and give its path."
        )


async def download(url: str, transport: "httpx2.AsyncBaseTransport | None" = None) -> Original:
    """`transport` is for a caller that restricts where URLs may lead."""
    import httpx2

    try:
        parts = urlsplit(url)
    except ValueError:
        raise InputError("The image's URL is malformed; check it.") from None
    # Credentials and signed queries are secrets, and httpx's own messages may quote them.
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    name = unquote(parts.path).rstrip("/").rpartition("/")[2] or parts.hostname or "image"
    try:
        async with (
            asyncio.timeout(limits.DOWNLOAD_SECONDS),
            httpx2.AsyncClient(follow_redirects=True, timeout=30, transport=transport) as client,
            client.stream("GET", url, headers={"User-Agent": "visual-parallel-search"}) as response,
        ):
            if not response.is_success:
                status = response.status_code
                raise InputError(f"Cannot download {shown} (HTTP {status}); check the address.")
            length = int(response.headers.get("content-length", 0))
            return await receive(name, response.aiter_bytes(_CHUNK), length)
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError) as error:
        cause = "the address is malformed or redirects without end"
        if isinstance(error, httpx2.TimeoutException | TimeoutError):
            cause = "it took too long"
        elif isinstance(error, httpx2.ConnectError):
            cause = f"no connection: {error}"
        elif isinstance(error, httpx2.NetworkError | httpx2.ProtocolError | httpx2.DecodingError):
            cause = "it was cut off"
        raise InputError(f"Cannot download {shown} ({cause}); check the address.") from None
