"""Rows: the few numbers of each episode that figures rest on, small enough to keep in memory."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from vps.errors import InputError
from vps.evaluation.lines import Line
from vps.evaluation.statistics import deviation
from vps.storage import digest

Grouping = Literal["group", "question", "image"]
Names = str | Path | Iterable[str]


@dataclass(slots=True, frozen=True)
class Row:
    """One episode, of this program or another."""

    id: str
    replicate: str
    correct: bool | None
    completed: bool | None = None
    tool_calls: float | None = None
    group: str | None = None
    image: str | None = None  # its hash
    image_name: str | None = None
    question: str | None = None  # a digest that the order of the options does not change
    rotation_of: str | None = None
    options: int = 0
    category: str | None = None

    @classmethod
    def of(cls, line: Line) -> "Row":
        task, source = line.task, line.episode.sources[0]
        names_image = task.group == source.id or Path(task.group or "").name == source.name
        return cls(
            id=line.id,
            replicate=sys.intern(str(line.replicate)),
            correct=line.correct,
            completed=line.status == "answered",
            tool_calls=len(line.episode.steps),
            group=None if names_image else task.group,  # the hash also catches copies
            image=sys.intern(source.id),
            image_name=sys.intern(source.name),
            question=digest(task.question, sorted(task.options), source.sha256),
            rotation_of=task.rotation_of,
            options=len(task.options),
            category=task.category and sys.intern(task.category),
        )

    def listed_in(self, names: set[str]) -> bool:
        """Whether a list names this row: by its id, its question's or its image's file name."""
        own = {self.id, self.rotation_of}
        if self.image_name:
            own |= {self.image_name, Path(self.image_name).stem}
        return not names.isdisjoint(own)


def by_id(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Each question's replicates."""
    replicates = defaultdict(list)
    for row in rows:
        replicates[row.id].append(row)
    return dict(replicates)


def share_right(replicates: Sequence[Row]) -> float:
    return fmean(bool(row.correct) for row in replicates)


def replicate_accuracies(rows: Sequence[Row]) -> list[float]:
    """In percent, for each replicate that has every row: one cut short is no fair sample."""
    replicates = defaultdict(list)
    for row in rows:
        replicates[row.replicate].append(row)
    size = len({row.id for row in rows})
    order = sorted(replicates, key=lambda name: (len(name), name))
    return [100 * share_right(replicates[name]) for name in order if len(replicates[name]) == size]


def replicate_deviation(rows: Sequence[Row]) -> float | None:
    return deviation(replicate_accuracies(rows))


def groups_of(rows: Sequence[Row], by: Grouping = "group") -> list[str]:
    """For each row, the name of the rows that are resampled with it."""
    questions = [f"question {row.rotation_of or row.id}" for row in rows]
    images = [row.image or question for row, question in zip(rows, questions, strict=True)]
    if by != "group":
        return images if by == "image" else questions
    # Where every question is about the same image, that image is the population.
    unnamed = images if len(set(images)) > 1 else questions
    return [f"group {row.group}" if row.group else unnamed[i] for i, row in enumerate(rows)]


def read_names(path: Names) -> list[str]:
    """An exclusion list, or its file: one name a line, and remarks after ' #'."""
    if not isinstance(path, str | Path):
        return list(path)
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InputError(f"Cannot read the exclusion list {path}: {reason}.") from None
    # A name may hold a "#" itself, as "Photo #3.jpg" does, so such a line is read both ways.
    remarks = r"(^|\s)#.*", r"(^|\s)#(\s.*|$)"
    names = (re.sub(remark, "", line).strip() for line in text.splitlines() for remark in remarks)
    return list(dict.fromkeys(filter(None, names)))
