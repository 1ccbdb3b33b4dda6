"""A page of pixels: decoded once, then cut into views."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyvips
from PIL import Image

from vps.geometry import Box, Size
from vps.images.backfill import Backfill
from vps.images.pixels import Pixels, field, from_array, return_memory, size_of, to_array
from vps.images.pyramid import SMALL, build_pyramid
from vps.images.tones import choose_tones, profile_of, to_srgb

Load = Callable[[], pyvips.Image]  # opens afresh, as most decoders read only once and in order

# EXIF orientations, as what makes a picture upright: transpose, then mirror across, then down.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_UPRIGHT = (False, False, False)


@dataclass(frozen=True)
class Scan:
    """What a file's header says of one page, and how to load it."""

    stored: Size  # before it is turned upright
    load: Load
    orientation: int = 1
    whole: bool = False  # the decoder holds every pixel in memory
    tiled: bool = False  # any part can be read without the rest
    reduced: tuple[Load, ...] = ()  # the file's own smaller tiled copies, largest first
    draft: Load | None = None  # at a half or a quarter of the size, where that is much quicker

    @classmethod
    def of(cls, load: Load, *, whole: bool = False) -> "Scan":
        header = load()
        whole = whole or bool(field(header, "interlaced"))
        return cls(size_of(header), load, field(header, "orientation") or 1, whole)

    @property
    def size(self) -> Size:
        transposed, _, _ = _TURNS.get(self.orientation, _UPRIGHT)
        return Size(*reversed(self.stored)) if transposed else self.stored

    @property
    def memory(self) -> int:
        """Roughly the bytes that decoding takes."""
        return self.stored.area * 8 if self.whole else self.stored.width * 2048


@dataclass(frozen=True)
class _Layer:
    shrink: tuple[float, float]
    size: Size
    crop: Callable[[Box], pyvips.Image]


class Raster:
    """Making one decodes the page, except for the layers that a tiled file can serve itself."""

    def __init__(self, scan: Scan, backfill: Backfill | None) -> None:
        self._scan, self._backfill = scan, backfill
        in_place = scan.tiled and scan.stored.area > SMALL
        loads = [scan.load, *scan.reduced] if in_place else [scan.draft or scan.load]
        images = [load() for load in loads]
        sizes = [size_of(image) for image in images]
        self._profile = profile_of(images[0])
        # The smallest copy that is still fine enough to show thin lines and bright spots.
        fine = loads[max(0, sum(size.area > SMALL for size in sizes) - 1)]
        tones = choose_tones(images[0], fine)

        def layer_in_file(load: Load, size: Size) -> _Layer:
            shrink = scan.stored.width / size.width, scan.stored.height / size.height
            return _Layer(shrink, size, lambda box: tones.apply(load().crop(*box[:2], *box.size)))

        self._layers = list(map(layer_in_file, loads, sizes))
        across, down = self._layers[-1].shrink
        if not in_place:
            self._layers = []
        if backfill:
            across = down = round(across)  # a draft drops the odd rows and columns
            self._layers.append(_Layer((1, 1), backfill.size, backfill.crop))
            if across > 2:
                self._layers.append(_Layer((2, 2), backfill.size.scaled(0.5), backfill.crop_halved))
        self._late = list(self._layers) if backfill else []
        levels = build_pyramid(tones.apply(images.pop()), keep_first=not in_place)
        if scan.stored.area > 25 * SMALL:
            return_memory()
        for factor, level in levels.items():
            self._layers.append(_Layer((across * factor, down * factor), level.size, level.crop))
        self.weight = sum(level.bytes // (16 if level.large else 1) for level in levels.values())

    async def ready(self, box: Box, size: Size) -> None:
        """Waits until the pixels that `draw` will need are decoded."""
        box, size = self._as_stored(box, size)
        if self._backfill and self._layer(box, size) in self._late:
            await self._backfill.reach(min(box.y2 + 2, self._scan.stored.height))

    def draw(self, box: Box, size: Size) -> Pixels:
        transposed, mirrored, flipped = _TURNS.get(self._scan.orientation, _UPRIGHT)
        image = self._resample(*self._as_stored(box, size))
        if transposed:
            image = from_array(to_array(image)).rot90().fliphor()
        image = image.fliphor() if mirrored else image
        image = image.flipver() if flipped else image
        return to_array(to_srgb(image, self._profile))

    def _as_stored(self, box: Box, size: Size) -> tuple[Box, Size]:
        transposed, mirrored, flipped = _TURNS.get(self._scan.orientation, _UPRIGHT)
        (x1, y1, x2, y2), (width, height) = box, self._scan.size
        if mirrored:
            x1, x2 = width - x2, width - x1
        if flipped:
            y1, y2 = height - y2, height - y1
        if transposed:
            return Box(y1, x1, y2, x2), Size(size.height, size.width)
        return Box(x1, y1, x2, y2), size

    def _layer(self, box: Box, size: Size) -> _Layer:
        """The smallest layer that has at least the pixels asked for."""
        shrink = max(1, min(box.width / size.width, box.height / size.height))
        return [layer for layer in self._layers if min(layer.shrink) <= shrink][-1]

    def _resample(self, box: Box, size: Size) -> pyvips.Image:
        layer = self._layer(box, size)
        x1, x2 = _span(box.x1, box.x2, layer.shrink[0], layer.size.width)
        y1, y2 = _span(box.y1, box.y2, layer.shrink[1], layer.size.height)
        return resize(layer.crop(Box(x1, y1, x2, y2)), size)


def _span(start: int, end: int, shrink: float, length: int) -> tuple[int, int]:
    first = min(round(start / shrink), length - 1)
    return first, min(max(math.floor(end / shrink + 0.5), first + 1), length)


def resize(image: pyvips.Image, size: Size) -> pyvips.Image:
    """Lanczos to shrink and bicubic to enlarge, with the edges of both sizes aligned."""
    if image.height > size.height:
        image = image.reducev(image.height / size.height, gap=2)
    if image.width > size.width:
        image = image.reduceh(image.width / size.width, gap=2)
    if size_of(image) == size:
        return image
    # Pillow's bicubic filter works along one axis at a time, in under half of libvips' time.
    pixels = to_array(image)
    picture = Image.fromarray(pixels[..., 0] if image.bands == 1 else pixels)
    return from_array(np.asarray(picture.resize(size, Image.Resampling.BICUBIC)))
