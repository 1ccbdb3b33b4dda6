"""Messages in the form that chat templates and servers take.

Every back end goes through here, so that a model is trained on the form that it is served.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from vps.images import View
from vps.models.calls import read_object
from vps.models.families import Family
from vps.models.messages import Message, Request, ToolCall, ToolSpec

_HOW_TO_CALL = """\
You can call these tools, each described in JSON:
{tools}

To call one, write this and then stop. Its result comes back in <tool_response> tags.
<tool_call>
{{"name": "the tool's name", "arguments": {{"an argument's name": its value}}}}
</tool_call>"""


class Chat(NamedTuple):
    """The arguments of a chat template. Content is always a list of parts."""

    messages: list[dict[str, Any]]  # each {"type": "image"} part stands for the next view
    tools: list[dict[str, Any]]
    views: list[View]


def to_chat(request: Request, family: Family, *, native: bool) -> Chat:
    """Without `native`, tools are described in the prompt, and calls and results are text."""
    if native:
        turns = list(_crops_after_results(request.messages, family))
        tools = [{"type": "function", "function": tool.model_dump()} for tool in request.tools]
    else:
        turns, tools = _tools_as_text(request.messages, request.tools), []
    turns = list(_alternating(turns))
    views = [view for turn in turns for view in turn.views]
    return Chat([_entry(turn) for turn in turns], tools, views)


def _crops_after_results(messages: Sequence[Message], family: Family) -> Iterator[Message]:
    """Tool messages must be adjacent and hold only text, so one user message brings the crops."""
    calls: Sequence[ToolCall] = ()
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        run = list(group)
        if not are_results:
            calls = run[-1].calls
            yield from run
            continue
        labels = {call.id: f"call {i} ({call.name})" for i, call in enumerate(calls, 1)}
        crops: list[str | View] = []
        for result in run:
            text = result.text or ("The image follows." if result.views else "Done.")
            yield result.model_copy(update={"parts": (text,)})
            if result.views:
                crops += [f"From {labels.get(result.call_id or '', 'the tool')}:", *result.views]
        if crops:
            tagged = family.keeps_thinking_in_tool_response
            yield Message(role="user", parts=_as_response(crops) if tagged else tuple(crops))


def _tools_as_text(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
    turns = [
        Message(role="user", parts=_as_response(message.parts))
        if message.role == "tool"
        else message.model_copy(
            update={"parts": (*message.parts, *map(_as_text, message.calls)), "calls": ()}
        )
        for message in messages
    ]
    if tools:
        described = "\n".join(tool.model_dump_json() for tool in tools)
        guide = Message(role="system", parts=(_HOW_TO_CALL.format(tools=described),))
        turns.insert(1 if turns[0].role == "system" else 0, guide)
    return turns


def _as_response(parts: Iterable[str | View]) -> tuple[str | View, ...]:
    return ("<tool_response>", *parts, "</tool_response>")


def _as_text(call: ToolCall) -> str:
    body = f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}'
    return f"<tool_call>\n{body}\n</tool_call>"


def _alternating(turns: Iterable[Message]) -> Iterator[Message]:
    """Many templates refuse two system or user turns in a row, so those become one."""
    for role, run in groupby(turns, lambda turn: turn.role):
        if role in ("system", "user"):
            yield Message(role=role, parts=tuple(part for turn in run for part in turn.parts))
        else:
            yield from run


def _entry(message: Message) -> dict[str, Any]:
    content: list[dict[str, str]] = []
    for is_text, run in groupby(filter(None, message.parts), lambda part: isinstance(part, str)):
        if is_text:
            content.append({"type": "text", "text": "\n".join(map(str, run))})
        else:
            content += [{"type": "image"} for _ in run]
    # Some templates read the first part without looking whether there is one.
    entry = {"role": message.role, "content": content or [{"type": "text", "text": ""}]}
    given = {
        "reasoning_content": message.reasoning,
        "tool_calls": [_call_entry(call) for call in message.calls],
        "tool_call_id": message.call_id,
    }
    return message.extra | entry | {key: value for key, value in given.items() if value}


def _call_entry(call: ToolCall) -> dict[str, Any]:
    # Servers and templates refuse a broken call even in the history. Its result says what broke.
    name = re.sub(r"[^\w-]", "_", call.name, flags=re.ASCII)[:64] or "unnamed"
    function = {"name": name, "arguments": read_object(call.arguments) or {}}
    return call.extra | {"id": call.id, "type": "function", "function": function}
