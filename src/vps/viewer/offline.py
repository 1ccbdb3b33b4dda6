"""One Episode as a single page that needs no server, no network and no other file."""

import asyncio
import base64
from collections.abc import Sequence
from itertools import islice

from vps.images import Picture, Region, View
from vps.search import Episode
from vps.viewer.page import viewer_page
from vps.viewer.story import Sight, tell

PICTURE_BYTES = 15_000_000  # 20 MB once encoded, which still passes as a mail attachment
BACKDROP_PIXELS = 4_000_000  # shared between the pages
LEAST_BACKDROP_PIXELS = 500_000
MOST_BACKDROPS = 24
LONGEST_SIDE = 16_000  # browsers refuse to draw much more
_BATCH = 8


async def offline_page(episode: Episode, pictures: Sequence[Picture]) -> str:
    """Holds a backdrop of each page looked at, then the views that models saw, while room lasts."""
    by_id = {picture.source.id: picture for picture in pictures}
    seen = _by_importance(episode)
    wanted = iter(dict.fromkeys(_backdrops(episode, seen) + seen))
    held, room = [], PICTURE_BYTES
    while room > 0 and (batch := list(islice(wanted, _BATCH))):
        jpegs = await asyncio.gather(*(by_id[view.region.source].jpeg(view) for view in batch))
        for view, jpeg in zip(batch, jpegs, strict=True):
            if len(jpeg) > PICTURE_BYTES / 2:
                continue  # one huge view is not worth all the others
            room -= len(jpeg)
            if room >= 0:
                held.append({"view": view, "jpeg": base64.b64encode(jpeg).decode()})
    return viewer_page("file", episode.question[:80], story=tell(episode), pictures=held)


def _by_importance(episode: Episode) -> list[View]:
    """The main model's views, latest first, then the readers', most promising first."""
    readers = Sight(episode, "reader")
    promise = {
        readers.as_seen(tile.view): (tile.record.useful, tile.record.confidence)
        for step in episode.steps
        for tile in step.tiles
        if tile.record
    }
    tiles = sorted(readers.views, key=lambda view: promise.get(view, (False, 0)), reverse=True)
    return [*reversed(Sight(episode, "main").views), *tiles]


def _backdrops(episode: Episode, seen: Sequence[View]) -> list[View]:
    sources = {source.id: source for source in episode.sources}
    pages = [(item.source, item.page) for item in episode.outcome.evidence]
    pages += [(source.id, min(source.pages)) for source in episode.sources]
    pages += [(view.region.source, view.region.page) for view in seen]
    pages = list(dict.fromkeys(pages))[:MOST_BACKDROPS]
    pixels = max(LEAST_BACKDROP_PIXELS, BACKDROP_PIXELS // len(pages))

    def backdrop(region: Region) -> View:
        shown = region.box.size.within(pixels)
        return View(region=region, size=shown.scaled(min(1, LONGEST_SIDE / max(shown))))

    return [backdrop(sources[source].whole(page)) for source, page in pages]
