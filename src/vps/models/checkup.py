"""Finds out in a few calls, on pictures with known answers, what a model can do."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from PIL import Image, ImageDraw, ImageFont

from vps.errors import ContextOverflow, ModelFailure, Outage, PromptCut
from vps.geometry import Box, Coordinates, Frame, Size
from vps.images import Picture, View, open_picture
from vps.models.messages import Message, Reply, Request, ToolSpec
from vps.models.model import Model
from vps.models.naming import open_model
from vps.models.served import ServedModel
from vps.settings import Settings

Verdict = Literal["ok", "weak", "failed"]

# Neither square nor 1000 pixels wide, and the mark off the diagonal, so that all frames differ.
_CARD = Size(672, 448)
_MARK = Box(470, 60, 610, 180)
_NUMBER, _OTHER_NUMBER, _PASSWORD = "4729", "8153", "walnut"
_ENOUGH_CONTEXT = 16_384  # tokens: an overview, a large report and several crops
_FETCH = ToolSpec(
    name="fetch_card",
    description="Returns a picture of the card on a shelf.",
    parameters={
        "type": "object",
        "properties": {"shelf": {"type": "integer"}},
        "required": ["shelf"],
    },
)


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict  # a search works with a weak model, and not with a failed one
    detail: str
    advice: dict[str, Any] = field(default_factory=dict)  # settings, by dotted name


async def check_model(settings: Settings) -> AsyncIterator[Finding]:
    """Findings about the main model as they are made. A failure ends them."""
    with await _draw_card(_NUMBER) as card, await _draw_card(_OTHER_NUMBER) as other:
        checkup = _Checkup(settings, card, other)
        checks: dict[str, Callable[[], Awaitable[tuple[Verdict, str]]]] = {
            "reachable": checkup.reachable,
            "sees images": checkup.sees_images,
            "calls tools": checkup.calls_tools,
            "boxes": checkup.boxes,
            "probabilities": checkup.probabilities,
            "context": checkup.context,
        }
        for name, check in checks.items():
            checkup.advice = {}
            try:
                verdict, detail = await check()
            except (Outage, ModelFailure) as error:
                essential = isinstance(error, Outage) or name in ("reachable", "sees images")
                verdict, detail = "failed" if essential else "weak", str(error)
            yield Finding(name, verdict, detail, checkup.advice)
            if verdict == "failed":
                return


class _Checkup:
    def __init__(self, settings: Settings, card: Picture, other: Picture) -> None:
        self.advice: dict[str, Any] = {}
        self._settings, self._card, self._other = settings, card, other
        self._model = self._open()

    def _open(self, **changes: Any) -> Model:
        own = self._settings.model.model_copy(update={"thinking": False, **changes})
        return open_model(self._settings.model_copy(update={"model": own}), "model")

    async def reachable(self) -> tuple[Verdict, str]:
        await self._ask(_user("Say hello."), max_tokens=16)
        self.advice["model.name"] = self._model.name
        if variable := self._model.settings.api_key_env:
            self.advice["model.api_key_env"] = variable
        return "ok", f"{self._model.name} answers."

    async def sees_images(self) -> tuple[Verdict, str]:
        view = self._view(self._card)
        said = await self._ask(_user(view, "What number is written in this image?"))
        if _NUMBER in _digits(said):
            return "ok", "It read the number on a test card."
        return "failed", (
            f"It said {said.message.text[:60]!r} of a card that shows {_NUMBER}; "
            "name a vision-language model, or give the server its vision weights."
        )

    async def calls_tools(self) -> tuple[Verdict, str]:
        model = self._model
        native = isinstance(model, ServedModel) and model.calls_natively
        with suppress(ModelFailure):
            if await self._uses_tool():
                if isinstance(model, ServedModel) and not model.calls_natively:
                    self.advice["model.tool_calls"] = "text"
                return "ok", "It called a tool, and read the picture that came back."
        if native:  # a server may accept tools and never show them to the model
            self._model = self._open(tool_calls="text")
            if await self._uses_tool():
                self.advice["model.tool_calls"] = "text"
                return "ok", "It uses tools when they are described in the prompt."
        self.advice["strategy"] = "guided"
        return "weak", "It did not use a tool and its picture, so a fixed procedure must search."

    async def _uses_tool(self) -> bool:
        task = _user("Fetch the card on shelf 3 with the tool, and tell me the number on it.")
        called = (await self._ask(task, tools=[_FETCH])).message
        if [call.name for call in called.calls] != [_FETCH.name]:
            return False
        result = Message(role="tool", parts=(self._view(self._other),), call_id=called.calls[0].id)
        return _OTHER_NUMBER in _digits(await self._ask(task, called, result, tools=[_FETCH]))

    async def boxes(self) -> tuple[Verdict, str]:
        """First in whatever frame comes naturally, then in the one that it would be told."""
        view = self._view(self._card)
        frames = {frame: Coordinates(frame, _CARD.box, view.size) for frame in get_args(Frame)}
        usual = self._model.frame
        question = "Give the bounding box of the red rectangle as four numbers."
        for hint in ("", f" Write {frames[usual].describe()}."):
            said = (await self._ask(_user(view, question + hint))).message.text
            overlaps = {f: max(map(_MARK.iou, _boxes(said, frames[f])), default=0) for f in frames}
            best = max(overlaps, key=overlaps.__getitem__)
            if overlaps[best] >= 0.5:
                self.advice["model.frame"] = best
                return "ok", f"It writes {frames[best].describe()}."
        return "weak", "Its box missed the mark in every frame, so expect loose evidence."

    async def probabilities(self) -> tuple[Verdict, str]:
        if not await self._model.check_scoring():
            return "ok", "It gives none, so tiles are read as JSON."
        if not self._model.family.writes_json:
            self.advice["reading"] = "score"
        return "ok", "It gives token probabilities, so tiles can be scored."

    async def context(self) -> tuple[Verdict, str]:
        model = self._model
        tokens, exact = model.context, True
        if isinstance(model, ServedModel) and model.context_assumed:
            tokens, exact = await self._measure_context()
        if tokens is None:
            return "weak", "It lost the start of a long prompt; raise the server's context length."
        if not exact:
            if model.context:  # the provider's usual, which is too small
                self.advice["model.context"] = tokens
            return "ok", f"At least {tokens:,} tokens."
        self.advice["model.context"] = tokens
        if tokens < _ENOUGH_CONTEXT:
            return "weak", f"{tokens:,} tokens, so images and reports will be made smaller."
        return "ok", f"{tokens:,} tokens."

    async def _measure_context(self) -> tuple[int | None, bool]:
        """A length that fits, and whether it is the limit. The filler is a token a word."""
        words = _ENOUGH_CONTEXT
        while words >= 1024:
            filler = "one two three four " * (words // 4)
            prompt = f"The password is {_PASSWORD}.\n{filler}\nWhat is the password?"
            try:
                reply = await self._ask(_user(prompt), max_tokens=32)
            except ContextOverflow as overflow:
                if overflow.limit:
                    return overflow.limit, True
            except PromptCut as cut:
                if cut.counted >= 1024:
                    return cut.counted, True
            else:
                counted = reply.usage.input_tokens
                if _PASSWORD in reply.message.text.lower() or counted >= words:
                    return words, words < _ENOUGH_CONTEXT
                if counted >= 1024:  # it was cut to fit
                    return counted, True
            words //= 2
        return None, False

    def _view(self, card: Picture) -> View:
        family = self._model.family
        return View(region=card.source.whole(1), size=family.fit(_CARD, family.tile_pixels))

    async def _ask(self, *messages: Message, **options: Any) -> Reply:
        pictures = {card.source.id: card for card in (self._card, self._other)}
        request = replace(Request(messages, pictures, max_tokens=128, temperature=0), **options)
        await self._model.prepare()
        reply = await self._model.generate(request)
        if reply.truncated and not reply.message.parts:  # it thought until it ran out of tokens
            return await self._model.generate(replace(request, max_tokens=2048))
        return reply


async def _draw_card(number: str) -> Picture:
    card = Image.new("RGB", _CARD, "white")
    pen = ImageDraw.Draw(card)
    pen.rectangle(_MARK, fill="red")
    pen.text((60, 250), number, fill="black", font=ImageFont.load_default(120))
    return await open_picture(card)


def _user(*parts: str | View) -> Message:
    return Message(role="user", parts=parts)


def _digits(reply: Reply) -> str:
    return re.sub(r"\D", "", reply.message.text)


def _boxes(said: str, coordinates: Coordinates) -> Iterator[Box]:
    # A digit that follows a letter is part of a name, such as x1 or bbox_2d.
    numbers = [float(n) for n in re.findall(r"(?<![\w.])\d*\.?\d+", said)]
    for start in range(len(numbers) - 3):
        with suppress(ValueError):
            yield coordinates.read(numbers[start : start + 4])
