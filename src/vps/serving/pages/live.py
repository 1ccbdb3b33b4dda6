"""The live page: upload a picture, ask, and follow the search."""

import asyncio
import base64
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from functools import cache
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import BaseModel
from pydantic_core import to_json

from vps.errors import VpsError
from vps.images import Picture, open_picture
from vps.images.inputs import receive
from vps.images.shelf import Shelf
from vps.search import Agent
from vps.search.episode import Event
from vps.serving.pages.pictures import picture_router
from vps.serving.refusals import Refusal, refusal_for
from vps.serving.traffic import UNBUFFERED, Admission, body_of, start, while_connected
from vps.tasks.scenes import demo_scene
from vps.viewer.page import viewer_page
from vps.viewer.story import Story, Unfolding, describe, tell

UPLOAD_BYTES = 2_000_000_000
BODY_LIMITS = {"/page/uploads": UPLOAD_BYTES}
UPLOADS_AT_ONCE = 4
QUIET_SECONDS = 10  # proxies close a stream that says nothing for long
FRAME_SECONDS = 0.05


class Question(BaseModel):
    question: str
    options: list[str] = []


def live_router(agent: Agent, admission: Admission) -> APIRouter:
    """Searches count against `admission`. The site must allow BODY_LIMITS."""
    router, shelf, uploads = APIRouter(), Shelf(_gone), Admission(UPLOADS_AT_ONCE)
    router.include_router(picture_router(shelf))

    @router.get("/")
    def page() -> HTMLResponse:
        model, most_bytes = agent.main.name, UPLOAD_BYTES
        return HTMLResponse(viewer_page("live", "Ask", model=model, most_bytes=most_bytes))

    @router.get("/page/demo")
    async def demo() -> dict[str, str]:
        with uploads.slot():
            return await asyncio.to_thread(_demo)

    @router.post("/page/uploads")
    async def upload(
        request: Request, name: Annotated[str, Query(max_length=255)] = "image"
    ) -> dict[str, Any]:
        if shelf.full:
            raise Refusal(429, "The server is searching too many pictures; try again soon.")
        key, settings = secrets.token_urlsafe(), agent.settings
        with uploads.slot():
            length = int(request.headers.get("content-length", 0))
            original = await receive(name, body_of(request), length)
            opening = open_picture(original, pages=settings.pages, dpi=settings.dpi)
            async with while_connected(request), shelf.use(key, opening) as picture:
                return {"key": key, "source": describe(picture.source)}

    @router.delete("/page/pictures/{key}", status_code=204)
    async def discard(key: str) -> None:
        shelf.drop(key)

    @router.post("/page/pictures/{key}/questions")
    async def ask(
        key: str, asked: Question, held: Annotated[AsyncExitStack, Depends(admission.hold)]
    ) -> StreamingResponse:
        """JSON Lines: the story so far, whenever it has changed, and last the whole of it."""
        picture = await held.enter_async_context(shelf.use(key))
        lines = _Followed(agent, picture, asked, held).lines()
        return StreamingResponse(lines, headers=UNBUFFERED, media_type="application/x-ndjson")

    return router


@cache
def _demo() -> dict[str, str]:
    task = demo_scene()
    assert isinstance(task.image, bytes)
    return {"question": task.question, "jpeg": base64.b64encode(task.image).decode()}


async def _gone(key: str) -> Picture:
    raise Refusal(404, "The server no longer has this picture; open it again.")


class _Followed:
    """A running search. A slow client gets fewer updates, and never a backlog of them."""

    def __init__(self, agent: Agent, picture: Picture, asked: Question, held: AsyncExitStack):
        blank = agent.begin(asked.question, asked.options, [picture]).episode
        self._unfolding = Unfolding(blank)
        self._changed, self._sent = asyncio.Event(), list[bytes]()
        search = agent.run(asked.question, [picture], options=asked.options, on_event=self._record)
        self._search = start(search, held)
        self._search.add_done_callback(lambda _: self._changed.set())

    async def lines(self) -> AsyncIterator[bytes]:
        while not self._search.done():
            self._changed.clear()
            started = time.monotonic()
            line = self._line(self._unfolding.tell())
            # Telling a long story takes a while, and gets a tenth of the time at most.
            pause = max(FRAME_SECONDS, 10 * (time.monotonic() - started))
            yield line
            await asyncio.wait([self._search], timeout=pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), QUIET_SECONDS)
        try:
            yield self._line(tell(self._search.result()))
        except VpsError as error:
            yield to_json(refusal_for(error).body) + b"\n"

    def _record(self, event: Event) -> None:
        self._unfolding.record(event)
        self._changed.set()

    def _line(self, story: Story) -> bytes:
        """A turn that is as it was last sent goes as null."""
        before, self._sent = self._sent, list(map(to_json, story["turns"]))
        turns = [
            None if before[index : index + 1] == [self._sent[index]] else turn
            for index, turn in enumerate(story["turns"])
        ]
        return to_json(story | {"turns": turns}) + b"\n"
