"""A controller chooses each next action. This one leaves the choice to the main model."""

from collections.abc import Sequence
from typing import Protocol

from vps.errors import ContextOverflow, TooManyImages
from vps.models import Message, Reply
from vps.search.context import LEAST_PIXELS, Window
from vps.search.grid import sweep
from vps.search.opening import opening
from vps.search.state import Search
from vps.search.tools import Tool


class Controller(Protocol):
    async def act(self, may_call: bool) -> Reply:
        """Tool calls or an answer. What came of earlier calls is in the search's episode."""


class ModelController:
    def __init__(self, search: Search, tools: Sequence[Tool], history: Sequence[Message]) -> None:
        self._search, self._history = search, history
        self._specs = [tool.spec for tool in tools]
        self._window = Window(search.models["main"].family)
        self._opening = opening(search, history)

    async def act(self, may_call: bool) -> Reply:
        search = self._search
        if search.settings.thorough and not search.episode.steps:
            report = (await sweep(search)).text
            search.emit(Message(role="user", parts=(report,)))
        refused = None
        while True:
            messages = self._view()
            if refused and messages == refused[0]:
                raise refused[1]
            try:
                return await search.call("main", messages, tools=self._specs, may_call=may_call)
            except (ContextOverflow, TooManyImages) as error:
                self._window.learn(error, messages)
                refused = messages, error

    def _view(self) -> list[Message]:
        search, window = self._search, self._window
        if not search.settings.compaction:
            return list(search.episode.messages)
        window.narrow_to(search.models["main"].context)
        turns = search.episode.messages[len(self._opening) :]
        briefs = {step.text: step.brief for step in search.episode.steps if step.brief}
        # Boxes in pixels count on the overview's size, so it stays once any were written.
        may_shrink = search.frame("main") != "pixels" or not turns
        while (
            may_shrink and search.overview_pixels > LEAST_PIXELS and self._too_large(turns, briefs)
        ):
            search.overview_pixels = max(LEAST_PIXELS, int(search.overview_pixels * 0.7))
            self._opening = opening(search, self._history)
        return window.fit(self._opening, turns, briefs)

    def _too_large(self, turns: Sequence[Message], briefs: dict[str, str]) -> bool:
        """Whether the overview crowds out the search, or nothing else is left to shorten."""
        window = self._window
        crowds = bool(self._specs) and not window.holds([*self._opening, self._opening[-1]])
        return crowds or not window.holds(window.fit(self._opening, turns, briefs))
