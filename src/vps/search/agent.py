"""An Agent holds the models, tools and settings that many searches share."""

from collections.abc import Callable, Sequence
from typing import Any

from vps.errors import InputError, Outage
from vps.images import Picture
from vps.models import Message, Model, open_model
from vps.search.budget import TURNS
from vps.search.controller import Controller, ModelController
from vps.search.episode import Episode, Event, Outcome, Role
from vps.search.grid import grid_tool
from vps.search.guided import GuidedController
from vps.search.loop import run_search
from vps.search.opening import opening
from vps.search.pages import list_pages
from vps.search.prompting import Prompts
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

    async def prepare(self) -> None:
        """Load or look up the models, and settle the settings that depend on them."""
        await self.main.prepare()
        strategy, reading = self.strategy, self.settings.reading
        if strategy in ("grid", "guided"):
            await self.reader.prepare()
            prefers_scores = strategy == "guided" or not self.reader.family.writes_json
            if reading is None:
                scores = prefers_scores and await self.reader.check_scoring()
                reading = "score" if scores else "json"
        elif self.settings.thorough:
            raise InputError(f"A thorough search needs readers, which {strategy} does not use.")
        if self._tools and strategy not in ("grid", "zoom"):
            raise InputError(f"No model calls your tools under {strategy}; use grid or zoom.")
        self.settings = self.settings.model_copy(update={"strategy": strategy, "reading": reading})

    def describe(self) -> dict[str, Any]:
        """Every setting as it is in force after `prepare`, and the prompts, safe to store."""
        described = self.settings.model_dump(mode="json", exclude={"judge"})
        for role, model in {"model": self.main, "reader": self.reader}.items():
            frame = model.settings.frame or model.family.frame
            resolved = {"name": model.name, "frame": frame}
            described[role] = model.settings.model_dump(mode="json") | resolved
        described["limits"]["turns"] = self.settings.limits.turns or TURNS[self.strategy]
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
    ) -> Episode:
        """Search for an answer. A model's failure or an outage ends the Episode, and is in it."""
        _check(question, options)
        outage = None
        try:
            await self.prepare()
        except Outage as error:
            outage = Outcome(stop="outage", reason=str(error))
        pictures = list({picture.source.id: picture for picture in pictures}.values())
        models: dict[Role, Model] = {"main": self.main, "reader": self.reader}
        episode = Episode(
            question=question,
            options=list(options),
            sources=[picture.source for picture in pictures],
            strategy=self.strategy,
            models={role: model.name for role, model in models.items()},
            seed=seed,
        )
        pages = await list_pages(pictures, question)
        search = Search(episode, pictures, pages, models, self.settings, self._prompts, on_event)
        outcome = outage or await self._search(search, history)
        episode.seconds, episode.cost = search.budget.seconds, _cost(episode, models)
        search.emit(outcome)
        return episode

    async def _search(self, search: Search, history: Sequence[Message]) -> Outcome:
        tools: list[Tool] = []
        if self.strategy in ("grid", "guided"):
            tools.append(grid_tool(search))
        if self.strategy != "direct":
            tools += [zoom_tool(search), *self._tools]
        controller: Controller
        if self.strategy == "guided":
            controller = GuidedController(search)
        else:
            controller = ModelController(search, tools, history)
        for message in opening(search, history):
            search.emit(message)
        return await run_search(search, controller, tools)


def _check(question: str, options: Sequence[str]) -> None:
    if not question.strip():
        raise InputError("The question is empty.")
    if isinstance(options, str) or len(options) == 1 or len(options) > MOST_OPTIONS:
        raise InputError(f"Give a list of 2 to {MOST_OPTIONS} choices, or none.")


def _cost(episode: Episode, models: dict[Role, Model]) -> float | None:
    """Unknown unless every model that was used has both prices or runs in this process."""
    cost, priced = 0.0, False
    for role, model in models.items():
        usage, prices = episode.usage[role], model.settings
        if prices.input_price is not None and prices.output_price is not None:
            cost += usage.input_tokens * prices.input_price / 1e6
            cost += usage.output_tokens * prices.output_price / 1e6
            priced = True
        elif usage.calls and not model.in_process:
            return None
    return cost if priced else None
