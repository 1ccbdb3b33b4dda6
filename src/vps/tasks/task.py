"""A Task is a question about an image, with whatever is known of its answer."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from vps.geometry import Box


class Task(BaseModel):
    """Only `image`, `question` and `options` may reach a model."""

    id: str
    image: Path | bytes
    question: str
    options: list[str] = []  # in the order shown
    answer: str | None = None  # with options, the right one's letter
    boxes: list[Box] = []
    group: str | None = None  # rows that are no independent evidence, such as one image's
    rotation_of: str | None = None  # shared by the rows that rotate one question's options
    category: str | None = None
    extra: dict[str, Any] = {}  # the source's other columns


class Score(BaseModel):
    correct: bool
    scorer: str  # "rules", or the judge's name
    unreadable: bool = False  # the reply stated no answer that could be read; counts as wrong
