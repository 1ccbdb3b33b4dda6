"""From the text that a model wrote to a Message: its thinking, its words and its tool calls."""

import json
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from vps.models.messages import Message, Request, ToolCall, ToolSpec

# A call opens with a tag and the start of a body, so a mere mention of the tag stays text.
_OPENING = re.compile(
    r"<tool_call>\s*+(?:```\w*+\s*+)?(?:\[\s*+)?(?=\{|<function=|\w++\()"
    r"|(?=<function=[\w.\"'-]++>)"
)
_NEXT_OBJECT = re.compile(r"[\s,]*+(?=\{)")
_FUNCTION = re.compile(r"<function=([^<>]*)>?")
_PARAMETER = re.compile(r"<parameter=([^<>]*)>")
_NAME = re.compile(r"""["']name["']\s*:\s*["']([^"']*)""")
_ARGUMENTS = re.compile(r"""["'](?:arguments|parameters)["']\s*:\s*""")
_AS_CODE = re.compile(r"[\s`]*+(\w++)(\(.*\))[\s`]*+")
_PYTHON_WORDS = {"None": "null", "True": "true", "False": "false"}


class _Found(NamedTuple):
    start: int
    end: int
    name: str
    arguments: str
    closed: bool


def read_message(
    text: str,
    request: Request,
    *,
    reasoning: str = "",
    calls: Sequence[ToolCall] = (),
    thinking_open: bool = False,
    truncated: bool = False,
) -> Message:
    """The assistant's reply to `request`.

    `reasoning` and `calls` are what a server has already taken out of `text`.
    `thinking_open` says that the prompt ended inside a thinking block.
    """
    if not reasoning:
        reasoning, text = split_thinking(text, thinking_open)
    if request.tools and not calls:
        found = list(_tagged_calls(text)) or _bare_call(text, request.tools)
        text = _without(text, found)
        if not (found or text or truncated):
            found = _last_whole_calls(reasoning, request.tools)
            reasoning = _without(reasoning, found)
        calls = [ToolCall(id=new_call_id(), name=f.name, arguments=f.arguments) for f in found]
    if request.schema and not text.strip() and not truncated:
        reasoning, text = _split_closing_object(reasoning)
    return Message(
        role="assistant",
        parts=(text.strip(),) if text.strip() else (),
        calls=tuple(_typed(call, request.tools) for call in calls),
        reasoning=reasoning.strip(),
    )


def split_thinking(text: str, thinking_open: bool = False) -> tuple[str, str]:
    """The thinking and the rest. Either tag may be missing: one is in the prompt, one cut off."""
    thinking, closing, rest = text.partition("</think>")
    # Tags that open in mid-reply, or a closing one inside JSON, are the model quoting them.
    in_json = "{" in thinking and _object_end(text, thinking.index("{")) > len(thinking)
    quoted = in_json or "<think>" in thinking
    if thinking_open or text.lstrip().startswith("<think>") or (closing and not quoted):
        return thinking.strip().removeprefix("<think>").strip(), rest.strip()
    return "", text


def read_object(text: str) -> dict[str, Any] | None:
    """The JSON object that `text` is, if it is one that any server would take back."""
    with suppress(ValueError):
        if isinstance(value := _read_json(text), dict):
            return value
    return None


def new_call_id() -> str:
    return secrets.token_hex(5)[:9]  # Mistral's templates take exactly nine letters or digits


def _read_json(text: str) -> Any:
    value = from_json(text.encode())
    json.dumps(value, allow_nan=False)  # 1e999 is read as infinity, which JSON cannot write
    return value


def _write_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _object_end(text: str, start: int) -> int:
    """Where the JSON object at `start` ends, or `start` if there is none."""
    with suppress(ValueError, RecursionError):
        if text.startswith("{", start):
            return json.JSONDecoder().raw_decode(text, start)[1]
    return start


def _tagged_calls(text: str) -> Iterator[_Found]:
    opening = _OPENING.search(text)
    while opening:
        start = opening.end()
        whole = _object_end(text, start)  # the tags in its strings are text
        another = _NEXT_OBJECT.match(text, whole) if whole > start else None
        following = another or _OPENING.search(text, max(whole, start + 1))
        rest = text[whole : following.start() if following else None]
        body, closing, _ = rest.partition("</tool_call>")
        end, closed = whole + len(body + closing), bool(closing or another)
        if whole > start:
            name, arguments = _read_hermes(text[start:whole])
        elif function := _FUNCTION.match(body):
            inner, ended, _ = body.partition("</function>")
            if ended and not closing:
                end, closed = start + len(inner + ended), True
            listed = inner[function.end() :].strip()
            # Half a list of parameters would pass for a whole one, so it stays as it was written.
            name, arguments = function[1].strip("\"' "), _read_xml(listed) if closed else listed
        elif body.startswith("{"):
            name, arguments = _read_hermes(body.rstrip("` \n"))
        else:
            name, bracket, listed = body.strip().partition("(")
            arguments = bracket + listed
        yield _Found(opening.start(), end, name, arguments, closed)
        opening = following


