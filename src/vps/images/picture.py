"""An opened image or document."""

import asyncio
import hashlib
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from vps.background import shared
from vps.errors import writing
from vps.geometry import Box, Size
from vps.images.backfill import Backfill
from vps.images.formats import check_limits, identify, is_animated, read_scans, reading
from vps.images.inputs import ImageInput, Original, fetch, legible
from vps.images.pages import choose_pages
from vps.images.pixels import Pixels, encode_jpeg
from vps.images.raster import Raster, Scan
from vps.images.records import Source, View
from vps.images.workers import Memo, Workers, decoders, renderers

if TYPE_CHECKING:
    from vps.images.pdf import Pdf

T = TypeVar("T")

# One cache for all pictures, so that it does not grow with the number that are open.
_jpegs: Memo[bytes] = Memo(32 << 20, len)
_pixels: Memo[Pixels] = Memo(24 << 20, lambda pixels: pixels.nbytes)


class Picture:
    """Made by `open_picture`. Its methods may be awaited from any loop, many at once."""

    source: Source

    def __init__(self, original: Original, pages: str | None, dpi: int) -> None:
        self._original, name = original, original.name
        self._kind = identify(original.path, name)
        self._pdf: Pdf | None = None
        self._scans: list[Scan] = []
        if self._kind == "pdf":
            from vps.images import pdf

            self._pdf = pdf.Pdf(original.path, name, dpi)
        else:
            self._scans = read_scans(original.path, name, self._kind)
        sizes = self._pdf.sizes if self._pdf else [scan.size for scan in self._scans]
        self._sizes = {page: sizes[page - 1] for page in choose_pages(pages, len(sizes), name)}
        for page in self._sizes if self._scans else ():
            check_limits(self._scans[page - 1], name)
        self._animated = is_animated(original.path, self._kind)
        self._rasters: Memo[Raster] = Memo(256 << 20, lambda raster: raster.weight)
        self._backfill: Backfill | None = None
        self._key = object()
        self._closed = False

    @property
    def vector(self) -> bool:
        """Whether views are drawn from vectors, so that enlarging one gains detail."""
        return self._pdf is not None

    async def pixels(self, view: View) -> Pixels:
        """Height × width × 3, in sRGB."""
        render = partial(self._render, view, lambda pixels: pixels)
        return (await shared(_pixels.get(self._key, view, render))).copy()

    async def jpeg(self, view: View) -> bytes:
        return await shared(_jpegs.get(self._key, view, partial(self._render, view, encode_jpeg)))

    async def text(self, page: int) -> str:
        """A PDF page's text layer; other pictures have none."""
        self._check_page(page)
        if not self._pdf:
            return ""
        return await shared(_read(renderers, self._original, partial(self._pdf.text, page)))

    async def save(self, folder: str | Path) -> Path:
        """A file that opens as this source: its own, or else an exact copy made in `folder`."""
        if self.source.path:
            return Path(self.source.path)
        self._check_open()
        path = Path(folder) / f"{self.source.sha256[:16]}.{self._kind}"
        await shared(decoders.run(partial(_copy, self._original, path)))
        return path

    def close(self) -> None:
        self._closed = True
        for memo in (_jpegs, _pixels, self._rasters):
            memo.forget(self._key)
        for part in (self._pdf, self._backfill):
            if part:
                part.close()
        self._original.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"{self._original.name} has been closed")

    def _check_page(self, page: int) -> None:
        self._check_open()
        if page not in self._sizes:
            raise ValueError(f"page {page} of {self._original.name} is not open")

    async def _raster(self, page: int) -> Raster:
        scan = self._scans[page - 1]
        if scan.draft and not self._backfill:
            self._backfill = Backfill(scan.load, scan.stored)
        job = partial(Raster, scan, self._backfill)
        decode = partial(_read, decoders, self._original, job, scan.memory)
        return await self._rasters.get(self._key, page, decode)

    async def _render(self, view: View, finish: Callable[[Pixels], T]) -> T:
        page, box = view.region.page, view.region.box
        self._check_page(page)
        size = self.source.pages[page]
        if box.intersection(size.box) != box or min(view.size) < 1:
            raise ValueError(f"{view} is empty or outside its page of {size}")
        # A stored source may count a fax's pixels as they lie in the file, before their doubling.
        across, down = self._sizes[page].width / size.width, self._sizes[page].height / size.height
        box = Box.around(box.x1 * across, box.y1 * down, box.x2 * across, box.y2 * down)
        draw: Callable[[Box, Size], Pixels]
        if self._pdf:
            draw = partial(self._pdf.draw, page)
        else:
            raster = await self._raster(page)
            with reading(self._original.name):
                await raster.ready(box, view.size)
            draw = raster.draw
        memory = 3 * min(box.area, 4 * view.size.area) + 6 * view.size.area
        return await _read(renderers, self._original, lambda: finish(draw(box, view.size)), memory)


async def open_picture(
    image: ImageInput, *, pages: str | None = None, dpi: int = 300, decode: bool = True
) -> Picture:
    """Opens `image` and decodes its first chosen page, so that damage shows at once.

    Without `decode`, pixels wait for the first view, for a caller that may need only the `source`.
    """
    return await shared(_open(image, pages, dpi, decode))


async def page_sizes(
    image: ImageInput, *, pages: str | None = None, dpi: int = 300
) -> tuple[dict[int, Size], bool]:
    """The chosen pages' sizes, from headers alone, and whether they are drawn from vectors."""
    with await shared(_read_header(image, pages, dpi)) as picture:
        return picture._sizes, picture.vector


async def _read_header(image: ImageInput, pages: str | None, dpi: int) -> Picture:
    original = await fetch(image)
    try:
        return await _read(decoders, original, partial(Picture, original, pages, dpi))
    except BaseException:
        original.close()
        raise


async def _open(image: ImageInput, pages: str | None, dpi: int, decode: bool) -> Picture:
    picture = await _read_header(image, pages, dpi)
    original = picture._original
    hashing = asyncio.create_task(_read(decoders, original, original.sha256))
    try:
        if decode and not picture.vector:
            await picture._raster(min(picture._sizes))
        digest = await hashing
    except BaseException:
        hashing.cancel()
        picture.close()
        raise
    identity = hashlib.sha256(f"{digest} {dpi}".encode()).hexdigest() if picture.vector else digest
    path = str(original.path)
    picture.source = Source(
        id=identity[:16],
        sha256=digest,
        name=original.name,
        path=None if original.scratch or legible(path) != path else path,
        pages=picture._sizes,
        dpi=dpi if picture.vector else None,
        animated=picture._animated,
    )
    return picture


async def _read(workers: Workers, original: Original, job: Callable[[], T], memory: int = 0) -> T:
    return await workers.run(reading(original.name)(job), memory)


def _copy(original: Original, path: Path) -> None:
    unfinished = path.with_name(f".{uuid.uuid4().hex}.part")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with unfinished.open("wb") as file:
                file.writelines(original.chunks())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
