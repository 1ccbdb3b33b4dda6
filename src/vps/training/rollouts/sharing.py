"""Shared grids: a tile is read once, greedily, for all the rollouts that ask about it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from cachetools import LRUCache

from vps.models import Model, Reply, Request

_KEPT = 50_000  # replies


class SharedReader(Model):
    def __init__(self, reader: Model, frozen: bool) -> None:
        reader.settings = reader.settings.model_copy(update={"temperature": 0})
        self._reader, self.name, self.settings = reader, reader.name, reader.settings
        self._asking: dict[int, asyncio.Future[Reply]] = {}
        self._replies = LRUCache[int, Reply](_KEPT)
        self._frozen = frozen

    def begin(self) -> None:
        """Before each round of searches. What a frozen reader has said stays true."""
        self._asking.clear()
        if not self._frozen:
            self._replies.clear()

    async def prepare(self) -> None:
        await self._reader.prepare()
        for name in ("name", "family", "in_process", "can_score", "concurrency", "context"):
            setattr(self, name, getattr(self._reader, name))

    async def check_scoring(self) -> bool:
        return await self._reader.check_scoring()

    async def generate(self, request: Request) -> Reply:
        unseeded = replace(request, seed=None)
        return await self._once(request, (), lambda: self._reader.generate(unseeded))

    async def score(self, request: Request, continuations: Sequence[str]) -> Reply:
        return await self._once(
            request, continuations, lambda: self._reader.score(request, continuations)
        )

    async def _once(
        self, request: Request, continuations: Sequence[str], ask: Callable[[], Awaitable[Reply]]
    ) -> Reply:
        key = hash(repr((request.messages, request.max_tokens, continuations)))
        if reply := self._replies.get(key):
            return reply
        if key not in self._asking:
            self._asking[key] = asyncio.ensure_future(ask())
        reply = await asyncio.shield(self._asking[key])  # one search may give up, and others not
        self._replies[key] = reply
        return reply
