"""One search in progress: what its controller, tools and readers share."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

from vps.errors import ModelFailure, Outage
from vps.geometry import Box, Coordinates, Frame, Size
from vps.images import Picture, Region, View
from vps.models import Message, Model, Reply, Request, Usage
from vps.search.budget import Budget, estimate_tokens
from vps.search.context import LEAST_PIXELS
from vps.search.episode import Episode, Event, ModelCall, Record, Role
from vps.search.pages import Page
from vps.search.prompting import Prompts
from vps.search.spending import Spending, cost_of
from vps.settings import Settings

if TYPE_CHECKING:
    from vps.search.fields import Fields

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
        fields: "Fields | None" = None,
    ) -> None:
        self.episode, self.pages, self.models, self.settings = episode, pages, models, settings
        self.pictures = {picture.source.id: picture for picture in pictures}
        self.budget = Budget(settings.limits, episode, models["main"].family)
        self.fields = fields
        self.spending = Spending(models.values())
        self._earlier: defaultdict[str, list[ModelCall]] = defaultdict(list)
        self.turn = 0
        self.oracle: Sequence[Box] = ()  # gold boxes, which zoom_in shows in place of those asked
        self.overview_pixels = self._overview_pixels()
        self.readings: dict[tuple[View, str | None], asyncio.Task[Record]] = {}  # by tile and query
        self._prompts, self._on_event, self._owner = prompts, on_event, uuid4().hex
        self._numbers = {(page.whole.source, page.whole.page): n for n, page in pages.items()}

    def reuse(self, earlier: Iterable[ModelCall]) -> None:
        """Take in the calls of an interrupted attempt, so that they are not paid for twice."""
        for call in earlier:
            if call.reply and not call.error:
                self._earlier[_asked(call)].append(call)

    def tally(self) -> None:
        """Note in the Episode what the search took."""
        episode = self.episode
        episode.seconds = self.budget.seconds
        episode.cost = cost_of((model, episode.usage[role]) for role, model in self.models.items())

    def emit(self, event: Event) -> None:
        self.episode.record(event)
        if self._on_event:
            self._on_event(event)

    def prompt(self, name: str, /, **values: Any) -> str:
        known = self.episode.model_dump(include={"question", "options", "strategy"})
        known |= {"settings": self.settings, "several": len(self.pages) > 1}
        known["fields"] = list(self.fields.properties) if self.fields else []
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
        if role == "reader" and self.settings.forced_grid:
            fields["temperature"] = 0
        request = Request(messages, self.pictures, owner=self._owner, **fields)
        call = ModelCall(
            role=role, messages=list(messages), continuations=list(continuations), seconds=0
        )
        if self._earlier and (same := self._earlier.get(_asked(call))):
            call = same.pop(0)
            self.emit(call)
        else:
            async with self.spending.request():
                await self._send(call, request)
        assert call.reply
        return call.reply

    async def _send(self, call: ModelCall, request: Request) -> None:
        model, started = self.models[call.role], time.monotonic()
        try:
            if call.continuations:
                call.reply = await model.score(request, call.continuations)
            else:
                call.reply = await model.generate(request)
            if not call.reply.usage.tokens:  # uncounted, they would pass every cap and cost nothing
                call.reply.usage = Usage(
                    calls=1,
                    input_tokens=estimate_tokens(call.messages, model.family),
                    output_tokens=estimate_tokens([call.reply.message], model.family),
                )
        except (ModelFailure, Outage) as error:
            call.error, call.outage = str(error), isinstance(error, Outage)
            raise
        finally:
            if call.reply or call.error is not None:
                call.seconds = time.monotonic() - started
                self.spending.charge_calls(self.models, [call])
                self.emit(call)

    def page_of(self, region: Region) -> Page:
        return self.pages[self._numbers[region.source, region.page]]

    def frame(self, role: Role) -> Frame:
        return self.models[role].frame

    def coordinates(self, page: Page) -> Coordinates:
        """How the main model writes boxes on a page."""
        return Coordinates(self.frame("main"), page.whole.box, self.overview(page).size)

    def overview(self, page: Page) -> View:
        pixels = self.overview_pixels // min(len(self.pages), PAGES_SHOWN)
        size = self.models["main"].family.fit(page.whole.box.size, pixels)
        return View(region=page.whole, size=size)

    def detail(self, role: Role, region: Region, pixels: int) -> View:
        """A tile or a crop within `pixels`. A small one is enlarged, which models read better."""
        vector = self.pictures[region.source].vector
        return View(region=region, size=self.shown(role, region.box.size, pixels, vector))

    def shown(self, role: Role, size: Size, pixels: int, vector: bool) -> Size:
        family = self.models[role].family
        enlarge_to = min(pixels, family.tile_pixels) // 2 if self.settings.margins else 0
        return family.fit(size, pixels, pixels if vector else enlarge_to)  # vectors show more

    @property
    def tile_side(self) -> int:
        """Of a square tile that a reader sees at full resolution."""
        return min(math.isqrt(self.tile_pixels), self.models["reader"].family.longest_side)

    @property
    def crop_pixels(self) -> int:
        return min(self.models["main"].family.tile_pixels, self.overview_pixels)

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


def _asked(call: ModelCall) -> str:
    return call.model_dump_json(include={"role", "messages", "continuations"})


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Run jobs at once. The first error cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
