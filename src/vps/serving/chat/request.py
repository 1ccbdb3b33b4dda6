"""The body of a chat request. A field is honoured, has no bearing on the reply, or is refused."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from vps.serving.refusals import Refusal

# These fields go to the main model's server as they are.
_PASSED_ON = {
    "chat_template_kwargs",
    "frequency_penalty",
    "logit_bias",
    "min_p",
    "presence_penalty",
    "reasoning_effort",
    "repetition_penalty",
    "top_k",
    "verbosity",
}
_WITHOUT_BEARING = {
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
}
# Many clients send every field, with the value that asks for nothing.
_NEUTRAL = {
    "frequency_penalty": 0,
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "response_format": {"type": "text"},
    "seed": -1,
    "top_logprobs": 0,
}


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if v not in (None, [], {}, _NEUTRAL.get(k))}


def _from_text(make: Any) -> BeforeValidator:
    """For a field that clients may shorten to a string."""
    return BeforeValidator(lambda given: make(given) if isinstance(given, str) else given)


class ImageUrl(Record):
    url: str


class File(Record):
    file_data: str


class Part(Record):
    type: Literal["text", "refusal", "image_url", "file"]
    text: str = ""
    image_url: Annotated[ImageUrl | None, _from_text(lambda url: {"url": url})] = None
    file: File | None = None

    @model_validator(mode="after")
    def _complete(self) -> "Part":
        if self.type in ("image_url", "file") and getattr(self, self.type) is None:
            raise ValueError(f"a part of this type needs the field {self.type}")
        return self

    @property
    def url(self) -> str | None:
        if self.file:
            return self.file.file_data
        return self.image_url.url if self.image_url else None


class Function(Record):
    name: str
    arguments: str = "{}"


class Call(Record):
    id: str
    type: Literal["function"] = "function"
    function: Function


class Turn(Record):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Part], _from_text(lambda text: [{"type": "text", "text": text}])] = []
    tool_calls: list[Call] = []
    tool_call_id: str | None = None


class Signature(Record):
    name: str
    description: str = ""
    parameters: dict[str, Any] = Field({"type": "object", "properties": {}})


class Tool(Record):
    type: Literal["function"]
    function: Signature


class ResponseFormat(Record):
    type: Literal["json_object", "json_schema"]


class StreamOptions(Record):
    include_usage: bool = False


class ChatRequest(Record):
    model: str = ""  # any: a client that changes only its base URL must work
    messages: list[Turn]
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=0, lt=2**63)
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: Annotated[list[str], _from_text(lambda text: [text])] = Field([], max_length=16)
    tools: list[Tool] = []
    tool_choice: Literal["none", "auto", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None

    @model_validator(mode="after")
    def _can_be_honoured(self) -> "ChatRequest":
        for name in sorted((self.model_extra or {}).keys() - _PASSED_ON - _WITHOUT_BEARING):
            advice = f"This server cannot honour the field {name[:80]!r}; leave it out."
            raise Refusal(400, advice, "unsupported_parameter", param=name[:80])
        if all(turn.role != "user" for turn in self.messages):
            raise Refusal(400, "Give at least one message from the user.", param="messages")
        if self.tool_choice not in ("none", "auto") and not self.tools:
            raise Refusal(400, "tool_choice asks for a call, so give tools.", param="tool_choice")
        return self

    @property
    def budget(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def passed_on(self) -> dict[str, Any]:
        """Fields for every call to the main model, which only a served one takes."""
        return {k: v for k, v in (self.model_extra or {}).items() if k in _PASSED_ON}

    @property
    def reply_form(self) -> dict[str, Any]:
        """Likewise, but only for the call that writes the reply."""
        form: dict[str, Any] = {}
        if self.response_format:
            form["response_format"] = self.response_format.model_dump()
        if self.tool_choice not in ("none", "auto"):
            form["tool_choice"] = self.tool_choice
        return form
