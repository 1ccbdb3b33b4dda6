"""Work through a stream of jobs, many at once. It knows nothing of questions or models."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from vps.images import Picture

Job = TypeVar("Job")

# One outage may be one job's bad luck. This many in a row are the server's.
OUTAGES_IN_A_ROW = 3
MEMORY = 1536 << 20  # for open pictures


@dataclass
class Load:
    """What one running job holds just now. The job keeps it up to date."""

    requests: float = 1
    memory: int = MEMORY // 6  # until its picture is open, assume a gigapixel

    def hold(self, picture: Picture) -> None:
        """A large picture keeps about 40 MB in memory and the rest on disk, which counts less."""
        decoded = 3 * sum(size.area for size in picture.source.pages.values())
        self.memory = min(decoded, 40 << 20) + decoded // 16


class Runner:
    """Starts another job whenever those running leave room, in requests and in memory.

    Counting requests, not jobs, keeps a server full whether a job asks for one thing or for 64 at
    once, and starts no job that would only queue while its clock runs.
    """

    def __init__(self, requests: int) -> None:
        self._requests = requests
        self._running: dict[asyncio.Future[bool | None], Load] = {}
        self._changed = asyncio.Event()
        self._outages = 0
        self._crashed: BaseException | None = None
        self.stopped = False  # once true, running jobs end and no new one starts

    def look_again(self) -> None:
        """Call after a job's Load has fallen."""
        self._changed.set()

    async def run(
        self, jobs: Iterable[Job], work: Callable[[Job, Load], Awaitable[bool | None]]
    ) -> None:
        """`work` saves its own result, and returns whether the server was up, if it tried one."""
        stream = iter(jobs)
        try:
            while True:
                await self._until(lambda: self.stopped or self._has_room())
                # The stream may read and decode large files.
                job = await asyncio.to_thread(next, stream, None)
                if job is None or self.stopped:
                    break
                load = Load()
                future = asyncio.ensure_future(work(job, load))
                self._running[future] = load
                future.add_done_callback(self._ended)
                await asyncio.sleep(0)  # lets the job state its load
            await self._until(lambda: not self._running)
        finally:
            for running in self._running:
                running.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)

    def _has_room(self) -> bool:
        loads = self._running.values()
        return (
            sum(load.requests for load in loads) < self._requests
            and sum(load.memory for load in loads) < MEMORY
        )

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not self._crashed and not ready():
            self._changed.clear()
            await self._changed.wait()
        if self._crashed:
            raise self._crashed

    def _ended(self, future: "asyncio.Future[bool | None]") -> None:
        del self._running[future]
        if future.cancelled():
            self.stopped = True
        elif error := future.exception():
            self._crashed = self._crashed or error
        elif future.result() is not None:
            self._outages = 0 if future.result() else self._outages + 1
            self.stopped |= self._outages >= OUTAGES_IN_A_ROW
        self._changed.set()
