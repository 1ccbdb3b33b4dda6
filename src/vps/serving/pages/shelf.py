"""The pictures that pages are looking at, and the route that cuts tiles and crops from them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response

from vps.geometry import Box, Size
from vps.images import Picture, Region, View
from vps.serving.refusals import Refusal
from vps.serving.traffic import while_connected

MOST_PICTURES = 8
IDLE_SECONDS = 900  # an open page renews its picture well within this
MOST_VIEW_PIXELS = 40_000_000  # above what any model is shown
LONGEST_VIEW_SIDE = 65_500  # of a JPEG


@dataclass
class _Held:
    picture: asyncio.Future[Picture]
    users: int = 0
    expiry: asyncio.TimerHandle | None = None


class Shelf:
    """Keeps the latest few pictures open, and never closes one that is in use.

    `fetch` opens the picture of a key that is not on the shelf, or refuses.
    """

    def __init__(self, fetch: Callable[[str], Coroutine[Any, Any, Picture]]) -> None:
        self._fetch = fetch
        self._held: dict[str, _Held] = {}  # least recently used first

    @property
    def full(self) -> bool:
        return sum(held.users > 0 for held in self._held.values()) >= MOST_PICTURES

    @asynccontextmanager
    async def use(
        self, key: str, opening: Awaitable[Picture] | None = None
    ) -> AsyncIterator[Picture]:
        """`opening` brings a new picture, in place of `fetch`."""
        held = self._held.pop(key, None) or _Held(
            asyncio.ensure_future(opening or self._fetch(key))
        )
        self._held[key] = held
        held.users += 1
        try:
            yield await asyncio.shield(held.picture)
        finally:
            held.users -= 1
            if not held.users:
                self._rest(key, held)

    def drop(self, key: str) -> None:
        if held := self._held.pop(key, None):
            if held.expiry:
                held.expiry.cancel()
            if not held.users:
                _close(held)

    def _rest(self, key: str, held: _Held) -> None:
        if self._held.get(key) is not held:  # dropped while it was in use
            _close(held)
        elif not held.picture.done() or held.picture.exception():
            self.drop(key)
        else:
            if held.expiry:
                held.expiry.cancel()
            held.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._expire, key)
            spare = [k for k, other in self._held.items() if not other.users and k != key]
            for oldest in spare[: max(0, len(self._held) - MOST_PICTURES)]:
                self.drop(oldest)

    def _expire(self, key: str) -> None:
        if not self._held[key].users:
            self.drop(key)


def _close(held: _Held) -> None:
    if not held.picture.cancel() and not held.picture.exception():
        held.picture.result().close()


def picture_router(shelf: Shelf) -> APIRouter:
    router = APIRouter(prefix="/page/pictures/{key}")

    @router.get("", status_code=204)
    async def ready(key: str, request: Request) -> None:
        """Answers once the picture is open, or says why it cannot be."""
        async with while_connected(request), shelf.use(key):
            pass

    @router.get("/{page}/{x1},{y1},{x2},{y2}/{width},{height}.jpg")
    async def cut(
        key: str, page: int, x1: int, y1: int, x2: int, y2: int, width: int, height: int
    ) -> Response:
        """The same bytes that a served model gets for this view."""
        box, size = Box(x1, y1, x2, y2), Size(width, height)
        async with shelf.use(key) as picture:
            whole = picture.source.pages.get(page)
            if not whole or box.intersection(whole.box) != box:
                raise Refusal(404, "That region is not in the picture.")
            if min(size) < 1 or max(size) > LONGEST_VIEW_SIDE or size.area > MOST_VIEW_PIXELS:
                raise Refusal(400, f"A view has from 1 to {MOST_VIEW_PIXELS:,} pixels.")
            view = View(region=Region(source=picture.source.id, page=page, box=box), size=size)
            jpeg = await picture.jpeg(view)
        # The page keeps what it needs in memory; a private picture is not left in a disk cache.
        return Response(jpeg, media_type="image/jpeg", headers={"cache-control": "no-store"})

    return router
