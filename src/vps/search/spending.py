"""What a whole run may spend, across all of its searches."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from vps.errors import InputError, VpsError
from vps.models import Model, Usage
from vps.search.episode import ModelCall, Role


class CapReached(VpsError):
    """The run's budget is spent. It says nothing about the model."""


def is_priced(model: Model) -> bool:
    return None not in (model.settings.input_price, model.settings.output_price)


def cost_of(uses: Iterable[tuple[Model, Usage]]) -> float | None:
    """Unknown unless every model that was used has both prices or runs in this process."""
    cost, priced = 0.0, False
    for model, usage in uses:
        if is_priced(model):
            cost += usage.input_tokens * (model.settings.input_price or 0) / 1e6
            cost += usage.output_tokens * (model.settings.output_price or 0) / 1e6
            priced = True
        elif usage.calls and not model.in_process:
            return None
    return cost if priced else None


@dataclass
class Spent:
    """Runs that share one of these share their caps."""

    tokens: int = 0
    cost: float = 0


class Spending:
    """Lets no request start once a cap is reached, so only those in flight can overshoot it."""

    def __init__(
        self, models: Iterable[Model], max_cost: float | None = None, max_tokens: int | None = None
    ) -> None:
        """`models` are all that the run will use, prepared."""
        models = list(models)
        if max_cost is not None and cost_of((m, Usage(calls=1)) for m in models) is None:
            name = min(models, key=lambda model: (is_priced(model), model.in_process)).name
            raise InputError(
                f"A cap on cost needs the prices of {name}, for a million tokens: set its "
                "input_price and output_price, as in --set model.input_price=0.3."
            )
        self.spent = Spent()
        self._max_cost, self._max_tokens = max_cost, max_tokens
        self.capped = max_cost is not None or max_tokens is not None
        # Requests queue here, not at the server, where they would be past the check.
        self._places = asyncio.Semaphore(max(model.concurrency for model in models))
        self._in_flight = 0
        self._landed = asyncio.Event()

    @property
    def reached(self) -> str | None:
        """A sentence, once a cap is reached."""
        advice = "(a run with --out goes on from what is saved)"
        if self._max_tokens is not None and self.spent.tokens >= self._max_tokens:
            return f"The run stopped at {self.spent.tokens:,} tokens; raise --max-tokens {advice}."
        if self._max_cost is not None and self.spent.cost >= self._max_cost:
            return f"The run stopped at a cost of {self.spent.cost:.4f}; raise --max-cost {advice}."
        return None

    def charge(self, model: Model, usage: Usage) -> None:
        self.spent.tokens += usage.tokens
        self.spent.cost += cost_of([(model, usage)]) or 0

    def charge_calls(self, models: Mapping[Role, Model], calls: Iterable[ModelCall]) -> None:
        for call in calls:
            if call.reply:
                self.charge(models[call.role], call.reply.usage)

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        """Make one request inside, and charge it there."""
        if not self.capped:
            yield
            return
        async with self._places:
            if reason := self.reached:
                # The error cancels a search's other requests, which are paid for: let them land.
                while self._in_flight:
                    self._landed.clear()
                    await self._landed.wait()
                raise CapReached(reason)
            self._in_flight += 1
            try:
                yield
            finally:
                self._in_flight -= 1
                self._landed.set()
