"""Scenes from a user's photos: a collage of them, with their labelled objects as subjects."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageOps

from vps.errors import InputError
from vps.geometry import Box, Size
from vps.tasks.coco import read_coco
from vps.tasks.loading import images_in
from vps.tasks.scenes.landscape import Backdrop
from vps.tasks.scenes.scene import Theme

_CELL = Size(768, 576)
_PHOTOS_IN_A_SCENE = 48
_SMALLEST_SIDE = 48  # a smaller object is a smear once it is enlarged


class _Object(NamedTuple):
    name: str
    photo: Path
    box: Box
    turn: float = 0  # degrees clockwise, about the box's centre


class Collage(Theme):
    """Photos as the backdrop, for drawn subjects."""

    def __init__(self, photos: list[Path]) -> None:
        self._photos = photos

    def backdrop(self, size: Size, unit: int, rng: Random) -> Backdrop:
        chosen = rng.sample(self._photos, min(len(self._photos), _PHOTOS_IN_A_SCENE))
        cells = [ImageOps.fit(_open(p, _CELL), _CELL, Image.Resampling.BILINEAR) for p in chosen]
        image = Image.new("RGB", size)
        for corner in product(
            range(0, size.width, _CELL.width), range(0, size.height, _CELL.height)
        ):
            image.paste(rng.choice(cells), corner)
        return image, []


class LabelledCollage(Collage):
    """The subjects are framed cuttings. Questions name frame or label, which no photo has."""

    label_of = "the label of the framed {}"
    colour_of = "the frame of the {}"

    def __init__(self, photos: list[Path], objects: list[_Object]) -> None:
        super().__init__(photos)
        self._objects = defaultdict(list)
        for thing in objects:
            self._objects[thing.name].append(thing)
        self.names = sorted(self._objects)

    def subject(
        self, name: str, colour: str, side: int, rng: Random
    ) -> tuple[Image.Image, tuple[float, float]]:
        _, photo, box, turn = rng.choice(self._objects[name])
        cutting = _open(photo).rotate(turn, Image.Resampling.BILINEAR, center=box.centre).crop(box)
        card, border = Image.new("RGBA", (side, side)), side // 20
        ImageDraw.Draw(card).rounded_rectangle((0, 0, side - 1, side - 1), border, colour)
        window = side - 2 * border, round(side * 0.82) - border
        card.paste(ImageOps.pad(cutting, window, color="white"), (border, border))
        return card, (50, 91)


def photo_theme(folder: Path, labels: Sequence[Path]) -> Theme:
    """Reads COCO files (`labels`, else any instances*.json) and MSRA-TD500 .gt files."""
    photos = [folder / name for name in images_in(folder) if not name.lower().endswith(".pdf")]
    found = [
        *(
            o
            for file in labels or sorted(folder.rglob("instances*.json"))
            for o in _coco(file, photos)
        ),
        *(o for photo in photos for o in _text_lines(photo)),
    ]
    objects = [thing for thing in found if min(thing.box.size) >= _SMALLEST_SIDE]
    if not photos or (labels and not objects):
        wanted = f"labelled object of {_SMALLEST_SIDE} pixels or more" if photos else "photo"
        raise InputError(f"{folder} holds no {wanted}.")
    return LabelledCollage(photos, objects) if objects else Collage(photos)


def _open(path: Path, at_least: Size | None = None) -> Image.Image:
    try:
        with Image.open(path) as photo:
            photo.draft("RGB", at_least)
            return ImageOps.exif_transpose(photo).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot use the photo {path}: {error}.") from None


def _coco(file: Path, photos: list[Path]) -> Iterator[_Object]:
    for _, path, size, labels in read_coco(file, photos):
        for name, box, crowd in labels:
            # A cutting must show one whole thing, or a question could mean another.
            is_cut_off = min(box.x1, box.y1, size.width - box.x2, size.height - box.y2) < 2
            holds_another = any(
                (kind != name or several)
                and other.share_in(box) > 0.5
                and other.area > box.area / 20
                for kind, other, several in labels
            )
            if path and not crowd and not is_cut_off and not holds_another:
                yield _Object(name, path, box)


def _text_lines(photo: Path) -> Iterator[_Object]:
    file = photo.with_suffix(".gt")
    lines = file.read_bytes().splitlines() if file.is_file() else []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            _, difficult, x, y, width, height, turn = map(float, line.split())
        except ValueError:
            raise InputError(
                f"{file}, line {number}: expected index, difficult, x, y, width, height and angle."
            ) from None
        if not difficult:
            yield _Object(
                "sign", photo, Box.around(x, y, x + width, y + height), math.degrees(turn)
            )
