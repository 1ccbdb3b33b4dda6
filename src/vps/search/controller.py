"""A controller chooses each next action. This one leaves the choice to the main model."""

from collections.abc import Sequence
from typing import Protocol

from vps.errors import ContextOverflow, TooManyImages
from vps.models import Message, Reply, ToolCall
from vps.search.conclusion import Cited, read_evidence
from vps.search.context import LEAST_PIXELS, Window
from vps.search.grid import sweep
from vps.search.opening import opening
from vps.search.state import Search
from vps.search.tools import Tool

_FORCED_GRID = ToolCall(id="firstgrid", name="grid_search", arguments='{"n": 3}')


class Controller(Protocol):
    async def act(self, may_call: bool) -> Reply:
        """Tool calls or an answer. What came of earlier calls is in the search's episode."""

    def evidence(self, answer: str) -> Cited:
        """What its last reply rests on."""


class ModelController:
    def __init__(self, search: Search, tools: Sequence[Tool], history: Sequence[Message]) -> None:
        self._search, self._history = search, history
        self._specs = [tool.spec for tool in tools]
        self._window = Window(search.models["main"].family)
        self._opening = list(search.episode.messages)
        self._was_silent = False

    async def act(self, may_call: bool) -> Reply:
        search = self._search
        if search.settings.thorough and not search.episode.steps:
            report = (await sweep(search)).text
            search.emit(Message(role="user", parts=(report,)))
        if search.settings.forced_grid and search.turn == 1 and may_call:
            return Reply(message=Message(role="assistant", calls=(_FORCED_GRID,)))
        while True:
            sent = self._view()
            try:
                reply = await search.call("main", sent, tools=self._specs, may_call=may_call)
            except (ContextOverflow, TooManyImages) as error:
                self._window.learn(error, sent)
                if self._view() == sent:  # some models charge the same for an image of any size
                    self._window.spare_an_image(sent)
                if self._view() == sent:
                    raise
                continue
            said = reply.message
            silent = not (said.parts or said.calls or said.reasoning or reply.truncated)
            if silent and self._was_silent:  # how some servers say that a request is too long
                self._window.shrink(sent, 0.5)
            self._was_silent = silent
            return reply

    def evidence(self, answer: str) -> Cited:
        return read_evidence(self._search, answer)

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
