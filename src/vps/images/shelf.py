"""Open pictures that several users share, so that each is decoded once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from vps.images.picture import Picture

Key = TypeVar("Key", bound=Hashable)

MOST_PICTURES = 8
IDLE_SECONDS = 900  # an open page renews its picture well within this


@dataclass
class _Held:
    picture: asyncio.Future[Picture]
    users: int = 0
    expiry: asyncio.TimerHandle | None = None


class Shelf(Generic[Key]):
    """Keeps the latest `most` pictures open, and never closes one that is in use.

    `fetch` opens the picture of a key that is not on the shelf, or refuses.
    """

    def __init__(
        self, fetch: Callable[[Key], Coroutine[Any, Any, Picture]], most: int = MOST_PICTURES
    ) -> None:
        self._fetch, self._most = fetch, most
        self._held: dict[Key, _Held] = {}  # least recently used first

    @property
    def full(self) -> bool:
        return sum(held.users > 0 for held in self._held.values()) >= self._most

    @asynccontextmanager
    async def use(
        self, key: Key, opening: Awaitable[Picture] | None = None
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

    def drop(self, key: Key) -> None:
        if held := self._held.pop(key, None):
            if held.expiry:
                held.expiry.cancel()
            if not held.users:
                _close(held)

    def clear(self) -> None:
        for key in list(self._held):
            self.drop(key)

    def _rest(self, key: Key, held: _Held) -> None:
        if self._held.get(key) is not held:  # dropped while it was in use
            _close(held)
        elif not held.picture.done() or held.picture.exception():
            self.drop(key)
        else:
            if held.expiry:
                held.expiry.cancel()
            held.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._expire, key)
            spare = [k for k, other in self._held.items() if not other.users and k != key]
            for oldest in spare[: max(0, len(self._held) - self._most)]:
                self.drop(oldest)

    def _expire(self, key: Key) -> None:
        if not self._held[key].users:
            self.drop(key)


def _close(held: _Held) -> None:
    if not held.picture.cancel() and not held.picture.exception():
        held.picture.result().close()
