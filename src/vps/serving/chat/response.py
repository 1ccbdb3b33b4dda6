"""An Answer as a chat completion, whole or as a stream of events."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from typing import Any
from uuid import uuid4

from pydantic_core import to_json

from vps.serving.chat.answering import Answer
from vps.serving.refusals import refusal_for

MODEL = "vps"
HEARTBEAT_SECONDS = 1


def completion(answer: Answer) -> bytes:
    message: dict[str, Any] = {"role": "assistant", "content": answer.text}
    if answer.calls:
        message |= {"content": answer.text or None, "tool_calls": _calls(answer)}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(answer)}
    body = {"choices": [choice], "usage": _usage(answer)}
    return to_json(_heading("chat.completion") | body | answer.extra)


async def events(work: asyncio.Task[Answer], include_usage: bool) -> AsyncIterator[bytes]:
    heading = _heading("chat.completion.chunk")

    def chunk(delta: dict[str, Any], finish: str | None = None, **fields: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return _event(heading | {"choices": [choice]} | fields)

    yield chunk({"role": "assistant", "content": ""})
    while (await asyncio.wait([work], timeout=HEARTBEAT_SECONDS))[1]:
        yield chunk({"content": ""})  # not a comment, which a client's own timer might not see
    try:
        answer = work.result()
    except Exception as error:  # the status has been sent, so the error goes in the stream
        refusal = refusal_for(error)
        if refusal.status_code == 500:
            logging.getLogger("uvicorn.error").exception("A streamed request ran into a bug.")
        yield _event(refusal.body)
        return
    yield chunk({"content": answer.text})
    if answer.calls:
        yield chunk({"tool_calls": [c | {"index": i} for i, c in enumerate(_calls(answer))]})
    yield chunk({}, _finish(answer), **answer.extra)
    if include_usage:
        yield _event(heading | {"choices": [], "usage": _usage(answer)})
    yield b"data: [DONE]\n\n"


def _event(body: dict[str, Any]) -> bytes:
    return b"data: " + to_json(body) + b"\n\n"


def _heading(kind: str) -> dict[str, Any]:
    identity = f"chatcmpl-{uuid4().hex}"
    return {"id": identity, "object": kind, "created": int(time.time()), "model": MODEL}


def _calls(answer: Answer) -> list[dict[str, Any]]:
    return [
        call.extra
        | {"id": call.id, "type": "function"}
        | {"function": {"name": call.name, "arguments": call.arguments}}
        for call in answer.calls
    ]


def _finish(answer: Answer) -> str:
    return "length" if answer.truncated else "tool_calls" if answer.calls else "stop"


def _usage(answer: Answer) -> dict[str, int]:
    return {
        "prompt_tokens": answer.usage.input_tokens,
        "completion_tokens": answer.usage.output_tokens,
        "total_tokens": answer.usage.tokens,
    }
