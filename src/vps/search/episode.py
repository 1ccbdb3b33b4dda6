"""The Episode: the one record of a search, built from the events that the loop emits."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from vps.geometry import Box
from vps.images import Region, Source, View
from vps.models import Message, Reply, ToolCall, Usage
from vps.models.messages import Text
from vps.settings import Strategy

Role = Literal["main", "reader"]
Status = Literal["answered", "unfinished", "failed"]
Limit = Literal["turns", "reader_calls", "tokens", "seconds"]
Stop = Literal[
    "answered",
    "turn_limit",
    "token_limit",
    "time_limit",
    "context_limit",
    "looping",
    "budget",  # the run's, not this question's
    "model_failure",
    "outage",
    "cancelled",
]


class Record(BaseModel):
    """What a reader says of one tile."""

    useful: bool
    priority: int  # 0 to 3
    evidence: Text
    candidate_answer: Text | None
    bbox: Box | None  # converted to pixels of the original
    confidence: float  # 0 to 1: how likely the tile is to hold what is sought


class Tile(BaseModel):
    id: str
    view: View
    record: Record | None = None  # None: not read, which never means "nothing here"
    error: str | None = None


class Step(BaseModel):
    """One tool call and what came of it."""

    turn: int
    call: ToolCall
    region: Region | None = None  # what it asked to look at
    parent: int | None = None  # the index of the earlier step whose region it looks into
    query: str | None = None
    tiles: list[Tile] = []  # in grid order
    views: list[View] = []  # crops shown to the main model
    text: str = ""
    brief: str = ""  # stands in for text and views once the context is short
    failed: bool = False  # then `text` tells the model how to mend the call
    remembered: bool = False  # a repeat, answered without reading again
    seconds: float = 0

    @property
    def seen(self) -> list[Region]:
        """What its crops and its readers showed."""
        views = self.views + [tile.view for tile in self.tiles if tile.record]
        return [view.region for view in views]


class ModelCall(BaseModel):
    role: Role
    messages: list[Message]  # exactly what the model saw
    continuations: list[str] = []  # what was scored, if it did not generate
    reply: Reply | None = None
    error: str | None = None
    outage: bool = False  # the error was not the model's fault
    seconds: float


class Evidence(BaseModel):
    source: str
    page: int
    box: Box
    note: str
    # Only of an object that `find` found:
    confidence: float | None = Field(default=None, exclude_if=lambda value: value is None)
    fields: dict[str, Any] = Field(default={}, exclude_if=lambda value: not value)


class Outcome(BaseModel):
    stop: Stop
    reason: str | None = None  # a sentence, unless it answered
    reply: str = ""  # the main model's last words, whole
    answer: str | None = None
    choice: str | None = None  # a letter; None where the reply names no single option
    evidence: list[Evidence] = []  # best first; empty when nothing was found
    unread: list[Evidence] = []  # what `find` could not judge; the note says why
    fields: dict[str, Any] | None = None  # the answer as the user's schema has it

    @property
    def status(self) -> Status:
        if self.stop == "answered":
            return "answered"
        return "failed" if self.stop in ("model_failure", "outage") else "unfinished"


@dataclass(frozen=True)
class GridStarted:
    """For displays: these tiles are about to be read. Each then comes as an event of its own."""

    views: list[View]


Event = Message | ModelCall | GridStarted | Tile | Step | Outcome


class Episode(BaseModel):
    version: Literal[1] = 1
    question: Text
    options: list[Text] = []
    sources: list[Source]
    strategy: Strategy
    models: dict[Role, str]
    seed: int | None = None
    messages: list[Message] = []  # the whole history, never shortened
    calls: list[ModelCall] = []
    steps: list[Step] = []
    usage: dict[Role, Usage] = {"main": Usage(), "reader": Usage()}
    outcome: Outcome = Outcome(stop="cancelled", reason="The search was cancelled.")
    # The limits that cut the search short, as they were set. It may have answered all the same.
    limited_by: dict[Limit, float] = Field(default={}, exclude_if=lambda value: not value)
    cost: float | None = None  # where prices are set
    seconds: float = 0

    @property
    def unread_tiles(self) -> int:
        """How many tiles no reader managed to read, even in a repeated grid."""
        tiles = [tile for step in self.steps for tile in step.tiles]
        return len({tile.view for tile in tiles} - {tile.view for tile in tiles if tile.record})

    @property
    def unseen_pages(self) -> list[tuple[str, int]]:
        """The source id and number of each page that no model was shown any part of."""
        answered = (call for call in self.calls if call.reply)
        regions = (view.region for c in answered for m in c.messages for view in m.views)
        seen = {(region.source, region.page) for region in regions}
        return [(s.id, page) for s in self.sources for page in s.pages if (s.id, page) not in seen]

    def record(self, event: Event) -> None:
        match event:
            case Message():
                self.messages.append(event)
            case ModelCall():
                self.calls.append(event)
                self.usage[event.role] += event.reply.usage if event.reply else Usage(calls=1)
            case Step():
                self.steps.append(event)
            case Outcome():
                self.outcome = event
