"""Scan every tile, merge what the readers saw, and check each candidate on a crop."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from vps.errors import InputError, ModelFailure, Outage
from vps.geometry import Box, enclosing
from vps.images import Region, View
from vps.models import ToolCall
from vps.search.episode import Evidence, GridStarted, Outcome, Record, Step, Stop, Tile
from vps.search.finding import listing, pointing, scale
from vps.search.finding.listing import Listing, Verdict
from vps.search.finding.merging import Sighting, merge
from vps.search.pages import Page
from vps.search.report import place
from vps.search.spending import CapReached
from vps.search.state import Search, together

T = TypeVar("T")
PAGES_AT_ONCE = 4
MOST_SPLITS = 3  # a tile becomes at most 64
OUTAGES_IN_A_ROW = 16  # after which the rest of a picture is not tried
_SETBACKS = ModelFailure, Outage, CapReached


async def run_finding(search: Search) -> Outcome:
    """The strategy `find`: the question names a thing, and the answer is how many there are."""
    search.budget.lift()
    finding = _Finding(search)
    await finding.settle_size()
    await together(map(finding.search_page, search.pages.values()))
    objects = sorted(finding.objects, key=lambda o: (-(o.confidence or 0), o.page, o.box))
    unread = sorted(finding.unread, key=lambda gap: (gap.page, gap.box))
    if unread:
        outage = next((call.error for call in search.episode.calls if call.outage), None)
        capped = search.spending.reached
        stop: Stop = "budget" if capped else "outage" if outage else "model_failure"
        reason = capped or outage or unread[0].note
        return Outcome(stop=stop, reason=reason, evidence=objects, unread=unread)
    count = str(len(objects))
    return Outcome(stop="answered", reply=count, answer=count, evidence=objects)


class _Finding:
    def __init__(self, search: Search) -> None:
        self._search, self._what = search, search.episode.question
        self._size: float | None = search.settings.size
        self._scored = search.settings.reading == "score"
        self._pages = asyncio.Semaphore(PAGES_AT_ONCE)
        self._requests = asyncio.Semaphore(2 * max(m.concurrency for m in search.models.values()))
        self._outages: list[Outage] = []  # since the last reply
        self.objects: list[Evidence] = []
        self.unread: list[Evidence] = []

    async def settle_size(self) -> None:
        search = self._search
        page = next(iter(search.pages.values()))
        if scale.worth_estimating(search, page.whole.box):
            view = search.detail("main", page.whole, search.crop_pixels)
            with suppress(*_SETBACKS):  # full resolution loses nothing
                ask = partial(listing.estimate_size, search, view, self._what)
                self._size = scale.guessed_size(await self._request(view, ask))

    async def search_page(self, page: Page) -> None:
        search, whole = self._search, page.whole
        async with self._pages:
            sightings = await self._scan(whole, scale.scan_boxes(search, whole.box, self._size))
            candidates = pointing.distinct(sightings) if self._scored else merge(sightings)
            verdicts = await together(self._check(whole, thing) for thing in candidates)
        passed = {v.sighting: v.fields for v in verdicts if v and v.passed}
        # A check may move a scored box onto a neighbour's object.
        for thing in pointing.distinct(list(passed)) if self._scored else passed:
            facts = {"confidence": round(thing.confidence, 3), "fields": passed[thing]}
            self.objects.append(Evidence(**dict(whole.at(thing.box)), note=thing.note, **facts))

    async def _scan(self, page: Region, boxes: list[Box], splits: int = 0) -> list[Sighting]:
        search = self._search
        views = [search.detail("reader", page.at(box), search.tile_pixels) for box in boxes]
        step = self._step("grid_search", page.at(enclosing(boxes)))
        step.tiles = [Tile(id=f"t{n}", view=view) for n, view in enumerate(views, 1)]
        search.emit(GridStarted(views))
        lists = await together(map(self._read, step.tiles))
        step.text = f"{len(views)} tiles, {sum(len(one.sightings) for one in lists)} sightings."
        search.emit(step)

        async def resolve(region: Region, seen: Listing) -> list[Sighting]:
            if seen.crowded and splits < MOST_SPLITS:
                return await self._scan(page, scale.quarters(region.box), splits + 1)
            if seen.crowded:
                self._lose(region, "This part holds more objects than a reader can list.")
            return seen.sightings

        parts = await together(map(resolve, (view.region for view in views), lists))
        return [sighting for part in parts for sighting in part]

    async def _read(self, tile: Tile) -> Listing:
        read = partial(listing.list_objects, self._search, tile.view, self._what)
        if self._scored:
            size = scale.scored_size(self._search, self._size)
            read = partial(pointing.point_at_objects, self._search, tile.view, self._what, size)
        try:
            seen = await self._request(tile.view, read)
            tile.record = _summary(seen)
        except _SETBACKS as error:
            seen, tile.error = Listing([]), str(error)
            self._lose(tile.view.region, tile.error)
        self._search.emit(tile)
        return seen

    async def _check(self, page: Region, candidate: Sighting) -> Verdict | None:
        search, main = self._search, self._search.models["main"]
        if not search.settings.check:
            return Verdict(not self._scored or candidate.confidence > 0.5, candidate, {})
        crop = page.at(scale.crop_around(candidate.box, page.box))
        view = search.detail("main", crop, search.crop_pixels)
        scores = main.can_score and not main.family.writes_json
        check = pointing.check_object if scores else listing.check_object
        step, verdict = self._step("zoom_in", crop), None
        try:
            verdict = await self._request(
                view, partial(check, search, view, candidate, self._what, search.fields)
            )
            step.views = [view]
            step.text = f"{'Kept' if verdict.passed else 'Dropped'}: {verdict.sighting.note}"
        except _SETBACKS as error:
            step.failed, step.text = True, f"A candidate could not be checked. {error}"
            self._lose(page.at(candidate.box), step.text)
        search.emit(step)
        return verdict

    async def _request(self, view: View, work: Callable[[], Awaitable[T]]) -> T:
        async with self._requests:
            if len(self._outages) >= OUTAGES_IN_A_ROW:
                raise Outage(str(self._outages[-1]))
            try:
                result = await work()
            except Outage as error:
                self._outages.append(error)
                raise
            except CapReached:
                raise CapReached("The budget ran out before it.") from None
            except InputError as error:
                if await self._can_show(view):
                    raise  # a setting is at fault, and every other tile would fail too
                raise ModelFailure(str(error)) from None
            self._outages.clear()
            return result

    async def _can_show(self, view: View) -> bool:
        """Damage on a later page, or in one tile of a file, shows only when it is drawn."""
        with suppress(InputError):
            return bool(await self._search.pictures[view.region.source].jpeg(view))
        return False

    def _step(self, tool: str, region: Region) -> Step:
        search = self._search
        arguments = json.dumps({"at": place(search, region)})
        call = ToolCall(id=f"{tool} {region.page} {region.box}", name=tool, arguments=arguments)
        return Step(turn=search.turn, call=call, region=region, query=self._what)

    def _lose(self, region: Region, reason: str) -> None:
        self.unread.append(Evidence(**dict(region), note=reason))


def _summary(seen: Listing) -> Record:
    """A tile's objects as the one record that displays and metrics read."""
    things = seen.sightings
    return Record(
        useful=bool(things) or seen.crowded,
        priority=2 * bool(things),
        evidence="; ".join(dict.fromkeys(thing.note for thing in things)),
        candidate_answer=None,
        bbox=enclosing(thing.box for thing in things) if things else None,
        confidence=max((thing.confidence for thing in things), default=0),
    )
