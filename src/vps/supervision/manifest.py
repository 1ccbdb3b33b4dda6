"""manifest.json: what a step was asked to do, with what, and where every row went."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError, model_validator

from vps.errors import InputError
from vps.storage import write_json
from vps.supervision.student import Student

MANIFEST = "manifest.json"


class Dropped(BaseModel):
    id: str
    reason: str  # one of a few fixed phrases, so that they can be counted
    detail: str = ""


class Setup(BaseModel):
    """Everything that decides a step's rows. A folder resumes only under the same setup."""

    version: Literal[1] = 1
    step: str
    options: dict[str, Any] = {}
    models: dict[str, Any] = {}  # by part played: a name, or a model's settings
    prompts: dict[str, str] = {}  # the step's own; the student's are in `student`
    student: Student | None = None


class Manifest(Setup):
    tasks: int  # that were read
    unfinished: list[Dropped] = []  # tasks to try again, whose rows are not counted below
    considered: int  # rows: each is either kept or dropped
    kept: dict[str, int]  # by split, or by whatever else the step sorts rows into
    dropped: list[Dropped] = []
    counts: dict[str, int] = {}  # whatever else the step tallies

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        kept, dropped = sum(self.kept.values()), len(self.dropped)
        if self.considered != kept + dropped:
            raise ValueError(f"{kept} kept and {dropped} dropped rows are not {self.considered}")
        return self

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self)

    def __str__(self) -> str:
        waiting = f" ({len(self.unfinished):,} unfinished)" if self.unfinished else ""
        reasons = Counter(row.reason for row in self.dropped).most_common()
        lines = [
            f"{self.tasks:,} tasks{waiting}, {self.considered:,} rows",
            *(f"{count:>9,} kept: {name}" for name, count in self.kept.items()),
            *(f"{count:>9,} dropped: {reason}" for reason, count in reasons),
            *(["Also counted"] if self.counts else []),
            *(f"{count:>9,} {name}" for name, count in self.counts.items()),
        ]
        return "\n".join(lines)


def read_manifest(folder: str | Path) -> Manifest:
    path = Path(folder).expanduser() / MANIFEST
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except OSError:
        raise InputError(f"{folder} has no {MANIFEST}; let its vps data step finish.") from None
    except ValidationError:
        raise InputError(f"{path} is damaged or of another version; run its step again.") from None
