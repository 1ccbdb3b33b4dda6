"""From a request's bytes to a conversation with open pictures, holding little in memory."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pybase64
from fastapi import Request
from pydantic import ValidationError

from vps.images import Picture, open_picture
from vps.images.inputs import Original, spool
from vps.images.scratch import Scratch
from vps.images.workers import Workers
from vps.models import Message, ToolCall
from vps.search.state import together
from vps.serving.chat.public import PublicTransport
from vps.serving.chat.request import ChatRequest, ImageUrl, Part, Turn
from vps.serving.guard import MEGABYTE
from vps.serving.refusals import Refusal, refusal_for
from vps.serving.traffic import body_of
from vps.settings import Settings

MOST_IMAGES = 64
MOST_TEXT = 8 * MEGABYTE

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.I)
_WEB_URL = re.compile(r"https?://", re.I)


@dataclass(frozen=True)
class Said:
    """One message of the request, with its pictures in their places."""

    turn: Turn
    parts: list[str | Picture]

    @property
    def pictures(self) -> list[Picture]:
        return [part for part in self.parts if isinstance(part, Picture)]

    @property
    def words(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str)).strip()

    def message(self, shown: Sequence[Picture] = ()) -> Message:
        """Text alone: a picture leaves a mark with its number among those that are `shown`."""
        numbers = {picture.source.id: number for number, picture in enumerate(shown, 1)}

        def mark(picture: Picture) -> str:
            number = numbers.get(picture.source.id)
            return f"[image {number}]" if number and len(numbers) > 1 else "[image]"

        turn = self.turn
        return Message(
            role="system" if turn.role == "developer" else turn.role,
            parts=tuple(part if isinstance(part, str) else mark(part) for part in self.parts),
            calls=tuple(
                ToolCall(
                    id=call.id,
                    name=call.function.name,
                    arguments=call.function.arguments,
                    extra=call.model_extra or {},
                )
                for call in turn.tool_calls
            ),
            call_id=turn.tool_call_id,
        )


class Intake:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._parsers = Workers(2, 128 * MEGABYTE)

    async def read(self, request: Request) -> tuple[ChatRequest, list[Original | str]]:
        """The request, and its images in order: each as a file, or as a URL to download."""
        body = Scratch()  # on disk, so that bodies take memory only while they are parsed
        try:
            async for chunk in body_of(request):
                body.write(chunk)
            return await self._parsers.run(lambda: _parse(body), memory=3 * body.file.tell())
        finally:
            body.close()

    async def open(
        self, chat: ChatRequest, images: Sequence[Original | str], stack: ExitStack
    ) -> list[Said]:
        async def open_one(image: Original | str) -> Picture:
            transport = await asyncio.to_thread(PublicTransport) if isinstance(image, str) else None
            pages, dpi = self._settings.pages, self._settings.dpi
            picture = await open_picture(image, pages=pages, dpi=dpi, transport=transport)
            return stack.enter_context(picture)

        pictures = iter(await together(map(open_one, images)))
        return [
            Said(turn, [part.text if part.url is None else next(pictures) for part in turn.content])
            for turn in chat.messages
        ]


def _parse(body: Scratch) -> tuple[ChatRequest, list[Original | str]]:
    length = body.file.tell()
    body.file.seek(0)
    try:
        chat = ChatRequest.model_validate_json(body.file.read())
    except ValidationError as error:
        raise refusal_for(error) from None
    parts = [part for turn in chat.messages for part in turn.content if part.url is not None]
    if len(parts) > MOST_IMAGES:
        raise Refusal(400, f"Send at most {MOST_IMAGES} images at once.", param="messages")
    if length - sum(len(part.url or "") for part in parts) > MOST_TEXT:
        advice = f"The request's text is over this server's limit of {MOST_TEXT // MEGABYTE} MB."
        raise Refusal(413, advice, "request_too_large")
    return chat, [_take_image(part, f"Image {number}") for number, part in enumerate(parts, 1)]


def _take_image(part: Part, name: str) -> Original | str:
    """Only these two forms ever reach `open_picture`, which would take other text for a path."""
    url = part.url or ""
    part.image_url, part.file = ImageUrl(url=""), None  # frees the text of the image
    if _WEB_URL.match(url):
        return url
    problem = "must be a base64 data: URL or a public http(s) URL"
    if start := _DATA_URL.match(url):
        problem = "is not valid base64"
        # The decoder skips what is not in its alphabet, which would shift all that follows.
        digits = url[start.end() :].replace("-", "+").replace("_", "/")
        if "%" not in digits:
            with suppress(ValueError):
                return spool(name, [pybase64.b64decode(digits + "==")])
    raise Refusal(400, f"{name} {problem}.", "invalid_image_url", param="messages")
