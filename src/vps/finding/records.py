"""What a run finds, and what it stores about each file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from vps.evaluation.tables import Table, as_text
from vps.geometry import Box, Size
from vps.images.camera import Position
from vps.models import Usage
from vps.models.messages import Text
from vps.search.episode import Episode, Role


class Found(BaseModel):
    """One object. Its box is in pixels of the upright page."""

    file: str
    page: int
    box: Box
    note: str
    confidence: float
    fields: dict[str, Any] = {}  # the user's own
    camera: Position | None = None
    crop: str | None = None  # within the run's folder

    def to_dict(self) -> dict[str, Any]:
        own = self.model_dump(mode="json", exclude={"fields", "camera"}, exclude_none=True)
        return own | (self.camera._asdict() if self.camera else {}) | self.fields


COLUMNS = ["file", "page", *Box._fields, "note", "confidence", *Position._fields, "crop"]


class Unread(BaseModel):
    """A file, or a part of one, in which anything may be."""

    file: str
    page: int | None = None
    box: Box | None = None
    reason: Text

    def __str__(self) -> str:
        part = f", page {self.page}, {list(self.box)}" if self.box else ""
        return f"{self.file}{part}: {self.reason}"


class Searched(BaseModel):
    """A line of pictures.jsonl. A later line for the same path replaces it."""

    version: Literal[1] = 1
    path: str  # a URI, which can hold any name
    stamp: str
    sha256: str
    pages: dict[int, Size]
    dpi: int | None
    animated: bool = False  # not among the unread, which are tried again
    objects: list[Found]
    unread: list[Unread]
    usage: dict[Role, Usage]
    episode: Episode | None  # not kept in memory


@dataclass(frozen=True, repr=False)
class Findings:
    what: str
    objects: list[Found]
    unread: list[Unread]
    files: int
    stopped: str | None  # why the run ended early
    models: dict[Role, str]
    usage: dict[Role, Usage]
    cost: float | None
    seconds: float
    out: Path | None

    @property
    def complete(self) -> bool:
        """Whether every part of every file was seen."""
        return not self.unread

    @property
    def headline(self) -> str:
        count = len(self.objects)
        found = f"{count:,} found" if count or self.unread else "None found"
        gaps = f"{len({gap.file for gap in self.unread}):,} not wholly seen"
        files = f"{self.files:,} file{'s' * (self.files != 1)}"
        return f"{found} in {files}; {'every part was searched' if self.complete else gaps}."

    def to_dict(self) -> dict[str, Any]:
        """What `vps find --json` prints."""
        where_known = {"reason": self.stopped, "cost": self.cost}
        return {
            "objects": [thing.to_dict() for thing in self.objects],
            "unread": [gap.model_dump(mode="json") for gap in self.unread],
            "complete": self.complete,
            "files": self.files,
            "model": self.models["main"],
            "usage": {role: usage.model_dump() for role, usage in self.usage.items()},
            "seconds": round(self.seconds, 2),
        } | {key: value for key, value in where_known.items() if value is not None}

    def __str__(self) -> str:
        own = list(self.objects[0].fields) if self.objects else []
        header = ["File", "Page", "Box", "Confidence", *own, "Note"]
        rows = [
            [o.file, o.page, list(o.box), f"{o.confidence:.2f}", *o.fields.values(), o.note]
            for o in self.objects
        ]
        table = Table(header, [list(map(str, row)) for row in rows], labels=len(header))
        return as_text([table, self.headline] if rows else [self.headline])

    __repr__ = __str__
