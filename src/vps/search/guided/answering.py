"""Asks the main model the question itself, about the views that the search settled on."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from vps.images import View
from vps.models import Message
from vps.search.answers import letter, stated_answer
from vps.search.guided.sightings import shares
from vps.search.state import Search, together
from vps.search.wording import shared_ends

RAMBLING = 256  # tokens: a small model that writes more is repeating itself
VIEWS_READ = 4  # for a free-form answer

Weighted = Sequence[tuple[View, float]]


@dataclass
class Asker:
    search: Search
    history: Sequence[Message]

    @property
    def weighs(self) -> bool:
        """Whether the model is too small to compare views, and can score whole answers instead."""
        main = self.search.models["main"]
        return main.in_process and main.can_score and not main.family.writes_json

    async def write(self, views: Sequence[View], **values: object) -> str:
        limit = None if self.search.models["main"].family.writes_json else RAMBLING
        reply = await self.search.call("main", self._messages(views, **values), max_tokens=limit)
        return stated_answer(reply.message.text)

    async def choose(self, views: Weighted) -> str:
        """The option that the views make likelier than it was before the model saw any."""
        answers = [
            f"{text[:1].upper()}{text[1:]}." for text in essentials(self.search.episode.options)
        ]
        prior, *seen = await together(
            self._score(shown, answers) for shown in [[], *([view] for view, _ in views)]
        )
        chances = [shares([a - b for a, b in zip(s, prior, strict=True)]) for s in seen]
        return letter(_likeliest(chances, views))

    async def read(self, views: Weighted) -> tuple[str, View]:
        """What the model writes that is likeliest over all views, and the closest that gave it."""
        views = sorted(views, key=lambda pair: -pair[1])[:VIEWS_READ]
        written = await together(self.write([view]) for view, _ in views)
        answer, *others = answers = [text for text in dict.fromkeys(written) if text] or [""]
        if others:
            seen = await together(self._score([view], answers) for view, _ in views)
            answer = answers[_likeliest([[math.exp(score) for score in s] for s in seen], views)]
        sources = (view for (view, _), text in zip(views, written, strict=True) if text == answer)
        return answer, min(sources, key=lambda view: view.region.box.area)

    async def _score(self, views: Sequence[View], answers: Sequence[str]) -> list[float]:
        return (await self.search.call("main", self._messages(views, options=[]), answers)).scores

    def _messages(self, views: Sequence[View], **values: object) -> list[Message]:
        question = self.search.prompt("short_answer", **values)
        return [*self.history, Message(role="user", parts=(*views, question))]


def _likeliest(chances: list[list[float]], views: Weighted) -> int:
    totals = [
        sum(chance * weight for chance, (_, weight) in zip(column, views, strict=True))
        for column in zip(*chances, strict=True)
    ]
    return totals.index(max(totals))


def essentials(options: Sequence[str]) -> list[str]:
    """Options without the words that they all start or end with: "red", of "The van is red"."""
    words = [re.sub(r"\.$", "", option.strip()).split() for option in options]
    head, tail = shared_ends(words)
    return [" ".join(option[len(head) : len(option) - len(tail)]) for option in words]
