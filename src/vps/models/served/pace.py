"""Tells a stalled request from a slow server, by how its peers fare."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

LEAST_PATIENCE = 4.0  # seconds


class Pace:
    """The times of one model's short requests, which should all take about as long."""

    def __init__(self) -> None:
        self.finished = 0
        self._running = 0
        self._recent: deque[float] = deque(maxlen=64)

    @contextmanager
    def timing(self) -> Iterator[None]:
        start = time.monotonic()
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
        self.finished += 1
        self._recent.append(time.monotonic() - start)

    def patience(self, finished_before: int) -> float:
        """Seconds to allow a request that began when `finished` was `finished_before`."""
        if not self._recent:
            return float("inf")
        usual = max(LEAST_PATIENCE, 4 * max(self._recent))
        left_behind = self.finished - finished_before >= self._running
        return usual if left_behind else 15 * usual
