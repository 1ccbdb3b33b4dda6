"""Writes tool calls as a main model would, and finds what came of them."""

import json
from collections.abc import Sequence
from itertools import count

from vps.images import Region
from vps.models import ToolCall
from vps.search.episode import Step
from vps.search.state import Search


class Calls:
    def __init__(self, search: Search) -> None:
        self._search, self._numbers = search, count(1)

    def grid(self, n: int, query: str | None, region: Region | None = None) -> ToolCall:
        where = {"box": self._box(region), "page": self._page(region)} if region else {}
        return self._call("grid_search", n=n, query=query, **where)

    def zoom(self, region: Region) -> ToolCall:
        return self._call("zoom_in", boxes=[self._box(region)], page=self._page(region))

    def steps(self, calls: Sequence[ToolCall]) -> list[Step]:
        """A step that failed has no views and no records."""
        done = {step.call.id: step for step in self._search.episode.steps}
        return [done[call.id] for call in calls]

    def _box(self, region: Region) -> list[float]:
        return self._search.coordinates(self._search.page_of(region)).write(region.box)

    def _page(self, region: Region) -> int | None:
        return self._search.page_of(region).number if len(self._search.pages) > 1 else None

    def _call(self, name: str, **arguments: object) -> ToolCall:
        text = json.dumps({key: value for key, value in arguments.items() if value is not None})
        return ToolCall(id=f"call{next(self._numbers)}", name=name, arguments=text)
