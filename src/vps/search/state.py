"""One search in progress: what its controller, tools and readers share."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar
from uuid import uuid4

from vps.errors import ModelFailure, Outage
from vps.geometry import Coordinates, Frame
from vps.images import Picture, Region, View
from vps.models import Message, Model, Reply, Request
from vps.search.budget import Budget
from vps.search.context import LEAST_PIXELS
from vps.search.episode import Episode, Event, ModelCall, Record, Role
from vps.search.pages import Page
from vps.search.prompting import Prompts
from vps.settings import Settings

T = TypeVar("T")
PAGES_SHOWN = 4


class Search:
    def __init__(
        self,
        episode: Episode,
        pictures: Sequence[Picture],
        pages: Mapping[int, Page],
        models: Mapping[Role, Model],
        settings: Settings,
        prompts: Prompts,
        on_event: Callable[[Event], None] | None,
    ) -> None:
        self.episode, self.pages, self.models, self.settings = episode, pages, models, settings
        self.pictures = {picture.source.id: picture for picture in pictures}
        self.budget = Budget(settings.limits, episode, models["main"].family)
        self.turn = 0
        self.overview_pixels = self._overview_pixels()
        self.readings: dict[tuple[View, str | None], asyncio.Task[Record]] = {}  # by tile and query
        self._prompts, self._on_event, self._owner = prompts, on_event, uuid4().hex
        self._numbers = {(page.whole.source, page.whole.page): n for n, page in pages.items()}

    def emit(self, event: Event) -> None:
        self.episode.record(event)
        if self._on_event:
            self._on_event(event)

    def prompt(self, name: str, /, **values: Any) -> str:
        known = self.episode.model_dump(include={"question", "options", "strategy"})
        known |= {"settings": self.settings, "several": len(self.pages) > 1}
        return self._prompts.render(name, **known | values)

    async def call(
        self,
        role: Role,
        messages: Sequence[Message],
        continuations: Sequence[str] = (),
        **fields: Any,
    ) -> Reply:
        """Have a model generate, or score `continuations`, and record the call."""
        fields.setdefault("seed", self.episode.seed)
        request = Request(messages, self.pictures, owner=self._owner, **fields)
        model, started = self.models[role], time.monotonic()
        reply, problem = None, None
        try:
            if continuations:
                reply = await model.score(request, continuations)
            else:
                reply = await model.generate(request)
            return reply
        except (ModelFailure, Outage) as error:
            problem = error
            raise
        finally:
            if reply or problem:
                self.emit(
                    ModelCall(
                        role=role,
                        messages=list(messages),
                        continuations=list(continuations),
                        reply=reply,
                        error=str(problem) if problem else None,
                        outage=isinstance(problem, Outage),
                        seconds=time.monotonic() - started,
                    )
                )

    def page_of(self, region: Region) -> Page:
        return self.pages[self._numbers[region.source, region.page]]

    def frame(self, role: Role) -> Frame:
        model = self.models[role]
        return model.settings.frame or model.family.frame

    def coordinates(self, page: Page) -> Coordinates:
        """How the main model writes boxes on a page."""
        return Coordinates(self.frame("main"), page.whole.box, self.overview(page).size)

    def overview(self, page: Page) -> View:
        pixels = self.overview_pixels // min(len(self.pages), PAGES_SHOWN)
        size = self.models["main"].family.fit(page.whole.box.size, pixels)
        return View(region=page.whole, size=size)

    def detail(self, role: Role, region: Region, pixels: int) -> View:
        """A tile or a crop within `pixels`. A small one is enlarged, which models read better."""
        family = self.models[role].family
        enlarge_to = min(pixels, family.tile_pixels) // 2 if self.settings.margins else 0
        if self.pictures[region.source].vector:
            enlarge_to = pixels  # here enlarging shows more
        return View(region=region, size=family.fit(region.box.size, pixels, enlarge_to))

    @property
    def tile_pixels(self) -> int:
        return self._pixels("reader", self.models["reader"].family.tile_pixels, share=0.6)

    def _overview_pixels(self) -> int:
        family = self.models["main"].family
        if self.episode.strategy == "direct":
            return self._pixels("main", family.largest_pixels, share=0.8)
        return self._pixels("main", family.overview_pixels, share=0.35)

    def _pixels(self, role: Role, default: int, share: float) -> int:
        """A role's pixel budget, held to a share of its context and of the question's tokens."""
        model = self.models[role]
        tokens = min(model.context or math.inf, self.settings.limits.tokens / 2)
        room = max(LEAST_PIXELS, int(tokens * share) * model.family.pixels_per_token)
        return min(model.settings.pixels or default, room, model.family.largest_pixels)


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Run jobs at once. The first error cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
