"""The routes under /v1."""

import time
from contextlib import AsyncExitStack
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response, StreamingResponse

from vps.search import Agent
from vps.serving.chat.answering import Answerer
from vps.serving.chat.intake import Intake
from vps.serving.chat.response import MODEL, completion, events
from vps.serving.traffic import UNBUFFERED, Admission, start, while_connected


def chat_router(agent: Agent, admission: Admission) -> APIRouter:
    router = APIRouter(prefix="/v1")
    intake, answerer = Intake(agent.settings), Answerer(agent)
    listed = {"id": MODEL, "object": "model", "created": int(time.time()), "owned_by": "vps"}

    @router.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [listed]}

    @router.get("/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        return listed | {"id": name}  # every name is answered

    @router.post("/chat/completions")
    async def chat_completions(
        request: Request, held: Annotated[AsyncExitStack, Depends(admission.hold)]
    ) -> Response:
        chat, images = await intake.read(request)
        answerer.check(chat)
        async with while_connected(request):
            conversation = await intake.open(chat, images, held)
            if not chat.stream:
                answer = await answerer.answer(chat, conversation)
                return Response(completion(answer), media_type="application/json")
        work = start(answerer.answer(chat, conversation), held)
        stream = events(work, chat.stream_options.include_usage)
        return StreamingResponse(stream, headers=UNBUFFERED, media_type="text/event-stream")

    return router
