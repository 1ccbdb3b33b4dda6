"""Decodes a large JPEG's full-size pixels while its first views are already being read."""

import asyncio
from collections.abc import Callable

import numpy as np
import pyvips

from vps.geometry import Box, Size
from vps.images.pixels import from_array, strips, to_array
from vps.images.pyramid import Level
from vps.images.tones import Tones
from vps.images.workers import Workers

_workers = Workers(2, 256 << 20)


class Backfill:
    """Make it on the shared loop; it starts at once."""

    def __init__(self, load: Callable[[], pyvips.Image], size: Size) -> None:
        self.size = size
        self._level: Level | None = None
        self._progress = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.create_task(_workers.run(lambda: self._decode(load)))
        self._task.add_done_callback(self._ended)

    def _decode(self, load: Callable[[], pyvips.Image]) -> None:
        image = Tones().apply(load())
        level = self._level = Level(self.size, image.bands)
        for strip in strips(image):
            level.append(strip)
            self._loop.call_soon_threadsafe(self._progress.set)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or task.exception():
            self._level = None
        self._progress.set()

    async def reach(self, row: int) -> None:
        """Waits for the rows above `row`, or raises what stopped their decoding."""
        while not self._level or self._level.rows < row:
            if self._task.done():
                raise self._failure()
            self._progress.clear()
            await self._progress.wait()

    def _failure(self) -> BaseException:
        failed = self._task.done() and not self._task.cancelled() and self._task.exception()
        return failed or ValueError("it has been closed")

    def crop(self, box: Box) -> pyvips.Image:
        if not (level := self._level):
            raise self._failure()
        return level.crop(box)

    def crop_halved(self, box: Box) -> pyvips.Image:
        """`box` of the picture at half its size, made a band at a time to spare memory."""
        bands = []
        for top in range(box.y1, box.y2, 64):
            band = Box(2 * box.x1, 2 * top, 2 * box.x2, 2 * min(top + 64, box.y2))
            bands.append(to_array(self.crop(band).shrink(2, 2)))
        return from_array(np.concatenate(bands))

    def close(self) -> None:
        """Stops the decoding, from any thread."""
        self._level = None
        self._loop.call_soon_threadsafe(self._task.cancel)
