"""An Agent holds the models, tools and settings that many searches share."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from vps.errors import InputError, Outage
from vps.geometry import Box
from vps.images import Picture
from vps.models import Message, Model, open_model
from vps.search.budget import TURNS
from vps.search.controller import ModelController
from vps.search.episode import Episode, Event, ModelCall, Outcome, Role
from vps.search.fields import Fields
from vps.search.finding.procedure import run_finding
from vps.search.grid import grid_tool
from vps.search.guided.controller import GuidedController
from vps.search.loop import run_search
from vps.search.opening import opening
from vps.search.pages import Page, list_pages
from vps.search.prompting import Prompts
from vps.search.spending import Spending
from vps.search.state import Search
from vps.search.tools import Tool, function_tool, load_function
from vps.search.zoom import zoom_tool
from vps.settings import Settings, Strategy

MOST_OPTIONS = 26


class Agent:
    def __init__(
        self,
        settings: Settings,
        *,
        main: Model | None = None,
        reader: Model | None = None,
        tools: Sequence[Callable[..., Any]] = (),
    ) -> None:
        """`main` and `reader` stand in for the models that the settings name."""
        self.settings = settings
        self.main = main or open_model(settings, "model")
        if reader is None:
            reader = main if main and not settings.reader.name else open_model(settings, "reader")
        self.reader = reader
        self._prompts = Prompts(settings.prompts)
        self.fields = None if settings.fields is None else Fields(settings.fields)
        self._tools = [function_tool(f) for f in [*map(load_function, settings.tools), *tools]]
        names = ["grid_search", "zoom_in", *(tool.name for tool in self._tools)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two tools are called {twice[0]}; rename one.")

    @property
    def strategy(self) -> Strategy:
        """Settled once the main model is prepared."""
        family = self.main.family
        # A served model that writes JSON can be told of the tools in its prompt.
        untrained = not family.calls_tools and (self.main.in_process or not family.writes_json)
        return self.settings.strategy or ("guided" if untrained else "grid")

    @property
    def models(self) -> dict[Role, Model]:
        return {"main": self.main, "reader": self.reader}

    @property
    def has_readers(self) -> bool:
        return self.strategy in ("grid", "guided", "find")

    async def prepare(self, probing: bool = True) -> None:
        """Load or look up the models, and settle the settings that depend on them.

        Without `probing` no model is called, and a reader that should score is assumed to.
        """
        await self.main.prepare()
        strategy, reading = self.strategy, self.settings.reading
        if strategy == "find" and probing and not self.main.family.writes_json:
            await self.main.check_scoring()
        if self.has_readers:
            await self.reader.prepare()
            prefers_scores = strategy == "guided" or not self.reader.family.writes_json
            if reading is None:
                scores = prefers_scores and (not probing or await self.reader.check_scoring())
                reading = "score" if scores else "json"
            if strategy == "guided" and reading == "score" and probing:
                await self.main.check_scoring()
        elif self.settings.thorough:
            raise InputError(f"A thorough search needs readers, which {strategy} does not use.")
        if strategy == "find" and self.fields and not self.settings.check:
            raise InputError("The check on the crop fills in a schema's fields; leave it on.")
        if self.settings.forced_grid and strategy != "grid":
            raise InputError(f"forced_grid does not go with {strategy}; use the strategy grid.")
        if self._tools and strategy not in ("grid", "zoom"):
            raise InputError(f"No model calls your tools under {strategy}; use grid or zoom.")
        self.settings = self.settings.model_copy(update={"strategy": strategy, "reading": reading})

    def spending(self, *others: Model) -> Spending:
        """The caps for one run with the prepared models, and `others` such as a judge."""
        models = [self.main, *[self.reader] * self.has_readers, *others]
        return Spending(models, self.settings.max_cost, self.settings.max_tokens)

    def describe(self) -> dict[str, Any]:
        """Every setting as it is in force after `prepare`, and the prompts, safe to store."""
        described = self.settings.model_dump(mode="json", exclude={"judge"})
        for role, model in {"model": self.main, "reader": self.reader}.items():
            resolved = {"name": model.name, "frame": model.frame}
            described[role] = model.settings.model_dump(mode="json") | resolved
        # A stored run is compared with its next sitting by these groups.
        described["budget"] = {cap: described.pop(f"max_{cap}") for cap in ("cost", "tokens")}
        described["find"] = {key: described.pop(key) for key in ("size", "check")}
        described["limits"]["turns"] = self.settings.limits.turns or TURNS[self.strategy]
        described["fields"] = self.fields and self.fields.schema
        described["tools"] = [tool.spec.model_dump() for tool in self._tools]
        return described | {"prompts": self._prompts.texts}

    async def run(
        self,
        question: str,
        pictures: Sequence[Picture],
        *,
        options: Sequence[str] = (),
        history: Sequence[Message] = (),
        seed: int | None = None,
        on_event: Callable[[Event], None] | None = None,
        on_cancel: Callable[[Episode], None] = lambda _: None,
        spending: Spending | None = None,
        earlier: Iterable[ModelCall] = (),
        oracle: Sequence[Box] = (),
    ) -> Episode:
        """Search for an answer. A model's failure or an outage ends the Episode, and is in it.

        Without `spending`, this question is the whole run that the settings cap.
        `oracle` is for diagnosing training: each zoom shows the nearest of these boxes.
        """
        _check(question, options)
        outage = None
        try:
            await self.prepare()
        except Outage as error:
            outage = Outcome(stop="outage", reason=str(error))
        pictures = list({picture.source.id: picture for picture in pictures}.values())
        pages = await list_pages(pictures, question)
        search = self.begin(question, options, pictures, pages, seed, on_event)
        search.spending, search.oracle = spending or self.spending(), oracle
        search.reuse(earlier)
        try:
            outcome = outage or await self._search(search, history)
        except asyncio.CancelledError:
            search.tally()
            on_cancel(search.episode)
            raise
        search.tally()
        search.emit(outcome)
        return search.episode

    def begin(
        self,
        question: str,
        options: Sequence[str] = (),
        pictures: Sequence[Picture] = (),
        pages: Mapping[int, Page] | None = None,
        seed: int | None = None,
        on_event: Callable[[Event], None] | None = None,
    ) -> Search:
        """A search in which nothing has happened. Without pictures it serves for estimates."""
        episode = Episode(
            question=question,
            options=list(options),
            sources=[picture.source for picture in pictures],
            strategy=self.strategy,
            models={role: model.name for role, model in self.models.items()},
            seed=seed,
        )
        shared = self.models, self.settings, self._prompts
        return Search(episode, pictures, pages or {}, *shared, on_event, self.fields)

    async def _search(self, search: Search, history: Sequence[Message]) -> Outcome:
        if self.strategy == "find":
            return await run_finding(search)
        tools: list[Tool] = []
        if self.strategy in ("grid", "guided"):
            tools.append(grid_tool(search))
        if self.strategy != "direct" and not self.settings.forced_grid:
            tools.append(zoom_tool(search))
        tools += self._tools
        for message in opening(search, history):
            search.emit(message)
        if self.strategy == "guided":
            return await run_search(search, GuidedController(search, history), tools)
        return await run_search(search, ModelController(search, tools, history), tools)


def _check(question: str, options: Sequence[str]) -> None:
    if not question.strip():
        raise InputError("The question is empty.")
    if isinstance(options, str) or len(options) == 1 or len(options) > MOST_OPTIONS:
        raise InputError(f"Give a list of 2 to {MOST_OPTIONS} choices, or none.")
