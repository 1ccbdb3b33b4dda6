"""What one question may still spend."""

import asyncio
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from vps.images import View
from vps.models import Family, Message
from vps.search.episode import Episode, Limit, Stop
from vps.settings import Limits

TURNS = {"grid": 15, "zoom": 20, "direct": 1, "guided": 30, "find": 1}
TEXT_TOKENS_PER_TILE = 500
SECONDS_PER_TILE = 10
SEARCHING_SHARE = 0.85  # the rest of the time is kept for the answer
LIMIT_BEHIND: dict[Stop, Limit] = {
    "turn_limit": "turns",
    "token_limit": "tokens",
    "time_limit": "seconds",
}


class OverBudget(Exception):
    """Says what a grid would need, and what is left."""


def estimate_tokens(messages: Sequence[Message], family: Family) -> int:
    """On the high side: reports are full of digits, which take a token each."""
    pixels = sum(view.size.area for message in messages for view in message.views)
    text = sum(
        len((m.text + m.reasoning + "".join(call.arguments for call in m.calls)).encode()) + 30
        for m in messages
    )
    return pixels // family.pixels_per_token + text // 3


def reading_tokens(views: Sequence[View], family: Family) -> int:
    return sum(view.size.area // family.pixels_per_token + TEXT_TOKENS_PER_TILE for view in views)


def _set_to(limit: Limit, limits: Limits, episode: Episode) -> float:
    value: float | None = getattr(limits, limit)
    return TURNS[episode.strategy] if value is None else value


def would_go_further(episode: Episode, limits: Limits) -> bool:
    """Whether `limits` raise one that cut `episode` short."""
    return any(_set_to(limit, limits, episode) > was for limit, was in episode.limited_by.items())


class Budget:
    def __init__(self, limits: Limits, episode: Episode, main: Family) -> None:
        self.limits, self._episode, self._main = limits, episode, main
        self._as_set = limits
        self._started = time.monotonic()
        self._reader_calls = 0
        self._promised_tokens = 0

    @cached_property
    def deadline(self) -> asyncio.Timeout:
        """Made late, so that a search which only writes prompts needs no event loop."""
        return asyncio.timeout(self.limits.seconds - self.seconds)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_to_search(self) -> float:
        return self.limits.seconds * SEARCHING_SHARE - self.seconds

    @property
    def reader_calls_left(self) -> int:
        return self.limits.reader_calls - self._reader_calls

    @property
    def tokens_left(self) -> int:
        spent = sum(usage.tokens for usage in self._episode.usage.values())
        return self.limits.tokens - spent - self._promised_tokens

    def reached(self, turn: int) -> Stop | None:
        """The limit, if any, that makes this turn the last."""
        if self.seconds_to_search <= 0:
            return "time_limit"
        if turn >= _set_to("turns", self.limits, self._episode):
            return "turn_limit"
        # Searching on takes this call, and a longer one to answer.
        return "token_limit" if self.tokens_left <= 2.5 * self._main_call_tokens else None

    def note_cut(self, limit: Limit) -> None:
        self._episode.limited_by[limit] = _set_to(limit, self._as_set, self._episode)

    @property
    def _main_call_tokens(self) -> int:
        return estimate_tokens(self._episode.messages, self._main)

    @contextmanager
    def reading(self, calls: int, tokens: int) -> Iterator[None]:
        """Admit reader calls all at once or not at all, so that no grid is left half read."""
        if calls > self.reader_calls_left:
            self.note_cut("reader_calls")
            raise OverBudget(f"takes {calls} reader calls, and {self.reader_calls_left} are left")
        if calls and tokens > (left := max(0, self.tokens_left - self._main_call_tokens)):
            self.note_cut("tokens")
            raise OverBudget(f"takes about {tokens} tokens, and {left} are left")
        self._reader_calls += calls
        self._promised_tokens += tokens
        try:
            yield
        finally:
            self._promised_tokens -= tokens

    def lift(self) -> None:
        """For finding, which must read everything. Only a run's own caps stop it."""
        unlimited = {"reader_calls": sys.maxsize, "tokens": sys.maxsize}
        self.limits = self.limits.model_copy(update=unlimited)

    def widen(self, calls: int, tokens: int) -> None:
        """Make room for reading that the user asked for, under the caps that they did not set."""
        more = {
            "reader_calls": 2 * calls,
            "tokens": 2 * tokens,
            "seconds": calls * SECONDS_PER_TILE,
        }
        unset = more.keys() - self.limits.model_fields_set
        self.limits = self.limits.model_copy(
            update={cap: getattr(self.limits, cap) + more[cap] for cap in unset}
        )
        now = asyncio.get_running_loop().time()
        self.deadline.reschedule(now + self.limits.seconds - self.seconds)
