"""Hunts for each thing that the question names, all in step, and then answers."""

from collections.abc import Sequence

from vps.models import Message, Reply
from vps.search.conclusion import Cited
from vps.search.guided.answering import Asker
from vps.search.guided.calls import Calls
from vps.search.guided.hunt import Hunt, Turns
from vps.search.guided.question import understand
from vps.search.guided.verdict import conclude
from vps.search.report import place
from vps.search.state import Search, together

SMALL = 2  # tiles' worth of pixels: the overview shows all of such a picture


class GuidedController:
    def __init__(self, search: Search, history: Sequence[Message] = ()) -> None:
        self._search, self._asker = search, Asker(search, history)
        earlier = [message.text for message in history if message.role == "user"]
        question = understand(search.episode.question, search.episode.options, earlier)
        things: Sequence[str | None] = question.things
        if not things and (question.unclear or search.settings.thorough or len(search.pages) > 1):
            things = [None]
        calls = Calls(search)
        self._question = question
        self._hunts = [Hunt(search, calls, t, 1 / len(things), question.counts) for t in things]
        if len(self._hunts) == 2:
            self._hunts[0].partner, self._hunts[1].partner = self._hunts[::-1]
        pixels = sum(page.whole.box.area for page in search.pages.values())
        lone = len(search.pages) == 1 and not search.settings.thorough
        self._small = lone and pixels <= SMALL * search.tile_pixels
        self._running: list[Turns] | None = None
        self._cited: Cited = []

    async def act(self, may_call: bool) -> Reply:
        if self._running is None:
            await together(hunt.look() for hunt in self._hunts)
            searched = not self._small or self._question.positions
            self._running = [hunt.turns() for hunt in self._hunts if searched]
        # Each hunt reads what came of its last calls before it asks for more.
        wanted = await together(anext(turns, []) for turns in self._running)
        if calls := tuple(call for turn in wanted for call in turn if may_call):
            return Reply(message=Message(role="assistant", calls=calls))
        for turns in self._running:
            await turns.aclose()
        self._cited, answer = await conclude(self._asker, self._question, self._hunts, self._small)
        return Reply(message=self._as_a_model_would(answer))

    def evidence(self, answer: str) -> Cited:
        return self._cited

    def _as_a_model_would(self, answer: str) -> Message:
        if len(answer.split()) <= 3 and answer.count(".") == 1:  # "427." is no sentence
            answer = answer.removesuffix(".")
        cited = [f"{place(self._search, region)} {note}" for region, note in self._cited]
        text = "".join(f"Evidence: {line}\n" for line in cited or ["none"]) + f"Answer: {answer}"
        return Message(role="assistant", parts=(text,))
