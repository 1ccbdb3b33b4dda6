"""Tells a stalled request from a slow server, by how its peers fare."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from vps.models.served.faults import Fault, Kind

_LEAST_PATIENCE = 4.0  # seconds


@dataclass
class Pace:
    """How one model's short requests fare, which should all take about as long."""

    running: int = 0
    finished: int = 0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=64))  # seconds


class Watch:
    """Over one request's attempts. Without a pace, only the timeout ends them."""

    def __init__(self, pace: Pace | None, timeout: float) -> None:
        self.stalls = 0
        self._pace, self._timeout = pace or Pace(), timeout
        self._finished_before: int | None = None

    async def over(self, exchange: Callable[[], Awaitable[str]]) -> str:
        pace, start = self._pace, time.monotonic()
        if self._finished_before is None:
            self._finished_before = pace.finished
        attempt = asyncio.ensure_future(exchange())
        pace.running += 1
        try:
            while not attempt.done():
                waited = time.monotonic() - start
                left = min(self._timeout, self._patience(self._finished_before)) - waited
                if left <= 0:
                    self.stalls += 1
                    raise Fault(Kind.STALLED, f"no reply in {waited:.3g} s")
                await asyncio.wait([attempt], timeout=min(left, 1))
        finally:
            pace.running -= 1
            if attempt.cancel():
                await asyncio.wait([attempt])  # its slot is not free until it has hung up
        reply = attempt.result()
        pace.finished += 1
        pace.recent.append(time.monotonic() - start)
        return reply

    def _patience(self, finished_before: int) -> float:
        pace = self._pace
        usual = max(_LEAST_PATIENCE, 4 * max(pace.recent, default=math.inf)) * 2.0**self.stalls
        left_behind = pace.finished - finished_before >= pace.running
        return usual if left_behind else 15 * usual  # if all are slow, it is the server
