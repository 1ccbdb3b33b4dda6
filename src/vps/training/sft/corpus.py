"""The examples of several folders as one mixture, and the student that they were made for."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vps import background
from vps.errors import InputError
from vps.images import Picture, Source
from vps.models import Family, family_of
from vps.settings import Settings
from vps.storage import differences, explain
from vps.supervision.examples import Example, open_source, read_examples
from vps.supervision.manifest import read_manifest
from vps.supervision.split import copies_among, pool_of
from vps.supervision.student import Student, student_agent
from vps.training.checkpoints import seen_by
from vps.training.policy import ROLES, Policy
from vps.training.setup import Material

log = logging.getLogger(__name__)

_OPEN_PICTURES = 4


class Corpus(NamedTuple):
    train: list[Example]
    validation: list[Example]
    student: Student
    material: Material


def read_corpus(folders: Sequence[Path], model: str) -> Corpus:
    """A folder that is named twice counts twice. Validation is new to `model` too."""
    student = _student(folders)
    examples: list[Example] = []
    pools, digest = [], hashlib.sha256()
    for folder in folders:
        own = list(read_examples(folder))
        examples += own
        for example in own:
            digest.update(example.model_dump_json(exclude={"sources"}).encode())
        for role in ROLES:
            trained = (e for e in own if e.role == role and e.split == "train")
            if sources := [source for example in trained for source in example.sources]:
                pools.append(pool_of(str(folder), role, sources))
    held = [example for example in examples if example.split == "validation"]
    shown = [source for example in held for source in example.sources]
    seen = seen_by(model, shown) | copies_among(shown, (s for pool in pools for s in pool.sources))
    unseen = [e for e in held if seen.isdisjoint(source.sha256 for source in e.sources)]
    if leaked := len(held) - len(unseen):
        log.warning("Left out %s validation examples whose pictures are trained on.", leaked)
    train = [example for example in examples if example.split == "train"]
    settings = Settings.model_validate(student.settings)
    material = Material(digest.hexdigest(), pools, settings, student.prompts)
    return Corpus(train, unseen, student, material)


def check_student(student: Student, policy: Policy) -> None:
    """Views are sized and boxes written for one family of models."""
    named = Settings.model_validate({"model": {"name": student.name}})
    meant, own = student_agent(named).main.family, family_of(policy.model.config.model_type)
    if meant != Family() and (meant.frame, meant.step) != (own.frame, own.step):
        raise InputError(
            f"The data was made for {student.name}, which sees pictures otherwise than"
            f" {policy.base_name}; make it again with that as --model."
        )


def _student(folders: Sequence[Path]) -> Student:
    students = []
    for folder in folders:
        if not (student := read_manifest(folder).student):
            raise InputError(f"{folder} holds no examples; name a folder of tiles or trajectories.")
        students.append(student)
        if changed := differences(
            students[0], student.model_copy(update={"name": students[0].name})
        ):
            raise InputError(
                f"{folders[0]} and {folder} were made for different searches ({explain(changed)});"
                " make both with one config."
            )
    return students[0]


class Pictures(Mapping[str, Picture]):
    """Opens a picture when it is asked for, and keeps only the last few open."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._sources: dict[str, Source] = {s.id: s for e in examples for s in e.sources}
        self._open: dict[str, Picture] = {}

    def __getitem__(self, id: str) -> Picture:
        picture = self._open.pop(id, None) or background.wait(open_source(self._sources[id]))
        self._open[id] = picture
        if len(self._open) > _OPEN_PICTURES:
            self._open.pop(next(iter(self._open))).close()
        return picture

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
