"""The routes under /v1."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response, StreamingResponse

from vps.search import Agent
from vps.serving.chat.answering import Answerer
from vps.serving.chat.intake import Intake
from vps.serving.chat.response import MODEL, completion, events
from vps.serving.traffic import Admission, while_connected

_UNBUFFERED = {"cache-control": "no-cache", "x-accel-buffering": "no"}


def chat_router(agent: Agent, admission: Admission) -> APIRouter:
    router = APIRouter(prefix="/v1")
    intake, answerer = Intake(agent.settings), Answerer(agent)
    listed = {"id": MODEL, "object": "model", "created": int(time.time()), "owned_by": "vps"}

    async def admitted() -> AsyncIterator[AsyncExitStack]:
        """What a request holds until its response has ended, however it ends."""
        with admission.slot():
            async with AsyncExitStack() as held:
                yield held

    @router.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [listed]}

    @router.get("/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        return listed | {"id": name}  # every name is answered

    @router.post("/chat/completions")
    async def chat_completions(
        request: Request, held: Annotated[AsyncExitStack, Depends(admitted)]
    ) -> Response:
        chat, images = await intake.read(request)
        answerer.check(chat)
        async with while_connected(request):
            conversation = await intake.open(chat, images, held.enter_context(ExitStack()))
            if not chat.stream:
                answer = await answerer.answer(chat, conversation)
                return Response(completion(answer), media_type="application/json")
        work = asyncio.create_task(answerer.answer(chat, conversation))
        held.push_async_callback(_end, work)
        stream = events(work, chat.stream_options.include_usage)
        return StreamingResponse(stream, headers=_UNBUFFERED, media_type="text/event-stream")

    return router


async def _end(work: asyncio.Task[Any]) -> None:
    work.cancel()
    await asyncio.gather(work, return_exceptions=True)
