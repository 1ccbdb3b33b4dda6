"""What is said to a model and what it says back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from vps.images import Picture, View


def whole_characters(text: str) -> str:
    """A reply cut inside an emoji holds half a character, which no JSON file can store."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


Text = Annotated[str, AfterValidator(whole_characters)]
LogProbability = Annotated[float, AfterValidator(lambda log: max(-1e4, log))]  # JSON has no -inf


class ToolCall(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: Text
    arguments: Text  # JSON as the model wrote it, so perhaps broken
    extra: dict[str, Any] = {}  # provider fields that must be sent back, such as signatures


class Message(BaseModel):
    """One turn. A tool message may hold views; each back end puts them where its model looks."""

    model_config = ConfigDict(frozen=True)

    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Text | View, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # the call that a tool message answers
    reasoning: Text = ""
    extra: dict[str, Any] = {}

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def views(self) -> list[View]:
        return [part for part in self.parts if isinstance(part, View)]


class ToolSpec(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any]  # a plain JSON schema


@dataclass(frozen=True)
class Request:
    """One model call. A last message from the assistant is the start of the reply."""

    messages: Sequence[Message]
    pictures: Mapping[str, Picture] = field(default_factory=dict)  # by source id
    tools: Sequence[ToolSpec] = ()
    may_call: bool = True  # False keeps the tools described, and asks for text
    schema: dict[str, Any] | None = None  # asks for JSON; the caller validates it regardless
    max_tokens: int | None = None  # used where the role's settings give none
    temperature: float | None = None  # likewise
    seed: int | None = None
    about: str = ""  # words of the prompt whose place in its view `score` should tell, if it can
    owner: str = ""  # requests with different owners take turns at a busy model


class Usage(BaseModel):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            calls=self.calls + other.calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Tokens(BaseModel):
    """What a policy in training was given and what it drew. Text cannot give these back."""

    policy: int  # how many updates the weights had had
    prompt: list[int]
    sampled: list[int]  # with the token that ended the reply
    log_probabilities: list[LogProbability]  # at the sampling temperature, before any top-p cut


class Reply(BaseModel):
    message: Message = Message(role="assistant")
    truncated: bool = False  # it ran into the token limit
    scores: list[LogProbability] = []  # from `score`: the log-probability of each continuation
    attention: list[list[float]] = []  # where in the view the model looked for `Request.about`
    usage: Usage = Usage(calls=1)
    tokens: Tokens | None = Field(default=None, exclude_if=lambda value: value is None)
