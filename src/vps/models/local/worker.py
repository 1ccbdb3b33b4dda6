"""The thread that turns concurrent requests into batches for one engine."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from vps import background
from vps.images.pixels import Pixels
from vps.models.local.engine import Engine, Job, Outcome, Shown

_LULL = 0.003  # seconds without a new job, after which a burst such as a grid counts as complete


class Worker:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._thread = ThreadPoolExecutor(1, "vps-model")
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[Job]] = {}  # by owner, in the order of their turns

    async def run(self, job: Job) -> Outcome:
        """Cancelling this cancels the job, which the engine notices between its steps."""
        with self._lock:
            self._waiting.setdefault(job.owner, deque()).append(job)
        self._thread.submit(self._run_batch)
        return await asyncio.wrap_future(job.future)

    def _run_batch(self) -> None:
        seen = 0
        while seen < (seen := self._count()) < self.engine.batch:
            time.sleep(_LULL)
        jobs = self._take()
        try:
            pixels = self._cut(jobs)
            if wanted := [job for job in jobs if job.wanted]:
                self.engine.run(wanted, pixels)
        except BaseException as error:
            for job in jobs:
                job.end(error)

    def _count(self) -> int:
        with self._lock:
            return sum(map(len, self._waiting.values()))

    def _take(self) -> list[Job]:
        """Jobs of one kind, from each owner in turn."""
        jobs: list[Job] = []
        with self._lock:
            turns = deque(self._waiting)
            while turns and len(jobs) < self.engine.batch:
                owner = turns.popleft()
                if jobs and bool(self._waiting[owner][0].sampling) != bool(jobs[0].sampling):
                    continue
                queue = self._waiting.pop(owner)
                if (job := queue.popleft()).wanted:
                    jobs.append(job)
                if queue:
                    self._waiting[owner] = queue
                    turns.append(owner)
        return jobs

    def _cut(self, jobs: list[Job]) -> dict[str, Pixels]:
        """Pixels for the views that are new. One that cannot be cut fails only its own jobs."""
        new = {s.key: s for job in jobs for s in job.shown if not self.engine.knows(s.key)}
        cut = dict(zip(new, background.wait(_cut_all(new.values(), jobs)), strict=True))
        for job in jobs:
            for shown in job.shown:
                if isinstance(failure := cut.get(shown.key), BaseException):
                    job.end(failure)
        return {key: got for key, got in cut.items() if not isinstance(got, BaseException)}


async def _cut_all(views: Iterable[Shown], jobs: list[Job]) -> list[Pixels | BaseException]:
    cuts = [asyncio.ensure_future(shown.picture.pixels(shown.view)) for shown in views]
    while cuts and (await asyncio.wait(cuts, timeout=0.1))[1]:
        if not any(job.wanted for job in jobs):
            for cut in cuts:
                cut.cancel()
    return await asyncio.gather(*cuts, return_exceptions=True)
