"""What all requests to one server share: its limits, its pauses and the one layer of retries.

Everything here runs on the shared loop.
"""

import asyncio
import logging
import math
import os
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from vps.models.served.address import Access
from vps.models.served.faults import Fault, Kind
from vps.models.served.gate import Gate
from vps.models.served.pace import Pace, Watch

if TYPE_CHECKING:
    from vps.models.served.connection import Connection

log = logging.getLogger(__name__)

LONGEST_WAIT = 120  # seconds; a server that asks for more is as good as down
_CALM = 60  # seconds without a complaint, after which a server gets its full load again
_MOST_STALLS = 3
# Slots regained for each success. Crowding fails every request in flight, so it is tried rarely.
_RECOVERY = {Kind.RATE_LIMITED: 0.5, Kind.CROWDED: 0.02}
_WORTH_RETRYING = {Kind.UNREACHABLE, Kind.PASSING, Kind.STALLED, *_RECOVERY}

Exchange = Callable[[], Awaitable[str]]
Write = Callable[[], Awaitable[bytes]]


@dataclass(frozen=True)
class Terms:
    """How one request is to be sent."""

    owner: str
    concurrency: int
    retries: int
    timeout: float
    pace: Pace | None = None  # None for a request that may take as long as it likes


class Server:
    def __init__(self, url: str) -> None:
        self._url = url
        self._connections: dict[Access, Connection] = {}
        self._gate = Gate(1)
        self._lanes: dict[int, tuple[Gate, Gate]] = {}  # by concurrency: made ready, and in flight
        self._demand: Counter[int] = Counter()  # requests under way, by their concurrency
        self._allowed = math.inf  # in flight, since the server complained
        self._recovery = 0.0
        self._slowed_at = self._resume_at = self._remarked_at = -math.inf
        self._refusing_since = math.inf  # with no success after it
        self._gave_up_at = -math.inf
        self._sent = self._answered = 0

    async def send(
        self, access: Access, path: str, write: Write | None, terms: Terms, *, plain: bool = False
    ) -> str:
        """POST what `write` gives, or else GET, until trying again is of no use.

        Bodies are written shortly before their turn, so a long queue holds no pixels.
        """
        from vps.models.served.connection import Connection  # the SDK takes a while to import

        if access not in self._connections:
            self._connections[access] = Connection(access)
        most = terms.concurrency
        if most not in self._lanes:
            self._lanes[most] = Gate(most + most // 2 + 2), Gate(most)
        async with self._lanes[most][0].turn(terms.owner):
            content = await write() if write else None
            exchange = partial(self._connections[access].exchange, path, content, plain)
            self._demand[most] += 1
            self._resize()
            try:
                return await self._persist(exchange, terms)
            finally:
                self._demand[most] -= 1
                self._resize()

    async def _persist(self, exchange: Exchange, terms: Terms) -> str:
        watch, failures, excused = Watch(terms.pace, terms.timeout), 0, 0
        while True:
            answered = self._answered
            try:
                return await self._attempt(partial(watch.over, exchange), terms, failures)
            except Fault as fault:
                # Being turned away is no failure of this request while others get through.
                moving = fault.kind is Kind.CROWDED or self._answered > answered
                if fault.kind in _RECOVERY and moving and excused < 4 * terms.retries:
                    excused += 1
                else:
                    failures += 1
                spent = failures > terms.retries or watch.stalls >= _MOST_STALLS
                if fault.kind is Kind.UNREACHABLE and not self._answered:
                    spent = spent or failures > 1  # more likely a wrong address than a restart
                if fault.kind not in _WORTH_RETRYING or spent or (fault.wait or 0) > LONGEST_WAIT:
                    raise
                log.debug("Trying %s again: %s", self._url, fault.words)
                if fault.kind in (Kind.UNREACHABLE, Kind.PASSING):
                    await asyncio.sleep(_pause(fault, failures - 1))

    async def _attempt(self, exchange: Exchange, terms: Terms, failures: int) -> str:
        queued_at = time.monotonic()
        async with (
            self._lanes[terms.concurrency][1].turn(terms.owner),
            self._gate.turn(terms.owner),
        ):
            while (pause := self._resume_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            if queued_at < self._gave_up_at:  # or each in the queue would sit out its own pauses
                words = "it has refused everything for minutes"
                raise Fault(Kind.RATE_LIMITED, words, wait=math.inf)
            self._sent += 1
            sent_at, number, company = time.monotonic(), self._sent, self._gate.inside > 1
            try:
                reply = await exchange()
            except Fault as fault:
                if fault.kind is Kind.CROWDED and not company and self._sent == number:
                    fault.kind = Kind.OVERFLOW  # it had the whole context to itself
                if fault.kind in _RECOVERY:
                    self._slow_down(fault, sent_at, failures)
                raise
            self._answered += 1
            self._refusing_since = math.inf
            self._allowed += self._recovery
            return reply

    def _slow_down(self, fault: Fault, sent_at: float, failures: int) -> None:
        now = time.monotonic()
        if sent_at > self._slowed_at:  # one wave of refusals counts once
            self._allowed = max(1, min(self._allowed, self._gate.inside) / 2)
            self._slowed_at, self._recovery = now, _RECOVERY[fault.kind]
            self._resize()
        self._refusing_since = min(self._refusing_since, now)
        if now - self._refusing_since > LONGEST_WAIT:
            self._gave_up_at, self._refusing_since = now, math.inf
        wait = _pause(fault, 2 * failures)
        if fault.kind is Kind.RATE_LIMITED and wait <= LONGEST_WAIT:
            self._resume_at = max(self._resume_at, now + wait)
        if now > self._remarked_at + _CALM:
            self._remarked_at = now
            log.info("%s is at its limit, so it gets fewer requests for now.", self._url)

    def _resize(self) -> None:
        if time.monotonic() > max(self._slowed_at, self._resume_at) + _CALM:
            self._allowed = self._refusing_since = math.inf
        self._gate.resize(int(min(self._allowed, max(+self._demand, default=1))))


def _pause(fault: Fault, failures: int) -> float:
    if fault.wait is not None:
        return fault.wait
    return min(20, 0.25 * 2.0 ** min(failures, 7)) * (0.75 + random.SystemRandom().random() / 2)


def server_at(url: str) -> Server:
    return _server(url, os.getpid())  # a fork has a loop of its own


@cache
def _server(url: str, process: int) -> Server:
    return Server(url)
