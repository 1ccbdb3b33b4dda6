"""How many searches run at once, and what becomes of one whose client leaves."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request

from vps.serving.refusals import Refusal

T = TypeVar("T")

SILENT_SECONDS = 60
UNBUFFERED = {"cache-control": "no-store", "x-accel-buffering": "no"}  # a stream's headers


class Admission:
    """A count of requests in progress. Use it from the server's own loop."""

    def __init__(self, most: int) -> None:
        self._most, self._inside = most, 0

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Refuses at once when the server is full, so that no queue can grow."""
        if self._inside >= self._most:
            advice = f"The server is busy with its limit of {self._most} requests; try again soon."
            raise Refusal(429, advice, "rate_limit_exceeded", headers={"retry-after": "1"})
        self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1

    async def hold(self) -> AsyncIterator[AsyncExitStack]:
        """A dependency: a slot, and all else that a request holds until its response has ended."""
        with self.slot():
            async with AsyncExitStack() as held:
                yield held


def start(work: Coroutine[Any, Any, T], held: AsyncExitStack) -> asyncio.Task[T]:
    """A task that ends with its request, however that ends."""
    task = asyncio.create_task(work)
    held.push_async_callback(lambda: asyncio.gather(task, return_exceptions=True))
    held.callback(task.cancel)
    return task


async def body_of(request: Request) -> AsyncIterator[bytes]:
    """A client that vanishes without hanging up would otherwise keep its place for ever."""
    chunks = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(chunks, b""), SILENT_SECONDS):
            yield chunk
    except TimeoutError:
        raise Refusal(408, f"The request stalled for {SILENT_SECONDS} seconds.") from None


@asynccontextmanager
async def while_connected(request: Request) -> AsyncIterator[None]:
    """Cancels its block, and raises ClientDisconnect, if the client leaves. Read the body first."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise
