"""A chat completion, in the many shapes that servers give it."""

import json
import math
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from vps.models.calls import new_call_id, read_message
from vps.models.messages import Reply, Request, ToolCall, Usage

_SIGNATURES = ("reasoning_details", "extra_content")  # of a message; they must be sent back


class Lenient(BaseModel):
    """A record from a server, which may add fields, leave them out or make them null."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: value for name, value in given.items() if value is not None}
        return given


class _Function(Lenient):
    name: str = ""
    arguments: Any = ""


class _Call(Lenient):
    id: str = ""
    type: str = ""
    index: int = 0
    function: _Function = _Function()


class _Part(Lenient):
    text: str = ""


class _Said(Lenient):
    content: str | list[_Part] = ""
    refusal: str = ""
    reasoning: str = ""
    reasoning_content: str = ""
    tool_calls: list[_Call] = []


class _Token(Lenient):
    token: str = ""
    logprob: float = -math.inf
    top_logprobs: list["_Token"] = []


class _Logprobs(Lenient):
    content: list[_Token] = []


class _Choice(Lenient):
    message: _Said = _Said()
    finish_reason: str = ""
    logprobs: _Logprobs = _Logprobs()
    token_ids: list[int] = []  # vLLM's, if asked for


class _Counts(Lenient):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class Completion(Lenient):
    choices: list[_Choice] = []
    usage: _Counts = _Counts()
    prompt_token_ids: list[int] = []  # likewise

    @property
    def choice(self) -> _Choice:
        return self.choices[0] if self.choices else _Choice()

    @property
    def thinking_field(self) -> str | None:
        said = self.choice.message
        return next((n for n in ("reasoning", "reasoning_content") if getattr(said, n)), None)

    @property
    def spent(self) -> Usage:
        read = self.usage.prompt_tokens
        # Gemini counts its thinking, which is billed as output, only in the total.
        written = max(self.usage.completion_tokens, self.usage.total_tokens - read)
        return Usage(calls=1, input_tokens=read, output_tokens=written)

    def reply_to(self, request: Request) -> Reply:
        said, truncated = self.choice.message, self.choice.finish_reason == "length"
        text = said.content
        message = read_message(
            (text if isinstance(text, str) else "".join(p.text for p in text)) or said.refusal,
            request,
            reasoning=said.reasoning or said.reasoning_content,
            calls=_read_calls(said.tool_calls),
            truncated=truncated,
        )
        extra = {name: value for name, value in said if name in _SIGNATURES}
        message = message.model_copy(update={"extra": extra})
        return Reply(message=message, truncated=truncated, usage=self.spent)

    @property
    def first_tokens(self) -> list[tuple[str, float]]:
        """The likeliest ways to begin, with their log-probabilities."""
        written = self.choice.logprobs.content
        listed = written[0].top_logprobs if written else []
        return [(t.token.strip(), t.logprob) for t in listed if math.isfinite(t.logprob)]


def score_starts(
    first_tokens: Sequence[tuple[str, float]], continuations: Sequence[str]
) -> list[float] | None:
    """Each continuation's log-probability, by its first token. None if none of them is listed."""
    found = []
    for text in map(str.strip, continuations):
        starts = [token for token, _ in first_tokens if token and text.startswith(token)]
        longest = max(starts, key=len, default=None)
        found.append([logprob for token, logprob in first_tokens if token == longest])
    if not any(found):
        return None
    # What is not listed is no likelier than the last that is, nor than all that is left over.
    left = 1 - sum(math.exp(min(logprob, 0)) for _, logprob in first_tokens)
    floor = min(math.log(max(left, 1e-9)), *(logprob for _, logprob in first_tokens))
    return [
        max(each) + math.log(sum(math.exp(one - max(each)) for one in each)) if each else floor
        for each in found
    ]


def _read_calls(calls: Sequence[_Call]) -> list[ToolCall]:
    read: dict[str, ToolCall] = {}
    for call in calls:
        identity = call.id if call.id and call.id not in read else new_call_id()
        given = call.function.arguments
        read[identity] = ToolCall(
            id=identity,
            name=call.function.name,
            arguments=(given.strip() or "{}") if isinstance(given, str) else json.dumps(given),
            extra=call.model_extra or {},
        )
    return list(read.values())
