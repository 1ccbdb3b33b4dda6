"""Fits a history into a model's context. The result is a view: the history is never edited."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vps.errors import ContextOverflow, TooManyImages
from vps.images import View
from vps.models import Family, Message
from vps.search.budget import estimate_tokens

LEAST_PIXELS = 256 * 256
REPLY_SHARE = 0.2  # of the context, kept for the reply and the tools' descriptions
NOTE_LENGTH = 200


@dataclass
class Window:
    """What the main model has room for, as far as is known."""

    family: Family
    tokens: float = math.inf
    images: float = math.inf

    def learn(self, error: ContextOverflow | TooManyImages, sent: Sequence[Message]) -> None:
        """Always narrows, since our estimate was wrong whatever limit the server names."""
        if isinstance(error, TooManyImages):
            self.spare_an_image(sent)
            self.images = min(self.images, error.limit or math.inf)
        else:
            self.narrow_to(error.limit)
            self.shrink(sent, 0.75)

    def spare_an_image(self, sent: Sequence[Message]) -> None:
        self.images = _count_images(sent) - 1

    def shrink(self, sent: Sequence[Message], share: float) -> None:
        self.tokens = min(self.tokens, share * estimate_tokens(sent, self.family))

    def narrow_to(self, context: int | None) -> None:
        if context:
            self.tokens = min(self.tokens, context * (1 - REPLY_SHARE))

    def holds(self, messages: Sequence[Message]) -> bool:
        return estimate_tokens(messages, self.family) <= self.tokens

    def fit(
        self, opening: Sequence[Message], turns: Sequence[Message], briefs: dict[str, str]
    ) -> list[Message]:
        """The fullest view that fits, or else the shortest. `briefs` are short forms by text."""
        messages = self._fewer_images([*opening, *turns], len(opening), briefs)
        for view in self._ever_shorter(messages, len(opening), briefs):
            if self.holds(view):
                break
        return view

    def _fewer_images(
        self, messages: list[Message], start: int, briefs: dict[str, str]
    ) -> list[Message]:
        """Crops go oldest first. The overview goes only to make room for the newest crop."""
        crops = [i for i in range(start, len(messages)) if messages[i].views]
        for index in crops[:-1]:
            if _count_images(messages) > self.images:
                messages[index] = _brief(messages[index], briefs)
        if (excess := _count_images(messages) - max(1, self.images)) > 0:
            question = messages[start - 1]
            dropped = question.views[-int(excess) :]
            parts = ("(Not shown, to save room.)" if p in dropped else p for p in question.parts)
            messages[start - 1] = question.model_copy(update={"parts": tuple(parts)})
        return messages

    def _ever_shorter(
        self, messages: list[Message], start: int, briefs: dict[str, str]
    ) -> Iterator[list[Message]]:
        yield messages
        turns = [i for i in range(start, len(messages)) if messages[i].role == "assistant"]
        newest = max((i for i in turns if messages[i].calls), default=start)
        for index in range(start, newest):
            messages[index] = _brief(messages[index], briefs)
            yield messages
        for index in range(newest, len(messages)):  # the newest report turns dense, and stays whole
            if not messages[index].views:
                messages[index] = _brief(messages[index], briefs)
                yield messages
        kept = messages
        for first in (i for i in turns if start < i <= newest):
            kept = messages[:start] + messages[first:]
            yield kept
        while any(view.size.area > LEAST_PIXELS for m in kept[start:] for view in m.views):
            kept = kept[:start] + [self._smaller(message) for message in kept[start:]]
            yield kept

    def _smaller(self, message: Message) -> Message:
        def smaller(view: View) -> View:
            size = self.family.fit(view.size, max(view.size.area // 2, LEAST_PIXELS))
            return View(region=view.region, size=size)

        parts = (smaller(part) if isinstance(part, View) else part for part in message.parts)
        return message.model_copy(update={"parts": tuple(parts)})


def _brief(message: Message, briefs: dict[str, str]) -> Message:
    text = briefs.get(message.text)
    if text is None and message.role == "user":
        return message
    if text is None:  # what a model concluded stands at the end of what it wrote
        keep = slice(-NOTE_LENGTH, None) if message.role == "assistant" else slice(NOTE_LENGTH)
        text = message.text[keep] + (" (shortened)" if len(message.text) > NOTE_LENGTH else "")
    return message.model_copy(update={"parts": (text,) if text else (), "reasoning": ""})


def _count_images(messages: Sequence[Message]) -> int:
    return sum(len(message.views) for message in messages)
