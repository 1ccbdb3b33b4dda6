"""grid_search: readers inspect all tiles of a region at once."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import Field

from vps.errors import InputError, ModelFailure, Outage
from vps.geometry import LARGEST_GRID, SMALLEST_GRID, covering, grid, grid_shape
from vps.images import Region
from vps.models import ToolCall
from vps.search.budget import OverBudget, reading_tokens
from vps.search.episode import GridStarted, Step, Tile
from vps.search.pages import Page, ranges
from vps.search.readers import read_tile
from vps.search.report import dense_report, full_report
from vps.search.state import Search, together
from vps.search.tools import Arguments, BadCall, Numbers, Tool, locate

log = logging.getLogger(__name__)

TILES_ACROSS_PAGES = 72  # for one call that names no page


def _n_from(least: int) -> Any:
    description = f"Tiles along each side, from {least} to {LARGEST_GRID}."
    return Field(ge=least, le=LARGEST_GRID, description=description)


class GridSearch(Arguments):
    """Split the image into n×n tiles, and have a reader inspect each one in detail, all at once.
    Returns what every reader saw, with boxes."""

    n: int = _n_from(SMALLEST_GRID)
    box: Numbers | None = Field(None, description="Search only this box, to see finer detail.")
    query: str | None = Field(None, description="What to look for. Readers also see the question.")
    page: int | None = Field(
        None, description="The page's number. Without it, the next unsearched pages are searched."
    )


class GuidedGridSearch(GridSearch):
    __doc__ = GridSearch.__doc__

    n: int = _n_from(2)


def grid_tool(search: Search) -> Tool:
    settings = search.settings
    offered = {"box": settings.regions, "query": settings.queries, "page": len(search.pages) > 1}
    arguments = GuidedGridSearch if search.episode.strategy == "guided" else GridSearch
    without = frozenset(name for name in offered if not offered[name])
    return Tool("grid_search", arguments, grid_search, without)


async def grid_search(search: Search, arguments: GridSearch, step: Step) -> None:
    n, step.query = arguments.n, (arguments.query or "").strip() or None
    waiting: list[Page] = []
    if len(search.pages) > 1 and arguments.page is None and arguments.box is None:
        pages = _unsearched(search, step.query) or list(search.pages.values())
        count = max(1, min(TILES_ACROSS_PAGES, search.budget.reader_calls_left) // n**2)
        regions, waiting = [page.whole for page in pages[:count]], pages[count:]
        if waiting and (count + 1) * n**2 <= TILES_ACROSS_PAGES:
            search.budget.note_cut("reader_calls")
    else:
        boxes = [] if arguments.box is None else [arguments.box]
        regions = [locate(search, step, arguments.page, boxes)]
    tiles = [tile for region in regions for tile in grid_tiles(search, region, n)]
    try:
        await _read(search, tiles, step)
    except OverBudget as shortage:
        raise BadCall(f"this grid {shortage}; use a smaller n, zoom in, or answer") from None
    rest = f"\nNot searched yet: pages {ranges(p.number for p in waiting)}." if waiting else ""
    whole = full_report if search.settings.report == "full" else partial(dense_report, quote=None)
    step.text, step.brief = whole(search, tiles) + rest, dense_report(search, tiles) + rest


def grid_tiles(search: Search, region: Region, n: int) -> list[Tile]:
    # A main model counts on n by n where it can. The guided procedure does not.
    size = region.box.size
    shape = grid_shape(size, n, 1) if search.episode.strategy == "guided" else grid_shape(size, n)
    return _cut(
        search, region, *(shape if search.settings.strips else (n, n)), search.settings.overlap
    )


async def sweep(search: Search, query: str | None = None) -> Step:
    """Read every part of every page at full resolution, as `thorough` asks."""
    family = search.models["reader"].family
    tiles = []
    for page in search.pages.values():
        shape = covering(page.whole.box.size, search.tile_side, search.settings.overlap)
        tiles += _cut(search, page.whole, *shape)
    log.info("A thorough search takes %s reader calls.", f"{len(tiles):,}")
    search.budget.widen(len(tiles), reading_tokens([tile.view for tile in tiles], family))
    call = ToolCall(id=f"sweep{len(search.episode.steps)}", name="grid_search", arguments="{}")
    step, started = Step(turn=search.turn, call=call, query=query), search.budget.seconds
    try:
        await _read(search, tiles, step)
        step.text, step.brief = dense_report(search, tiles, None), dense_report(search, tiles)
    except OverBudget as shortage:
        raise InputError(f"A thorough search {shortage}; raise the limits that you set.") from None
    finally:
        step.seconds = search.budget.seconds - started
        search.emit(step)
    return step


def _unsearched(search: Search, query: str | None) -> list[Page]:
    steps = (step for step in search.episode.steps if step.query == query)
    done = {search.page_of(tile.view.region).number for step in steps for tile in step.tiles}
    return [page for page in search.pages.values() if page.number not in done]


def _cut(search: Search, region: Region, rows: int, columns: int, overlap: float) -> list[Tile]:
    page = f"p{search.page_of(region).number}" if len(search.pages) > 1 else ""
    return [
        Tile(id=f"{page}r{r}c{c}", view=search.detail("reader", region.at(box), search.tile_pixels))
        for r, row in enumerate(grid(region.box, rows, columns, overlap), 1)
        for c, box in enumerate(row, 1)
    ]


async def _read(search: Search, tiles: Sequence[Tile], step: Step) -> None:
    """Fill in the tiles' records, reading only those that were not read before."""
    new = {tile.view: tile for tile in tiles if (tile.view, step.query) not in search.readings}
    errors: list[ModelFailure | Outage] = []

    async def fill(tile: Tile) -> None:
        try:
            tile.record = await readings[tile.view]
        except (ModelFailure, Outage) as error:
            tile.error = str(error)
            errors.append(error)
            if len(errors) > len(tiles) / 2:  # an answer from the rest would be a guess
                raise next((e for e in errors if isinstance(e, Outage)), error) from None
        finally:
            if tile.record is None:
                search.readings.pop((tile.view, step.query), None)  # a repeat tries it again
        search.emit(tile)

    tokens = reading_tokens(list(new), search.models["reader"].family)
    with search.budget.reading(len(new), tokens):
        step.tiles, step.remembered = list(tiles), not new
        search.emit(GridStarted([tile.view for tile in tiles]))
        for view, tile in new.items():
            reading = asyncio.create_task(read_tile(search, tile, step.query))
            search.readings[view, step.query] = reading
        readings = {tile.view: search.readings[tile.view, step.query] for tile in tiles}
        await together(map(fill, tiles))
