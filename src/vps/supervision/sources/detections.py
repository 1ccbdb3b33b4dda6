"""Search questions from detection labels. Each is asked only where the boxes leave one answer."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from vps.errors import InputError
from vps.geometry import Box, Size, grid
from vps.search.answers import letter
from vps.supervision.manifest import Dropped
from vps.supervision.sources.drafts import LABELLED_SIZE, NO_IMAGE, Drafts
from vps.tasks import Task
from vps.tasks.coco import Photo, read_coco
from vps.tasks.loading import images_in

SMALLEST_SIDE = 8  # pixels
LARGEST_SHARE = 1 / 8  # of the image; a larger thing needs no search
MOST_COUNTED = 6
MARGIN = 0.02  # of the image's side, between a box and a line that decides the answer

_WHERE = [
    "In which quarter of the image is the {}?",
    "Where in the picture is the {}?",
    "Which part of the photo shows the {}?",
    "Find the {}. Which quarter of the image is it in?",
]
_QUARTERS = ["top left", "top right", "bottom left", "bottom right"]
_ACROSS = [
    "In the image, is the {} to the left or to the right of the {}?",
    "As seen in the picture, is the {} left or right of the {}?",
    "From the viewer's position, is the {} on the left or the right side of the {}?",
]
_DOWN = [
    "In the image, is the {} higher or lower than the {}?",
    "Does the {} appear higher or lower in the picture than the {}?",
    "Is the {} higher or lower in the frame than the {}?",
]
_HOW_MANY = [
    "How many {} are in the image?",
    "How many {} can be seen in the picture?",
    "What is the number of {} in the photo?",
    "Count the {} in the image. How many are there?",
]
_PLURALS = {"person": "people", "mouse": "mice", "child": "children", "goose": "geese"}
_PLURALS |= {"foot": "feet", "tooth": "teeth", "man": "men", "woman": "women"}


class _Question(NamedTuple):
    category: str
    text: str
    options: list[str]
    answer: str
    names: list[str]  # as the text has them
    boxes: list[Box]


def detection_drafts(
    file: Path, images: Path | None, per_image: int, seed: int, limit: int | None
) -> Drafts:
    tasks: list[Task] = []
    dropped = []
    for photo in _photos(file, images):
        if limit and len(tasks) >= limit:
            break
        if photo.path is None:
            dropped.append(Dropped(id=photo.name, reason=NO_IMAGE))
            continue
        rng = Random(f"{seed}:{photo.name}")
        questions = _varied(list(_questions(photo, rng)), rng)[:per_image]
        if not questions:
            dropped.append(Dropped(id=photo.name, reason="no small object is unambiguous"))
        for number, question in enumerate(questions, 1):
            options = rng.sample(question.options, len(question.options))
            name, *others = question.names
            subject: dict[str, Any] = (
                {} if others else {"subject": name, "instances": question.boxes}
            )
            task = Task(
                id=f"{photo.name}:{number}",
                image=photo.path,
                question=question.text,
                options=options,
                answer=letter(options.index(question.answer)) if options else question.answer,
                boxes=question.boxes,
                group=photo.name,
                category=question.category,
                extra=subject | {LABELLED_SIZE: list(photo.size)},
            )
            tasks.append(task)
    return Drafts("coco", lambda: tasks, dropped)


def _photos(file: Path, images: Path | None) -> list[Photo]:
    """Looked for beside the labels, or in the folder above theirs as COCO itself has it."""
    apart = file.parent.name.lower() in ("annotations", "labels")
    folder = images or (file.parent.parent if apart else file.parent)
    try:
        names = images_in(folder)
    except InputError:
        names = []
    photos = read_coco(file, (folder / name for name in names))
    if len({photo.name for photo in photos}) < len(photos):
        raise InputError(f"{file} lists a photo twice; give each file_name one id.")
    if not any(photo.path for photo in photos):
        raise InputError(f"{folder} holds no photo that {file.name} labels; give --images.")
    return photos


def _questions(photo: Photo, rng: Random) -> Iterator[_Question]:
    kinds = _countable(photo)
    alone = {name: boxes[0] for name, boxes in kinds.items() if len(boxes) == 1}
    size = photo.size
    for name, box in alone.items():
        if _is_small(box, size) and (quarter := _quarter(box, size)):
            yield _Question(
                "position", rng.choice(_WHERE).format(name), _QUARTERS, quarter, [name], [box]
            )
    for pair in combinations(alone, 2):
        names = rng.sample(pair, 2)
        a, b = boxes = [alone[name] for name in names]
        for axis, wordings, sides in (
            (0, _ACROSS, ["left", "right"]),
            (1, _DOWN, ["higher", "lower"]),
        ):
            gap = max(b[axis] - a[axis + 2], a[axis] - b[axis + 2])
            if gap >= MARGIN * size[axis] and (_is_small(a, size) or _is_small(b, size)):
                text = rng.choice(wordings).format(*names)
                yield _Question("relation", text, sides, sides[a[axis] > b[axis]], names, boxes)
    for name, boxes in kinds.items():
        if not 2 <= len(boxes) <= MOST_COUNTED or not any(_is_small(b, size) for b in boxes):
            continue
        # Boxes that overlap may be one thing labelled twice, or hide each other.
        if not any(a.intersection(b) for a, b in combinations(boxes, 2)):
            text = rng.choice(_HOW_MANY).format(several := _plural(name))
            yield _Question("count", text, [], str(len(boxes)), [several], boxes)


def _countable(photo: Photo) -> dict[str, list[Box]]:
    """The kinds of which every instance has a box of its own, large enough to be made out."""
    kinds: dict[str, list[Box]] = defaultdict(list)
    unsure = set()
    for label in photo.labels:
        name = " ".join(label.name.replace("_", " ").lower().split())
        box = label.box.intersection(photo.size.box)
        if box and not label.crowd and min(box.size) >= SMALLEST_SIDE:
            kinds[name].append(box)
        else:
            unsure.add(name)
    # "The sign" could mean a stop sign too, and a bare number names nothing.
    unsure |= {a for a in kinds for b in [*kinds, *unsure] if b.endswith(f" {a}")}
    named = (name for name in sorted(kinds) if re.search(r"[^\W\d]", name))
    return {name: kinds[name] for name in named if name not in unsure}


def _is_small(box: Box, size: Size) -> bool:
    return box.area <= LARGEST_SHARE * size.area


def _quarter(box: Box, size: Size) -> str | None:
    room = box.grown(
        box.width + 2 * MARGIN * size.width, box.height + 2 * MARGIN * size.height, size.box
    )
    quarters = zip(_QUARTERS, (box for row in grid(size.box, 2, 2) for box in row), strict=True)
    return next((name for name, quarter in quarters if room.share_in(quarter) == 1), None)


def _varied(questions: list[_Question], rng: Random) -> list[_Question]:
    """In a random order that takes one of each category before a second of any."""
    rng.shuffle(questions)
    taken: dict[str, int] = defaultdict(int)

    def turn(question: _Question) -> int:
        taken[question.category] += 1
        return taken[question.category]

    return sorted(questions, key=turn)


def _plural(name: str) -> str:
    lead, space, word = name.rpartition(" ")
    if word in _PLURALS:
        word = _PLURALS[word]
    elif re.search(r"(ss|us|x|ch|(?<!fi)sh)$", word):
        word += "es"
    elif not re.search(r"(s|sheep|deer|fish|craft)$", word):
        word = re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(?<=i)fe$|(?<=l)f$|(?<=ea)f$", "ve", word))
        word += "s"
    return lead + space + word
