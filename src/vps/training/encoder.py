"""From a request and its reply to a Row, by the same steps as the engines take."""

from dataclasses import replace
from functools import cache
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np
import torch

from vps.errors import ModelFailure
from vps.geometry import Size
from vps.models.families import family_of
from vps.models.local.general.encoding import encode
from vps.models.local.prompt import ProcessorTemplate, takes_tools, write_text
from vps.models.messages import Message, Request
from vps.settings import ModelSettings
from vps.training.rows import Role, Row


class Placeholder(NamedTuple):
    """What the processor makes of any picture of one size."""

    text: str
    tokens: int  # how many of its tokens are image tokens
    grid: torch.Tensor | None  # Qwen's frames, rows and columns of patches


class Encoder(ProcessorTemplate):
    def __init__(self, processor: Any, config: Any) -> None:
        super().__init__(processor, config)
        self.image_token: int = config.image_token_id
        self._family = family_of(config.model_type)
        self._takes_tools = takes_tools(self)
        self.placeholder = cache(self._placeholder)

    def prompt(self, request: Request, settings: ModelSettings, role: Role = "main") -> Row:
        """What a model with these settings reads for `request`. Nothing in it is a target."""
        return self._prompt(request, settings, role)[1]

    def reply(
        self, request: Request, message: Message, settings: ModelSettings, role: Role = "main"
    ) -> Row:
        """The prompt, and as targets the tokens that the model must write to say `message`."""
        if not self._thinks(request, settings):  # then its earlier turns hold no thinking either
            *earlier, message = (
                turn.model_copy(update={"reasoning": ""}) for turn in (*request.messages, message)
            )
            request = replace(request, messages=earlier)
        text, row = self._prompt(request, settings, role)
        whole = self._text(request, settings, message)
        # The prompt's own tokens stay as they are, even where the reply would merge with the last.
        shared = len(commonprefix([text, whole]))  # noqa: RUF071
        if text[shared:].strip():
            raise ModelFailure("The model's chat template writes a reply apart from its prompt.")
        ids = self._ids(whole[shared:])
        ends = [at for at, id in enumerate(ids) if self._token(id) in self.special_tokens]
        return row.then(ids[: ends[-1] + 1] if ends else ids)  # sampling stops at the end mark

    def _thinks(self, request: Request, settings: ModelSettings) -> bool:
        return not self._text(request, settings).rstrip().endswith("</think>")

    def _token(self, id: int) -> str:
        return str(self.tokenizer.convert_ids_to_tokens(id))

    def calls_natively(self, settings: ModelSettings) -> bool:
        return settings.tool_calls == "native" if settings.tool_calls else self._takes_tools

    def _text(self, request: Request, settings: ModelSettings, reply: Message | None = None) -> str:
        native, thinking = self.calls_natively(settings), settings.thinking
        return write_text(request, self, self._family, native, thinking, reply)[0].rstrip(" ")

    def _prompt(self, request: Request, settings: ModelSettings, role: Role) -> tuple[str, Row]:
        native = self.calls_natively(settings)
        text, views = write_text(request, self, self._family, native, settings.thinking)
        text = text.rstrip(" ")
        first, *rest = text.split(self.processor.image_token)
        pairs = zip(views, rest, strict=True)
        filled = first + "".join(self.placeholder(view.size).text + after for view, after in pairs)
        start = self.tokenizer.bos_token
        ids = self.tokenizer.encode(
            filled, add_special_tokens=not (start and text.startswith(start))
        )
        return text, Row(tuple(ids), (), tuple(views), request.pictures, role)

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def _placeholder(self, size: Size) -> Placeholder:
        blank = np.zeros((size.height, size.width, 3), np.uint8)
        start = self.tokenizer.bos_token or ""
        inputs = encode(self.processor, start + self.processor.image_token, [blank])
        ids = inputs["input_ids"][0].tolist()
        text = self.tokenizer.decode(ids, clean_up_tokenization_spaces=False).removeprefix(start)
        return Placeholder(text, ids.count(self.image_token), inputs.get("image_grid_thw"))
