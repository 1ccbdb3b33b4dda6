"""A source as it was read: its rows as tasks, before any image is opened."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from vps.supervision.manifest import Dropped
from vps.tasks import Task

NO_IMAGE = "its image is not there"
LABELLED_SIZE = "labelled_size"  # the extra column for the size that a task's boxes assume


class Drafts(NamedTuple):
    format: str
    read: Callable[[], Iterable[Task]]  # called several times, so that images need not be held
    dropped: list[Dropped]
