"""The search's own tools, for an assistant that takes the main model's place."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from vps.errors import InputError
from vps.geometry import Coordinates
from vps.images import Picture, View
from vps.models import FunctionModel, Model, Request, ToolCall, family_of
from vps.search import Agent, Search
from vps.search.episode import Step
from vps.search.grid import grid_tiles, grid_tool
from vps.search.pages import Page, ranges
from vps.search.prompting import Prompts
from vps.search.report import place, sharpness
from vps.search.tools import BadCall, locate, use_tool
from vps.search.zoom import zoom_tool
from vps.serving.mcp import results
from vps.serving.mcp.results import Content
from vps.settings import Settings

# Assistants shrink anything larger than Claude takes before their model sees it.
_ASSISTANT = replace(family_of("claude"), frame="pixels")


class _InOriginalPixels(Search):
    """The assistant writes boxes as users see them, so that every tool shares one frame."""

    def coordinates(self, page: Page) -> Coordinates:
        return Coordinates("pixels", page.whole.box, page.whole.box.size)


class Steering:
    def __init__(self, settings: Settings, reader: Model | None) -> None:
        assistant = FunctionModel(_never_called, name="the assistant", family=_ASSISTANT)
        own = {"strategy": "grid", "tools": [], "regions": True, "queries": True}
        settings = settings.model_copy(update=own)
        self._looking = Agent(settings, main=assistant, reader=assistant)
        self._reading = reader and Agent(settings, main=assistant, reader=reader)
        self._prompts = Prompts(settings.prompts)

    async def overview(self, picture: Picture, page: int) -> Content:
        search, source = self._search(self._looking, picture, page), picture.source
        width, height = source.pages[page]
        what = f"Page {page} of pages {ranges(source.pages)}" if len(source.pages) > 1 else "It"
        dpi = f" at {source.dpi} dpi" if source.dpi else ""

        def label(_: int, view: View) -> str:
            return (
                f"{what} is {width}×{height} pixels{dpi}, shown here at {view.size.width}×"
                f"{view.size.height}, {sharpness(view)}. Boxes are in the original's pixels: "
                f"multiply what you measure here by {width / view.size.width:.5g} for x "
                f"and {height / view.size.height:.5g} for y."
            )

        return await results.pictures(picture, [search.overview(search.pages[page])], label)

    async def zoom_in(self, picture: Picture, page: int, boxes: Sequence[list[float]]) -> Content:
        search = self._search(self._looking, picture, page)
        step = await _use(search, "zoom_in", boxes=boxes)
        return await results.pictures(picture, step.views, lambda _, v: _label(search, "Crop", v))

    async def grid_search(
        self, picture: Picture, page: int, n: int, box: list[float] | None, query: str, part: int
    ) -> Content:
        if not (self._reading and query.strip()):
            return await self._tiles(picture, page, n, box, part)
        await self._reading.prepare()
        search = self._search(self._reading, picture, page, query)
        step = await _use(search, "grid_search", n=n, box=box, query=query)
        fits = len(step.text.encode()) <= results.TEXT_BYTES
        return [results.text(step.text if fits else step.brief)]

    async def _tiles(
        self, picture: Picture, page: int, n: int, box: list[float] | None, part: int
    ) -> Content:
        """All tiles in one result would each be too small to read, so they come in parts."""
        search = self._search(self._looking, picture, page)
        try:
            region = locate(search, _step("grid_search"), page, [box] if box else [])
        except BadCall as mistake:
            raise InputError(f"Error: {mistake}.") from None
        tiles = grid_tiles(search, region, n)
        parts = math.ceil(len(tiles) / results.MOST_PICTURES)
        if part > parts:
            raise InputError(f"This grid has no part {part}; its last is {parts}.")
        first, end = (len(tiles) * edge // parts for edge in (part - 1, part))
        heading = f"Tiles {first + 1} to {end} of {len(tiles)}, in grid order."
        if part < parts:
            heading += f" For the next ones, call again with part={part + 1} (of {parts})."
        shown = tiles[first:end]
        labelled = await results.pictures(
            picture,
            [tile.view for tile in shown],
            lambda index, view: _label(search, f"Tile {shown[index].id}", view),
        )
        return [results.text(heading), *labelled]

    def _search(self, agent: Agent, picture: Picture, page: int, question: str = "") -> Search:
        source = picture.source
        if page not in source.pages:
            raise InputError(f"There is no page {page}; the pages are {ranges(source.pages)}.")
        episode = agent.begin(question, pictures=[picture]).episode
        pages = {page: Page(page, source.name, source.whole(page))}
        return _InOriginalPixels(
            episode, [picture], pages, agent.models, agent.settings, self._prompts, None
        )


def _label(search: Search, what: str, view: View) -> str:
    size = f"{view.size.width}×{view.size.height}"
    return f"{what} {place(search, view.region)}, shown at {size}, {sharpness(view)}."


async def _use(search: Search, name: str, **arguments: Any) -> Step:
    step = _step(name, **arguments)
    await use_tool(search, [grid_tool(search), zoom_tool(search)], step)
    if step.failed:
        raise InputError(step.text)
    return step


def _step(name: str, **arguments: Any) -> Step:
    return Step(turn=1, call=ToolCall(id=name, name=name, arguments=json.dumps(arguments)))


def _never_called(_: Request) -> NoReturn:
    raise AssertionError("the assistant calls the tools; nothing calls the assistant")