def _read_xml(listed: str) -> str:
    before, *pieces = _PARAMETER.split(listed)
    if before and not pieces:
        return before  # JSON inside the function's tags, or else a mistake
    values = (value.partition("</parameter>")[0].strip("\n") for value in pieces[1::2])
    names = (name.strip("\"' ") for name in pieces[::2])
    return _write_json(dict(zip(names, values, strict=True)))


def _read_hermes(body: str) -> tuple[str, str]:
    if (call := read_object(body)) is not None:
        if isinstance(call.get("function"), dict):
            call = call["function"]
        name = call.pop("name", "")
        arguments = call.get("arguments", call.get("parameters", call)) or {}
        return str(name), arguments if isinstance(arguments, str) else _write_json(arguments)
    named, start = _NAME.search(body), _ARGUMENTS.search(body)
    written = body[start.end() :] if start else body
    # The last brace is the call's own, unless that is the one that is missing.
    whole = read_object(written) is not None
    return named[1] if named else "", written if whole else written.removesuffix("}").strip()


def _bare_call(text: str, tools: Sequence[ToolSpec]) -> list[_Found]:
    """Models that were not trained on the tags end with the call alone, or put it in a fence."""
    before, fence, fenced = text.partition("```")
    body, _, after = re.sub(r"^(json|python|tool_code)", "", fenced).partition("```")
    if not fence:
        before, body = _split_closing_object(text)
        before, _, body = (before, "", body) if body else text.rstrip().rpartition("\n")
    if code := _AS_CODE.fullmatch(body):  # no JSON, so its result will say how to write it
        name, arguments = code[1], code[2]
    else:
        name, arguments = _read_hermes(body) if read_object(body) else ("", "")
    known = any(name == tool.name for tool in tools)
    return [_Found(len(before), len(text) - len(after), name, arguments, True)] if known else []


def _last_whole_calls(reasoning: str, tools: Sequence[ToolSpec]) -> list[_Found]:
    """The last run of complete calls in the thinking. Any before it were drafts."""
    run: list[_Found] = []
    names = {tool.name for tool in tools}
    for found in _tagged_calls(reasoning):
        if found.closed and found.name in names and read_object(found.arguments) is not None:
            if run and reasoning[run[-1].end : found.start].strip():
                run = []
            run.append(found)
    return run


def _without(text: str, found: Sequence[_Found]) -> str:
    starts, ends = [0, *(f.end for f in found)], [*(f.start for f in found), len(text)]
    kept = (text[start:end].strip() for start, end in zip(starts, ends, strict=True))
    return "\n".join(filter(None, kept))


def _split_closing_object(text: str) -> tuple[str, str]:
    """What comes before the JSON object that ends `text`, and that object."""
    trimmed = text.rstrip("` \n")
    braces = [brace.start() for brace in re.finditer(r"\{", trimmed)]
    for start in braces[:1] + braces[-50:]:
        if read_object(trimmed[start:]) is not None:
            return trimmed[:start].rstrip().removesuffix("```json"), trimmed[start:]
    return text, ""


def _typed(call: ToolCall, tools: Sequence[ToolSpec]) -> ToolCall:
    """`call` with the numbers and lists that arrived as text read by their tool's schema."""
    schema = next((tool.parameters for tool in tools if tool.name == call.name), {})
    arguments = read_object(call.arguments)
    if arguments is None:
        return call
    typed = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, str) and (wanted := schema.get("properties", {}).get(name)):
            typed[name] = _convert(value, _types(wanted), name in schema.get("required", ()))
    return call if typed == arguments else call.model_copy(update={"arguments": _write_json(typed)})


def _types(schema: dict[str, Any]) -> set[str]:
    own = schema.get("type", ())
    options = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return ({own} if isinstance(own, str) else set(own)).union(*map(_types, options))


def _convert(text: str, types: set[str], required: bool) -> Any:
    written = _PYTHON_WORDS.get(text.strip(), text.strip())
    if "string" in types:
        return None if written == "null" and ("null" in types or not required) else text
    if not written and not required:
        return None
    with suppress(ValueError):
        return _read_json(written)
    if "array" in types:
        with suppress(ValueError):
            return _read_json(f"[{written.removeprefix('(').removesuffix(')')}]")
    return text
