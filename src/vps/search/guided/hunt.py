"""The search for one thing: glance, scan, check the leads, and close in on the best."""

import math
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from itertools import islice

from vps.errors import ModelFailure
from vps.geometry import LARGEST_GRID
from vps.images import Region, View
from vps.models import ToolCall
from vps.search.episode import Step
from vps.search.grid import sweep
from vps.search.guided.calls import Calls
from vps.search.guided.sightings import (
    LEGIBLE,
    SURE,
    ZOOM,
    Candidate,
    Lead,
    Sighting,
    distinct,
    read_grid,
    shares,
)
from vps.search.scoring import ask_presence
from vps.search.state import Search, together

AT_ONCE = 3  # leads or tiles followed in one turn
CHECKS = 12  # leads for one thing, or in one round of a count
RIVALS = 3  # candidates that are followed to the end
ENLARGED = 4  # times: closer than this shows nothing more

Turns = AsyncGenerator[list[ToolCall], None]


@dataclass
class Hunt:
    search: Search
    calls: Calls
    thing: str | None  # None: whatever the question asks about
    share: float = 1  # of the question's budget
    every: bool = False  # whether to go on after a first find
    partner: "Hunt | None" = None  # for the thing that this one is compared with
    glance: Sighting | None = None
    prominent: bool = False  # it was plain at a glance
    exhausted: bool = False  # every promising lead was checked
    _tiles: list[Sighting] = field(default_factory=list)
    _checked: list[Candidate] = field(default_factory=list)

    @property
    def candidates(self) -> list[Candidate]:
        """Best first, however early the search was stopped."""
        seen = self._tiles or ([self.glance] if self.glance else [])
        found = self._checked or [Candidate([sighting]) for sighting in seen]
        return sorted(found, key=lambda candidate: -candidate.merit)

    @property
    def likely(self) -> list[tuple[Candidate, float]]:
        """The candidates with their chances."""
        found = self.candidates
        return list(zip(found, shares([c.merit for c in found]), strict=True))

    @property
    def found(self) -> bool:
        return self.prominent or any(best.confirmed for best in self.candidates[:1])

    @property
    def sure(self) -> bool:
        return any(best.odds > SURE for best in self.candidates[:1])

    async def look(self) -> None:
        """Glance at the whole picture, which costs one tile."""
        search = self.search
        if len(search.pages) > 1 or search.settings.thorough:
            return
        (page,) = search.pages.values()
        view = search.detail("main", page.whole, search.models["main"].family.tile_pixels)
        if self._scores and (glance := await self._ask(view)):
            self.glance = glance
            legible = bool(glance.spots) or search.overview(page).shrink < LEGIBLE
            self.prominent = glance.odds > SURE and legible

    async def turns(self) -> Turns:
        if self.glance and self.prominent:
            self._checked = [Candidate([self.glance])]
        else:
            for stage in (self._scan, self._narrow, self._check, self._check_partner):
                async for calls in stage():
                    yield calls
        async for calls in self._close_in():
            yield calls

    async def _scan(self) -> Turns:
        """Read the pages at about full resolution, until one surely holds the thing."""
        search = self.search
        if search.settings.thorough:
            self._tiles = read_grid(search, await sweep(search, self._query))
            return
        pages: set[int] = set()
        while len(pages) < len(search.pages) and (self.every or not self.sure):
            largest = max(page.whole.box.area for page in search.pages.values())
            calls = [self.calls.grid(self._n(largest, len(search.pages)), self._query)]
            yield calls
            if not (tiles := self._read(calls)):
                return
            self._tiles += tiles
            pages |= {search.page_of(tile.view.region).number for tile in tiles}

    async def _narrow(self) -> Turns:
        """Split the best tiles while they are much shrunk, or do not say where the thing is."""
        tiles = self._tiles
        while self.search.settings.regions:
            best = sorted(tiles, key=lambda tile: -tile.odds)[:AT_ONCE]
            best = [tile for tile in best if tile.odds > best[0].odds - SURE and self._vague(tile)]
            if not best or self.every:
                return
            sizes = [self._n(tile.view.region.box.area, 2 * len(best)) for tile in best]
            regions = [tile.view.region for tile in best]
            calls = [
                self.calls.grid(n, self._query, r) for n, r in zip(sizes, regions, strict=True)
            ]
            yield calls
            tiles = self._read(calls)
            # A thing that no part shows is larger than the parts.
            if not tiles or max(tile.odds for tile in tiles) < min(best[0].odds - SURE, 0):
                return
            self._tiles = tiles + [tile for tile in self._tiles if tile not in best]

    async def _check(self) -> Turns:
        """Look closely at the most promising places, until one surely holds the thing."""
        leads = (lead for tile in self._tiles for lead in tile.leads(self._page(tile)))
        rest = distinct(leads)
        waiting, lost = list(islice(rest, CHECKS)), 0
        while waiting:
            size = CHECKS if self.every else AT_ONCE
            batch, waiting = waiting[:size], waiting[size:]
            calls = [self.calls.zoom(lead.region) for lead in batch]
            yield calls
            crops = [Candidate([crop]) for crop in await self._see(batch, calls) if crop]
            self._checked += crops
            lost += len(batch) - len(crops)
            if self._checked and self.sure and not self.every:
                return
            if self.every and any(crop.confirmed for crop in crops[-CHECKS // 2 :]):
                waiting = list(islice(rest, CHECKS))  # the weakest leads still hold some
        self.exhausted = not lost

    async def _check_partner(self) -> Turns:
        """Things that are compared often stand together."""
        if not (self.partner and self.partner.found and self._checked):
            return
        own, near = self.candidates[0], self.partner.candidates[0].views[0]
        if not self.sure and (best := own.views[0].lead) and near.lead:
            leads = [best._replace(region=near.lead.region)]
            calls = [self.calls.zoom(near.lead.region)]
            yield calls
            self._checked += [Candidate([crop]) for crop in await self._see(leads, calls) if crop]

    async def _close_in(self) -> Turns:
        """Zoom on the best candidates until the thing fills the view."""
        rivals = [found for found, chance in self.likely[:RIVALS] if chance > 0.1]
        while rivals := [found for found in rivals if self._can_close_in(found)]:
            last = [found.views[-1] for found in rivals]
            leads = [sighting.leads(self._page(sighting))[0] for sighting in last]
            calls = [self.calls.zoom(lead.region) for lead in leads]
            yield calls
            crops = zip(rivals, await self._see(leads, calls), strict=True)
            rivals = []
            for found, crop in crops:
                if crop and crop.side < found.views[-1].side:
                    found.views.append(crop)
                    rivals.append(found)

    def _can_close_in(self, found: Candidate) -> bool:
        last = found.views[-1]
        finest = math.sqrt(self.search.models["main"].family.tile_pixels) / ENLARGED
        wanted = found in self._checked and last is found.closest and not self.every
        return wanted and bool(last.spots) and last.side * math.sqrt(ZOOM) > finest

    def _vague(self, tile: Sighting) -> bool:
        unplaced = not tile.spots and self.search.settings.reading == "score"
        return tile.view.shrink > LEGIBLE or (
            unplaced and tile.side**2 > self.search.tile_pixels / 8
        )

    def _n(self, area: int, grids: int) -> int:
        """Tiles a side, to read `area` at full resolution if the budget holds so many grids."""
        search = self.search
        wanted = round(math.sqrt(area / search.tile_pixels) / (1 - search.settings.overlap))
        affordable = math.isqrt(int(search.budget.reader_calls_left * self.share) // grids)
        if max(2, affordable) < min(wanted, LARGEST_GRID):
            search.budget.note_cut("reader_calls")
        return max(2, min(wanted, affordable, LARGEST_GRID))

    @property
    def _scores(self) -> bool:
        return self.search.settings.reading == "score" and self.search.models["main"].can_score

    @property
    def _query(self) -> str | None:
        return self.thing if self.search.settings.queries else None

    def _page(self, sighting: Sighting) -> Region:
        return self.search.page_of(sighting.view.region).whole

    def _read(self, calls: list[ToolCall]) -> list[Sighting]:
        return [tile for step in self.calls.steps(calls) for tile in read_grid(self.search, step)]

    async def _see(self, leads: list[Lead], calls: list[ToolCall]) -> list[Sighting | None]:
        async def see(lead: Lead, step: Step) -> Sighting | None:
            if not step.views:
                return None
            (view,) = step.views
            if self._scores:
                return await self._ask(view, lead)
            return Sighting(view, lead.source.odds, [], lead)  # the reader's word stands

        return await together(map(see, leads, self.calls.steps(calls)))

    async def _ask(self, view: View, lead: Lead | None = None) -> Sighting | None:
        try:
            reply = await ask_presence(self.search, "main", view, self.thing)
        except ModelFailure:  # the other views may do
            return None
        return Sighting.scored(view, reply, lead)
