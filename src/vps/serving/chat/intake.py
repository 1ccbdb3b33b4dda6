"""From a request's bytes to a conversation with open pictures, holding little in memory."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from fastapi import Request
from pydantic import ValidationError

from vps.images import Picture, open_picture
from vps.images.inputs import WEB_URL, Original, download, read_data_url, spool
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
        self, chat: ChatRequest, images: Sequence[Original | str], held: AsyncExitStack
    ) -> list[Said]:
        async def open_one(image: Original | str) -> Picture:
            if isinstance(image, str):  # `open_picture` would take any URL, or a path
                image = await download(image, await asyncio.to_thread(PublicTransport))
            pages, dpi = self._settings.pages, self._settings.dpi
            return held.enter_context(await open_picture(image, pages=pages, dpi=dpi))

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
    url = part.url or ""
    part.image_url, part.file = ImageUrl(url=""), None  # frees the text of the image
    return url if WEB_URL.match(url) else spool(name, [read_data_url(name, url)])
