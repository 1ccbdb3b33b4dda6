"""Decoded pixels at full size, half size and so on, kept in memory or in temporary files."""

import mmap
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakSet

import numpy as np
import pyvips

from vps.geometry import Box, Size
from vps.images.pixels import Pixels, from_array, size_of, strips, to_array
from vps.images.scratch import Scratch

SMALL = 4_000_000  # pixels; any view is cut from so few in milliseconds
_IN_MEMORY = 32 << 20
_ALL_IN_MEMORY = 512 << 20  # for all open pictures, of which a server has many
_WINDOW = 8 << 20

_resident: WeakSet["Level"] = WeakSet()
_placing = threading.Lock()


class Level:
    """Rows of pixels, appended from the top."""

    def __init__(self, size: Size, bands: int) -> None:
        self.size, self._shape, self.rows = size, (size.height, size.width, bands), 0
        self.bytes = size.area * bands
        self.large = self.bytes > _IN_MEMORY
        with _placing:
            room = _ALL_IN_MEMORY - sum(level.bytes for level in _resident)
            if in_memory := not self.large and self.bytes <= room:
                _resident.add(self)
        self._store = np.empty(self._shape, np.uint8) if in_memory else Scratch(self.bytes)

    def append(self, strip: Pixels) -> None:
        if isinstance(self._store, Scratch):
            self._store.write(strip.data)
        else:
            self._store[self.rows : self.rows + len(strip)] = strip
        self.rows += len(strip)

    def crop(self, box: Box) -> pyvips.Image:
        if not isinstance(self._store, Scratch):
            return from_array(self._store).crop(box.x1, box.y1, *box.size)
        _, width, bands = self._shape
        pixels, line = np.empty((box.height, box.width, bands), np.uint8), width * bands
        step = max(1, _WINDOW // line)
        for top in range(0, box.height, step):  # a window at a time: mapped pages count as memory
            part = pixels[top : top + step]
            start = (box.y1 + top) * line
            skip = start % mmap.ALLOCATIONGRANULARITY
            length, file = skip + len(part) * line, self._store.file.fileno()
            with mmap.mmap(file, length, access=mmap.ACCESS_READ, offset=start - skip) as window:
                shape = len(part), width, bands
                part[:] = np.ndarray(shape, np.uint8, window, skip)[:, box.x1 : box.x2]
        return from_array(pixels)


def build_pyramid(image: pyvips.Image, *, keep_first: bool) -> dict[int, Level]:
    """Reads `image` once. Returns its levels, by how many times smaller they are."""
    sizes = [size_of(image)]
    while sizes[-1].area > SMALL:
        sizes.append(Size(*((side + 1) // 2 for side in sizes[-1])))
    levels = {2**i: Level(size, image.bands) for i, size in enumerate(sizes) if i or keep_first}
    spare: dict[int, Pixels] = {}  # an odd row waits for its partner
    seen = dict.fromkeys(range(len(sizes)), 0)

    def store(strip: Pixels) -> None:
        for i, size in enumerate(sizes):
            if 2**i in levels:
                levels[2**i].append(strip)
            if i + 1 == len(sizes):
                return
            seen[i] += len(strip)
            if i in spare:
                strip = np.concatenate([spare.pop(i), strip])
            if len(strip) % 2 and seen[i] < size.height:
                strip, spare[i] = strip[:-1], strip[-1:]
            if not len(strip):
                return
            strip = to_array(from_array(strip).shrink(2, 2, ceil=True))

    if len(sizes) == 1:
        for strip in strips(image):
            store(strip)
    else:
        _overlap(strips(image), store)
    return levels


def _overlap(decoded: Iterable[Pixels], store: Callable[[Pixels], None]) -> None:
    """Stores each strip on a second thread while the next is decoded."""
    with ThreadPoolExecutor(1, "vps-pyramid") as helper:
        pending: list[Future[None]] = []
        for strip in decoded:
            pending.append(helper.submit(store, strip))
            if len(pending) > 3:
                pending.pop(0).result()
        for future in pending:
            future.result()
