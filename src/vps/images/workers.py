"""Runs pixel work off the event loop: by turns, within a memory budget, and only once."""

import asyncio
import os
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_current = threading.local()


class _Stopped(BaseException):
    """Unwinds a worker whose result nobody awaits any more."""


def stopping() -> bool:
    """Whether the work on this thread has been cancelled."""
    stop: threading.Event | None = getattr(_current, "stop", None)
    return stop is not None and stop.is_set()


def checkpoint() -> None:
    if stopping():
        raise _Stopped


class Workers:
    """Threads that take jobs in order while memory lasts. Use from the shared loop only."""

    def __init__(self, count: int, memory: int) -> None:
        self._count, self._memory = count, memory
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._threads = ThreadPoolExecutor(self._count, "vps-images")
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._running: dict[asyncio.Future[None], int] = {}

    async def run(self, job: Callable[[], T], memory: int = 0) -> T:
        """A job that needs more than the whole budget runs alone."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((memory, turn))
        stop = threading.Event()

        def work() -> T:
            _current.stop = stop
            checkpoint()
            return job()

        def finish(done: "asyncio.Future[T] | None" = None) -> None:
            if done:
                done.exception()  # marks it as seen, in case the caller has left
            self._running.pop(turn, None)
            self._admit()

        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            finish()
            raise
        running = asyncio.wrap_future(self._threads.submit(work))
        running.add_done_callback(finish)  # the memory is in use until the thread lets go of it
        try:
            return await asyncio.shield(running)
        finally:
            stop.set()
            del running  # or an error's traceback would hold the job's files in a cycle

    def _admit(self) -> None:
        while self._waiting and len(self._running) < 2 * self._count:  # no thread waits on the loop
            memory, turn = self._waiting[0]
            if not turn.cancelled():
                if self._running and sum(self._running.values()) + memory > self._memory:
                    return
                self._running[turn] = memory
                turn.set_result(None)
            self._waiting.popleft()


# Apart, so that one long decoding does not hold up the views of other pictures.
decoders = Workers(4, 256 << 20)
renderers = Workers(min(os.cpu_count() or 1, 8), 128 << 20)


@dataclass
class _Flight(Generic[T]):
    task: asyncio.Task[T]
    callers: int = 0


class Memo(Generic[T]):
    """Makes each value once for all who ask, and keeps the latest up to a total weight."""

    def __init__(self, budget: int, weigh: Callable[[T], int]) -> None:
        self._budget, self._weigh = budget, weigh
        self._kept: OrderedDict[tuple[object, Hashable], T] = OrderedDict()
        self._weight = 0
        self._flights: dict[tuple[object, Hashable], _Flight[T]] = {}
        self._lock = threading.RLock()  # `forget` is called from any thread

    async def get(
        self, owner: object, name: Hashable, make: Callable[[], Coroutine[Any, Any, T]]
    ) -> T:
        """Call on the shared loop. The making is cancelled when its last caller is."""
        key = owner, name
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
            if key not in self._flights:
                self._flights[key] = _Flight(asyncio.create_task(make()))
            flight = self._flights[key]
        flight.callers += 1
        try:
            value = await asyncio.shield(flight.task)
            with self._lock:
                if self._flights.get(key) is flight and key not in self._kept:
                    self._keep(key, value)
            return value
        finally:
            flight.callers -= 1
            if not flight.callers:
                flight.task.cancel()
                with self._lock:
                    if self._flights.get(key) is flight:
                        del self._flights[key]

    def _keep(self, key: tuple[object, Hashable], value: T) -> None:
        self._kept[key] = value
        self._weight += self._weigh(value)
        while self._weight > self._budget and len(self._kept) > 1:
            self._weight -= self._weigh(self._kept.popitem(last=False)[1])

    def forget(self, owner: object) -> None:
        with self._lock:
            for key in list(self._kept):
                if key[0] is owner:
                    self._weight -= self._weigh(self._kept.pop(key))
            for key in list(self._flights):
                if key[0] is owner:
                    del self._flights[key]
