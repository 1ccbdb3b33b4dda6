"""A grid's records as the main model reads them: every tile, in grid order, and no winner."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from vps.images import Region, View
from vps.search.episode import Tile
from vps.search.finding.merging import Sighting, surely_same_objects
from vps.search.state import Search

DENSE_QUOTE = 60


def place(search: Search, region: Region) -> str:
    page = search.page_of(region)
    box = search.coordinates(page).write(region.box)
    numbers = f"[{', '.join(f'{number:.10g}' for number in box)}]"
    return f"page {page.number} {numbers}" if len(search.pages) > 1 else numbers


def sharpness(view: View) -> str:
    if view.shrink >= 1.05:
        return f"shrunk {view.shrink:.1f}×"
    return "at full resolution" if view.shrink > 0.95 else f"enlarged {1 / view.shrink:.1f}×"


def full_report(search: Search, tiles: Sequence[Tile]) -> str:
    lines, twins = [_heading(tiles)], _twins(search, tiles)
    for tile in tiles:
        where = f"{tile.id} {place(search, tile.view.region)}"
        if tile.record is None:
            lines.append(f"{where} NOT READ: its reader failed, so anything may be here")
        elif tile.record.useful:
            lines.append(f"{where} {_finding(search, tile, twins)}")
        else:
            lines.append(f"{where} not useful {_quote(tile.record.evidence)}".rstrip())
    return "\n".join(lines)


def dense_report(search: Search, tiles: Sequence[Tile], quote: int | None = DENSE_QUOTE) -> str:
    """Still accounts for every tile, with one line for each run of empty or unread ones."""
    lines, twins = [_heading(tiles)], _twins(search, tiles)
    for useful, group in groupby(tiles, key=lambda tile: tile.record and tile.record.useful):
        run = list(group)
        if useful:
            lines += [f"{t.id} {_finding(search, t, twins, quote, located=True)}" for t in run]
        else:
            span = run[0].id if len(run) == 1 else f"{run[0].id} to {run[-1].id}"
            lines.append(f"{span} {'NOT READ' if useful is None else 'not useful'}")
    return "\n".join(lines)


def _heading(tiles: Sequence[Tile]) -> str:
    view = max((tile.view for tile in tiles), key=lambda view: view.shrink)
    width, height = view.region.box.size
    heading = f"{len(tiles)} tiles of about {width}×{height} pixels, read {sharpness(view)}."
    if view.shrink >= 2:
        heading += f" Readers could miss anything under about {round(view.shrink * 12)} pixels."
    return heading


def _twins(search: Search, tiles: Sequence[Tile]) -> dict[str, list[str]]:
    """For each tile, the others that saw the same object, so that it is not counted twice."""
    pages: defaultdict[tuple[str, int], dict[str, Sighting]] = defaultdict(dict)
    for tile in tiles if search.settings.overlap else ():
        region, record = tile.view.region, tile.record
        if record and record.useful and record.bbox:
            pages[region.source, region.page][tile.id] = Sighting(record.bbox, region.box)
    twins: dict[str, list[str]] = {}
    for sightings in pages.values():
        ids = list(sightings)
        for group in surely_same_objects(list(sightings.values())):
            twins |= {ids[one]: [ids[other] for other in group if other != one] for one in group}
    return twins


def _finding(
    search: Search,
    tile: Tile,
    twins: dict[str, list[str]],
    quote: int | None = None,
    located: bool = False,
) -> str:
    record, region = tile.record, tile.view.region
    assert record
    facts = [f"USEFUL, priority {record.priority}", f"confidence {record.confidence:.2f}"]
    if record.bbox or located:
        facts.append(f"at {place(search, region.at(record.bbox or region.box))}")
    if others := twins.get(tile.id):
        facts.append(f"the SAME object as in {' and '.join(others)} (count it once)")
    if record.candidate_answer:
        facts.append(f"suggests {_quote(record.candidate_answer, quote)}")
    return f"{', '.join(facts)}: {_quote(record.evidence, quote)}"


def _quote(text: str, most: int | None = None) -> str:
    """Quoted on one line, so that a reader's words cannot pass for another tile's line."""
    if most and len(text) > most:
        text = text[:most] + "…"
    return json.dumps(text, ensure_ascii=False) if text else ""
