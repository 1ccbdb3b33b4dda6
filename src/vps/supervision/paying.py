"""Caps on what a step's models may spend, counted over all of its sittings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from vps.errors import ModelFailure
from vps.evaluation.unfinished import Calls, Unfinished
from vps.images import Picture
from vps.models import Model, Usage
from vps.search import Agent, Search
from vps.search.spending import Spending
from vps.settings import Settings
from vps.storage import Journal
from vps.supervision.student import begin
from vps.tasks import Task

SPENT = ".spent.jsonl"


class _Charge(BaseModel):
    version: Literal[1] = 1
    model: str
    usage: Usage


def lowest_caps(*settings: Settings) -> dict[str, Any]:
    """A cap holds whether the command gives it or a teacher's config does."""
    caps = {name: [getattr(each, name) for each in settings] for name in ("max_cost", "max_tokens")}
    return {name: min(set(own) - {None}, default=None) for name, own in caps.items()}


class Ledger(Spending):
    """Spending that is saved in the step's folder."""

    def __init__(self, out: Path, caps: dict[str, Any], models: Sequence[Model]) -> None:
        super().__init__(models, **caps)
        self._charges, self._unfinished = Journal(out / SPENT, _Charge), Unfinished(out)
        by_name = {model.name: model for model in models}
        for charge in self._charges:
            if charge.model in by_name:  # or this is another step's folder, and will be refused
                super().charge(by_name[charge.model], charge.usage)

    def charge(self, model: Model, usage: Usage) -> None:
        super().charge(model, usage)
        self._charges.append(_Charge(model=model.name, usage=usage))

    @contextmanager
    def calls(self, *key: str) -> Iterator[Calls]:
        """Kept while the work is cut short, but not if the model failed and must try afresh."""
        calls = self._unfinished.of(*key)
        try:
            yield calls
        except ModelFailure:
            calls.forget()
            raise
        calls.forget()

    async def begin(self, agent: Agent, task: Task, picture: Picture, calls: Calls) -> Search:
        search = await begin(agent, task, picture, calls.note)
        search.spending = self
        search.reuse(calls.earlier)
        return search
