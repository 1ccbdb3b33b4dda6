"""A search as it runs, on a terminal: the latest grid fills in as its readers report."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from vps.cli.console import remarks
from vps.images import View
from vps.search.episode import Episode, Event, GridStarted, ModelCall, Step, Tile

MOST_DRAWN = 64


class _Progress:
    def __init__(self) -> None:
        self._started, self._spinner = time.monotonic(), Spinner("dots")
        self._grid: dict[View, Tile | None] = {}
        self._calls = self._zooms = 0

    def record(self, event: Event) -> None:
        match event:
            case GridStarted():
                self._grid = dict.fromkeys(event.views)
            case Tile() if event.view in self._grid:
                self._grid[event.view] = event
            case ModelCall():
                self._calls += 1
            case Step():
                self._zooms += len(event.views)

    def __rich__(self) -> Group:
        tiles = list(self._grid.items())
        read = sum(tile is not None for _, tile in tiles)
        doing = f"Reading tiles {read}/{len(tiles)}" if read < len(tiles) else "Looking"
        seconds = time.monotonic() - self._started
        counts = f"{self._calls} model calls, {self._zooms} zooms, {seconds:.0f} s"
        self._spinner.update(text=Text.assemble(doing, (f"  {counts}", "dim")))
        rows = groupby(tiles, key=lambda pair: (pair[0].region.page, pair[0].region.box.y1))
        drawn = (Text.assemble("  ", *(_cell(tile) for _, tile in row)) for _, row in rows)
        return Group(self._spinner, *(drawn if len(tiles) <= MOST_DRAWN else ()))


def _cell(tile: Tile | None) -> tuple[str, str]:
    if tile is None:
        return "· ", "dim"
    if tile.record is None:
        return "? ", "red"
    return ("■ ", "bold green") if tile.record.useful else ("□ ", "dim")


@contextmanager
def live_progress() -> Iterator[Callable[[Event], None] | None]:
    if not remarks.is_terminal:
        yield None
        return
    progress = _Progress()
    with Live(progress, console=remarks, transient=True, refresh_per_second=8):
        yield progress.record


def bill(episode: Episode) -> str:
    """What the search cost, in one line."""
    items = [
        f"{role} {usage.calls:,} call{'s' * (usage.calls != 1)}, {usage.tokens:,} tokens"
        for role, usage in episode.usage.items()
        if usage.calls
    ]
    if episode.cost is not None:
        items.append(f"cost {episode.cost:.4f}")
    return "; ".join([f"{episode.seconds:.1f} s", *items])
