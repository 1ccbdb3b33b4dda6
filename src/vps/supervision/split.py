"""Train and validation, with no task, group, picture or near copy on both sides."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from vps.errors import InputError
from vps.images import Source
from vps.models.local.lineage import Pool, Role
from vps.supervision.copies import NEAR, Gallery, close_pairs
from vps.supervision.examples import Split
from vps.tasks import Task, TaskSet

VALIDATION_SHARE = 0.1

_SIDES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "dev", "test"], "validation"),
}


class _Member(NamedTuple):
    id: str
    picture: str
    given: Split | None


def with_splits(
    tasks: TaskSet, validation: float = VALIDATION_SHARE, limit: int | None = None
) -> TaskSet:
    """The first `limit` tasks, each with the `split` column that it gets in the whole set."""
    sides = split_tasks(tasks, validation)

    def read() -> Iterator[Task]:
        for task in islice(tasks, limit):
            yield task.model_copy(update={"extra": task.extra | {"split": sides[task.id]}})

    return replace(tasks, count=min(len(tasks), limit or len(tasks)), read=read)


def split_tasks(tasks: Iterable[Task], validation: float = VALIDATION_SHARE) -> dict[str, Split]:
    """Each id's side. A `split` column is honoured, and a leak in it raises InputError.

    Other tasks follow those they are tied to, or else a hash of their pictures. So order and file
    names do not matter, and about `validation` of the tied sets are held out.
    """
    with Gallery() as gallery:
        sides, unreadable = split_readable(tasks, validation, gallery)
    for error in unreadable.values():
        raise InputError(f"{error} Or run vps data tasks first, which drops such images.")
    return sides


def split_readable(
    tasks: Iterable[Task], validation: float, gallery: Gallery
) -> tuple[dict[str, Split], dict[str, InputError]]:
    """The sides, and apart from them the ids whose image cannot be read."""
    if not 0 <= validation <= 1:
        raise InputError(f"The validation share is {validation}; give a number from 0 to 1.")
    ties, members = _Ties(), []
    for task in tasks:
        member = _Member(task.id, gallery.add(task.image, f"task {task.id!r}"), _given(task))
        members.append(member)
        ties.place(member)
        shared = {"id": task.id, "group": task.group, "question": task.rotation_of}
        for what, name in shared.items():
            if name is not None:
                ties.join(member.picture, f"{what} {name}", f"share their {what}")
    errors = gallery.unreadable(member.picture for member in members)
    pictures = sorted({member.picture for member in members} - errors.keys())
    for group in gallery.alike(pictures, pictures):
        for picture in group.ours:
            partners = group.theirs[:1]
            # A pHash is reason enough to keep two together, but not to refuse the user's split.
            if ties.clash(picture, partners[0]):
                partners = [key for key in group.theirs if gallery.are_copies(picture, key)]
            for partner in partners:
                ties.join(picture, partner, "show copies of one picture")
    sides: dict[str, Split] = {}  # by tied set, whose first picture decides
    for picture in pictures:
        placed = ties.placed(picture)
        drawn: Split = "validation" if _draw(picture) < validation else "train"
        sides.setdefault(ties.root(picture), (placed and placed.given) or drawn)
    unreadable = {m.id: errors[m.picture] for m in members if m.picture in errors}
    return {
        m.id: sides[ties.root(m.picture)] for m in members if m.id not in unreadable
    }, unreadable


def copies_among(
    ours: Iterable[Source],
    theirs: Iterable[Source],
    embedded: Iterable[bytes] = (),
    phashes: Mapping[str, str] | None = None,
) -> set[str]:
    """The SHA-256 of each of `ours` that `theirs` hold too, as the same file or as a copy.

    It finds the leaks between sets that were split apart. `embedded` are images without a file.
    `phashes` stand in for those of `theirs` that are gone, and then a likeness is enough.
    """
    sides = [{source.sha256: source for source in side} for side in (ours, theirs)]
    found = sides[0].keys() & sides[1].keys()
    if sides[0].keys() == found or not sides[1]:
        return found
    with _gallery_with(embedded) as gallery:
        here = [[key for key, source in side.items() if gallery.finds(source)] for side in sides]
        for a, b, _ in gallery.alike(*here):
            found |= {key for key in a if any(gallery.are_copies(key, other) for other in b)}
        gone = [int(phashes[key], 16) for key in phashes.keys() - here[1]] if phashes else []
        own = list(gallery.phashes(here[0]).values())
        return found | {here[0][row] for row, _, _ in close_pairs(own, gone, NEAR).tolist()}


def pool_of(
    path: str, role: Role, sources: Iterable[Source], embedded: Iterable[bytes] = ()
) -> Pool:
    """What a checkpoint keeps of its training pictures, to know them again anywhere."""
    distinct = list({source.id: source for source in sources}.values())
    with _gallery_with(embedded) as gallery:
        phashes = gallery.phashes([source.sha256 for source in distinct if gallery.finds(source)])
    written = {key: f"{phash:016x}" for key, phash in phashes.items()}
    return Pool(path=path, role=role, sources=distinct, phashes=written)


@contextmanager
def _gallery_with(embedded: Iterable[bytes]) -> Iterator[Gallery]:
    with Gallery() as gallery:
        for image in embedded:
            gallery.add(image, "a task")
        yield gallery


def _given(task: Task) -> Split | None:
    """The side that a task's `split` column names."""
    if (cell := task.extra.get("split")) is None:
        return None
    if (side := _SIDES.get(str(cell).strip().lower())) is None:
        raise InputError(f"The split of task {task.id!r} is {cell!r}; write train or validation.")
    return side


def _draw(picture: str) -> float:
    return int.from_bytes(hashlib.sha256(f"split {picture}".encode()).digest()[:6]) / 2**48


class _Ties:
    """Sets of pictures and names that must share a side, each with a task that has fixed it."""

    def __init__(self) -> None:
        self._sets = DisjointSet()
        self._placed: dict[str, _Member] = {}

    def root(self, node: str) -> str:
        self._sets.add(node)
        return str(self._sets[node])

    def placed(self, node: str) -> _Member | None:
        return self._placed.get(self.root(node))

    def place(self, member: _Member) -> None:
        if member.given:
            self._placed[self.root(node := f"row {len(self._sets)}")] = member
            self.join(member.picture, node, "show the same picture")

    def clash(self, a: str, b: str) -> tuple[_Member, _Member] | None:
        first, second = self.placed(a), self.placed(b)
        return (first, second) if first and second and first.given != second.given else None

    def join(self, a: str, b: str, why: str) -> None:
        if clash := self.clash(a, b):
            tasks = " and ".join(f"{member.id!r} ({member.given})" for member in clash)
            raise InputError(
                f"The split leaks: the tasks {tasks}, or tasks tied to them, {why}; "
                "put them on one side, or delete the split column."
            )
        placed = self.placed(a) or self.placed(b)
        self._sets.merge(a, b)
        if placed:
            self._placed[self.root(a)] = placed
