"""A limit on work in progress, at which owners take turns."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Gate:
    def __init__(self, limit: int) -> None:
        self.inside = 0
        self._limit = limit
        self._queues: OrderedDict[str, deque[asyncio.Future[None]]] = OrderedDict()

    def resize(self, limit: int) -> None:
        self._limit = limit
        self._admit()

    @asynccontextmanager
    async def turn(self, owner: str) -> AsyncIterator[None]:
        ticket: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(owner, deque()).append(ticket)
        self._admit()
        try:
            await ticket
            yield
        finally:
            if not ticket.cancelled():  # it was admitted, even if cancelled before it could run
                self.inside -= 1
                self._admit()

    def _admit(self) -> None:
        while self._queues and self.inside < self._limit:
            owner, queue = self._queues.popitem(last=False)
            ticket = queue.popleft()
            if queue:
                self._queues[owner] = queue
            if not ticket.cancelled():
                self.inside += 1
                ticket.set_result(None)
