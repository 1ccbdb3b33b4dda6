"""Caps on what a step's models may spend, counted over all of its sittings."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from vps.errors import Outage
from vps.images import Picture
from vps.models import Model, Usage
from vps.search import Agent, Search
from vps.search.episode import Event, ModelCall
from vps.search.pages import list_pages
from vps.search.spending import CapReached, Spending
from vps.settings import Settings
from vps.storage import Journal, digest
from vps.tasks import Task

SPENT = ".spent.jsonl"


class _Charge(BaseModel):
    version: Literal[1] = 1
    model: str
    usage: Usage


class Terms(TypedDict):
    """What puts a search under a ledger, as keywords of `Agent.run`."""

    spending: Spending
    earlier: list[ModelCall]
    on_event: Callable[[Event], None]


async def begin(agent: Agent, task: Task, picture: Picture, terms: Terms | None = None) -> Search:
    """A search of `task` that the caller steers."""
    pages, on_event = await list_pages([picture], task.question), terms and terms["on_event"]
    search = agent.begin(task.question, task.options, [picture], pages, on_event=on_event)
    if terms:
        search.spending = terms["spending"]
        search.reuse(terms["earlier"])
    return search


def lowest_caps(*settings: Settings) -> dict[str, Any]:
    """A cap holds whether the command gives it or a teacher's config does."""
    caps = {name: [getattr(each, name) for each in settings] for name in ("max_cost", "max_tokens")}
    return {name: min(set(own) - {None}, default=None) for name, own in caps.items()}


class Ledger(Spending):
    """Spending that is saved in the step's folder."""

    def __init__(self, out: Path, caps: dict[str, Any], models: Sequence[Model]) -> None:
        super().__init__(models, **caps)
        self._out, self._charges = out, Journal(out / SPENT, _Charge)
        by_name = {model.name: model for model in models}
        for charge in self._charges:
            if charge.model in by_name:  # or this is another step's folder, and will be refused
                super().charge(by_name[charge.model], charge.usage)

    def charge(self, model: Model, usage: Usage) -> None:
        super().charge(model, usage)
        self._charges.append(_Charge(model=model.name, usage=usage))

    @contextmanager
    def paying(
        self, *key: str, on_event: Callable[[Event], None] = lambda _: None
    ) -> Iterator[Terms]:
        """If the searches on these terms are cut short, none of their calls is paid for twice."""
        saved = Journal(self._out / f".unfinished/{digest(*key)}.jsonl", ModelCall)
        earlier = list(saved)
        calls = {id(call): call for call in earlier}

        def note(event: Event) -> None:
            on_event(event)
            if isinstance(event, ModelCall) and event.reply:
                calls[id(event)] = event

        try:
            yield {"spending": self, "earlier": earlier, "on_event": note}
        except (CapReached, Outage):
            saved.replace(calls.values())
            raise
        saved.path.unlink(missing_ok=True)
