"""A Task is a question about an image, with whatever is known of its answer."""

import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from vps.geometry import Box
from vps.search.answers import letter

_LABEL = r"(?:(?:options?|answers?) )?\(?[A-J]\)?"
_NAMES_OTHERS = re.compile(
    rf"(?:(?:both|either|neither|only|all of|same as) )?{_LABEL}"
    rf"(?:(?:, ?|,? (?:and|or|nor|but not) | ?[&+/] ?){_LABEL})*(?: only| (?:is|are) \w+)?\.?",
    re.I,
)
_MEANS_THOSE_ABOVE = re.compile(
    r"\b(?:of the|(?:all|both|none|neither)(?: the)?) (?:above|preceding|previous)"
    r"(?: (?:options|answers|choices))?(?: (?:is|are) \w+)?\.?$",
    re.I,
)


class Task(BaseModel):
    """Only `image`, `question` and `options` may reach a model."""

    id: str
    image: Path | bytes = Field(repr=False)
    question: str
    options: list[str] = []  # in the order shown
    option_order: list[int] = []  # each option's place in the source; empty if none has moved
    answer: str | None = None  # with options, the right one's letter, or several as in "A,C"
    boxes: list[Box] = []
    group: str | None = None  # rows that are no independent evidence, such as one image's
    rotation_of: str | None = None  # shared by the rows that rotate one question's options
    category: str | None = None
    extra: dict[str, Any] = {}  # the source's other columns

    @property
    def lettered_options(self) -> dict[str, str]:
        return {letter(index): option for index, option in enumerate(self.options)}

    @property
    def right_options(self) -> dict[str, str]:
        right = (self.answer or "").split(",")
        return {key: option for key, option in self.lettered_options.items() if key in right}


class Score(BaseModel):
    correct: bool
    scorer: str  # "rules", or the judge's name
    unreadable: bool = False  # the reply stated no answer that could be read; counts as wrong


def shuffled(task: Task, seed: int) -> Task:
    """The order depends on the seed and the id alone, so a subset of a source agrees with it.

    Options that would change their meaning, such as "both A and B", keep what they refer to.
    """
    options, count = task.options, len(task.options)
    if not options or any(map(_NAMES_OTHERS.fullmatch, options)):
        return task
    free = next((n for n, text in enumerate(options) if _MEANS_THOSE_ABOVE.search(text)), count)
    order = random.Random(f"{seed}:{task.id}").sample(range(free), free)
    return _reordered(task, [*order, *range(free, count)])


def rotations(task: Task) -> list[Task]:
    """One task for each rotation of the options, for CircularEval; the first is as given.

    A task without options, or one that is already a rotation, comes back alone.
    """
    count = len(task.options)
    if not count or task.rotation_of is not None:
        return [task]
    shared = {"rotation_of": task.id, "group": task.group or task.id}
    return [
        _reordered(task, [(place + turn) % count for place in range(count)]).model_copy(
            update=shared | {"id": f"{task.id}#{turn}"}
        )
        for turn in range(count)
    ]


def _reordered(task: Task, order: Sequence[int]) -> Task:
    letters = [letter(new) for new, old in enumerate(order) if letter(old) in task.right_options]
    return task.model_copy(
        update={
            "options": [task.options[old] for old in order],
            "option_order": [task.option_order[old] if task.option_order else old for old in order],
            "answer": ",".join(letters) or None,
        }
    )
