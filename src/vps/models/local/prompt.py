"""From a request to the text that a model continues."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from jinja2 import TemplateError

from vps.errors import ModelFailure
from vps.images import View
from vps.models.chat import Chat, to_chat
from vps.models.families import Family
from vps.models.local.engine import Shown
from vps.models.messages import Message, Request, ToolSpec


class Prompt(NamedTuple):
    text: str
    shown: list[Shown]
    gap: str  # spaces that follow `text`; tokenizers join them to the next word


class Template(Protocol):
    """The part of an engine that training has too."""

    @property
    def special_tokens(self) -> Collection[str]: ...

    def render(self, chat: Chat, thinking: bool | None) -> str: ...


class ProcessorTemplate:
    """The chat template of a transformers processor."""

    def __init__(self, processor: Any, config: Any) -> None:
        self.processor, self.tokenizer = processor, processor.tokenizer
        self.context: int = getattr(config.get_text_config(), "max_position_embeddings", 2**15)
        added = self.tokenizer.added_tokens_decoder.values()
        self.special_tokens: Collection[str] = [token.content for token in added if token.special]

    def render(self, chat: Chat, thinking: bool | None) -> str:
        """The template's text. A chat that ends with the assistant's turn is left closed."""
        options = {} if thinking is None else {"enable_thinking": thinking}
        text: str = self.tokenizer.apply_chat_template(
            chat.messages,
            tools=chat.tools or None,
            chat_template=self.processor.chat_template,
            add_generation_prompt=chat.messages[-1]["role"] != "assistant",
            tokenize=False,
            **options,
        )
        return text


def write_prompt(
    request: Request, engine: Template, family: Family, *, native: bool, thinking: bool | None
) -> Prompt:
    text, views = write_text(request, engine, family, native, thinking)
    kept = text.rstrip(" ")
    shown = [Shown(view, request.pictures[view.region.source]) for view in views]
    return Prompt(kept, shown, text[len(kept) :])


def write_text(
    request: Request,
    engine: Template,
    family: Family,
    native: bool,
    thinking: bool | None,
    reply: Message | None = None,
) -> tuple[str, list[View]]:
    """The prompt and its views. A whole `reply` follows as the template writes a past turn."""
    messages, start = [*request.messages], ""
    if reply:
        messages.append(reply)
    elif messages[-1].role == "assistant":
        start = messages.pop().text
    chat = to_chat(replace(request, messages=messages), family, native=native)
    try:
        text = engine.render(inert(chat, engine), False if start else thinking)
    except TemplateError as error:
        raise ModelFailure(f"The model's chat template refuses these messages: {error}") from None
    if text.endswith(":"):  # "Assistant:", which a space follows in training
        text, start = f"{text} ", start.lstrip(" ")
    return text + as_text(start, engine), chat.views


def inert(chat: Chat, engine: Template) -> Chat:
    return Chat(as_text(chat.messages, engine), as_text(chat.tools, engine), chat.views)


def as_text(value: Any, engine: Template) -> Any:
    """`value` with control tokens broken up, so that "<image>" in a question is only text."""
    if isinstance(value, dict):
        return {as_text(key, engine): as_text(item, engine) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item, engine) for item in value]
    if isinstance(value, str) and (found := [t for t in engine.special_tokens if t in value]):
        control = "|".join(map(re.escape, found))
        return re.sub(f"(?={control})(.)", "\\1\N{ZERO WIDTH SPACE}", value)
    return value


def takes_tools(engine: Template) -> bool:
    """Whether the chat template shows the tools that it is given. Many drop them silently."""
    probe = ToolSpec(name="probe_tool", description="", parameters={"type": "object"})
    request = Request([Message(role="user", parts=("Hello",))], tools=[probe])
    try:
        return probe.name in engine.render(to_chat(request, Family(), native=True), None)
    except TemplateError:
        return False
