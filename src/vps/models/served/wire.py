"""The body of a request, as a server with certain quirks takes it."""

import json
import re
from collections.abc import Set
from typing import Any

from vps.models.chat import Chat
from vps.models.messages import Request
from vps.models.served.providers import Provider
from vps.models.served.quirks import BUDGET_FIELDS, REPLAYED_THINKING, TOOLS_WITHOUT_REASONING
from vps.settings import ModelSettings

_PLAIN_SCHEMA_WORDS = {"type", "enum", "description", "required", "$ref"}
# From Qwen3.5's model card, by whether it thinks. With other values it tends to loop.
_QWEN_SAMPLING = {
    True: {"temperature": 1.0, "top_p": 0.95, "top_k": 20, "presence_penalty": 1.5},
    False: {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "presence_penalty": 1.5},
}

KEEPS_EMPTY_TEXT = "empty text"  # among the quirks of a server that is known to take it


def write_fields(
    model: str,
    request: Request,
    settings: ModelSettings,
    provider: Provider,
    quirks: Set[str],
    *,
    tools: list[dict[str, Any]],
    scoring: bool,
) -> dict[str, Any]:
    """Everything but the messages: as few fields as will do."""
    temperature = request.temperature if settings.temperature is None else settings.temperature
    thinking = False if scoring else settings.thinking
    fields: dict[str, Any] = {"model": model}
    if temperature is None and not scoring and re.search(r"qwen-?3[._]5", model, re.I):
        fields |= _QWEN_SAMPLING[thinking is not False]
    budget_fields = (name for name in (provider.budget_field, *BUDGET_FIELDS) if name not in quirks)
    budget = 1 if scoring else settings.max_tokens or request.max_tokens
    wanted: dict[str, Any] = {next(budget_fields, "max_tokens"): budget}
    if scoring:
        wanted |= {"logprobs": True, "top_logprobs": 20}
    else:
        seed = request.seed and request.seed % 2**31  # Gemini and llama.cpp keep it in 32 bits
        wanted |= {"temperature": temperature, "top_p": settings.top_p, "seed": seed}
    if tools:
        wanted |= {"tools": tools, "tool_choice": None if request.may_call else "none"}
    if request.schema and not scoring:
        described = {"name": "reply", "strict": True, "schema": _plain(request.schema)}
        wanted["response_format"] = {"type": "json_schema", "json_schema": described}
    if request.messages[-1].role == "assistant":
        wanted |= {"continue_final_message": True, "add_generation_prompt": False}
    if thinking is not None and provider.thinking_field:
        wanted[provider.thinking_field] = {
            "chat_template_kwargs": {"enable_thinking": thinking},
            "reasoning_effort": "medium" if thinking else "none",
            "reasoning": {"enabled": thinking},
        }[provider.thinking_field]
    fields |= {name: value for name, value in wanted.items() if value is not None}
    for name, value in settings.extra.items():
        both_tables = isinstance(value, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | value if both_tables else value
    if tools and TOOLS_WITHOUT_REASONING in quirks:
        fields["reasoning_effort"] = "none"
    return {name: value for name, value in fields.items() if name not in quirks}


def write_messages(
    chat: Chat, image_urls: list[str], thinking_field: str | None, quirks: Set[str]
) -> list[dict[str, Any]]:
    """Earlier thinking goes back as it came: in `thinking_field`, or else in tags."""
    urls, messages = iter(image_urls), []
    for entry in chat.messages:
        message = dict(entry)
        thinking, parts = message.pop("reasoning_content", ""), message["content"]
        if any(part["type"] == "image" for part in parts):
            message["content"] = [
                {"type": "image_url", "image_url": {"url": next(urls)}}
                if part["type"] == "image"
                else part
                for part in parts
            ]
        else:
            message["content"] = parts[0]["text"]
        if thinking and REPLAYED_THINKING not in quirks:
            if thinking_field:
                message[thinking_field] = thinking
            else:
                message["content"] = f"<think>\n{thinking}\n</think>\n\n{message['content']}"
        if "tool_calls" in message:
            message["tool_calls"] = list(map(_write_call, message["tool_calls"]))
        # Hosted providers refuse empty text.
        if not (message["content"] or KEEPS_EMPTY_TEXT in quirks):
            message["content"] = None if "tool_calls" in message else "(empty)"
        messages.append(message)
    if "continue_final_message" in quirks and messages[-1]["role"] == "assistant":
        messages.pop()  # the server would take it for a finished turn
    return messages


def budget_in(fields: dict[str, Any]) -> int:
    """The most tokens that the reply may have, or 0 for any number."""
    given = (fields.get(name) for name in BUDGET_FIELDS)
    return next((budget for budget in given if isinstance(budget, int)), 0)


def _write_call(call: dict[str, Any]) -> dict[str, Any]:
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """`schema` as strict servers want it: every field required, no others, and no bounds."""
    plain = {word: value for word, value in schema.items() if word in _PLAIN_SCHEMA_WORDS}
    if "const" in schema:
        plain["enum"] = [schema["const"]]
    if "items" in schema:
        plain["items"] = _plain(schema["items"])
    if "anyOf" in schema:
        plain["anyOf"] = list(map(_plain, schema["anyOf"]))
    for word in ("properties", "$defs"):
        if word in schema:
            plain[word] = {name: _plain(inner) for name, inner in schema[word].items()}
    if "properties" in schema:
        plain |= {"required": list(schema["properties"]), "additionalProperties": False}
    return plain
