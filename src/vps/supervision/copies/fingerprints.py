"""What is kept of a picture to know it again. Of a document, that is its first page."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyvips
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn

from vps.images.formats import check_limits, identify, read_scans, reading
from vps.images.pixels import from_array, size_of, strips
from vps.images.tones import choose_tones

DRAFT_ERROR = 2  # bits by which a draft's pHash may miss the true one

_SIDE = 32
_DRAFT_SIDE = 200
# A draft moves a frequency by about 25. With four this near their median, two swaps are in reach.
_SHAKY = 80


class Fingerprint(NamedTuple):
    phash: int
    rgb: str | None  # a digest of the upright pixels; None if only a draft was decoded


def fingerprint(path: Path, name: str, *, draft: bool) -> Fingerprint:
    """Without `draft`, the pHash is the imagehash library's, bit for bit."""
    with reading(name):
        image, shrunk = _upright(path, name, draft)
        digest, rows = hashlib.sha256(repr(tuple(size_of(image))).encode()), []
        # Pillow resizes across and then down, so strips give what the whole picture would.
        for strip in _strips(image):
            if not shrunk:
                digest.update(strip.tobytes())
            grey = strip.convert("L").resize((_SIDE, strip.height), Image.Resampling.LANCZOS)
            rows.append(np.asarray(grey))
    small = Image.fromarray(np.concatenate(rows)).resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
    lowest = dctn(np.asarray(small, float))[:8, :8].ravel()
    middle = np.sort(lowest)[30:34]
    if shrunk and middle[-1] - middle[0] < _SHAKY:
        return fingerprint(path, name, draft=False)
    phash = int.from_bytes(np.packbits(lowest > np.median(lowest)).tobytes())
    return Fingerprint(phash, None if shrunk else digest.hexdigest())


def thumbnail(path: Path, name: str) -> NDArray[np.uint8]:
    """64 × 64 × 3."""
    with reading(name):
        rows = [
            np.asarray(strip.resize((64, strip.height), Image.Resampling.BILINEAR))
            for strip in _strips(_upright(path, name, draft=True)[0])
        ]
    whole = Image.fromarray(np.concatenate(rows))
    return np.asarray(whole.resize((64, 64), Image.Resampling.BILINEAR))


def _strips(image: pyvips.Image) -> Iterator[Image.Image]:
    for strip in strips(image if image.bands == 3 else image.bandjoin([image, image])):
        yield Image.fromarray(strip)


def _upright(path: Path, name: str, draft: bool) -> tuple[pyvips.Image, bool]:
    """The pixels and whether they are shrunk. No colour profile applies: copies often lose it."""
    kind = identify(path, name)
    if kind == "pdf":
        from vps.images.pdf import Pdf

        with closing(Pdf(path, name, 150)) as pdf:
            return from_array(pdf.draw(1, pdf.sizes[0].box, pdf.sizes[0].within(4 << 20))), False
    scan = read_scans(path, name, kind)[0]
    check_limits(scan, name)
    shrinks = (8, 4, 2) if draft and kind == "jpg" else ()
    shrink = next((n for n in shrinks if min(scan.stored) >= n * _DRAFT_SIDE), None)
    load = partial(scan.load, shrink=shrink) if shrink else scan.load  # type: ignore[call-arg]
    image = load()
    image = choose_tones(image, load).apply(image)
    if scan.orientation != 1:
        image = image.copy_memory().copy()
        image.set_type(pyvips.GValue.gint_type, "orientation", scan.orientation)
        image = image.autorot()
    return image, bool(shrink)
