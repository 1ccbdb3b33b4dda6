"""A scene being filled: labelled subjects are put on a backdrop, and never on each other."""

from collections import defaultdict
from pathlib import Path
from random import Random
from typing import IO, NamedTuple

from PIL import Image

from vps.errors import InputError
from vps.geometry import Box, Size
from vps.tasks.scenes import drawings
from vps.tasks.scenes.landscape import Backdrop, draw_landscape
from vps.tasks.scenes.pen import COLOURS, Label, draw_label, label_size

SUBJECT_SIDE = 24  # in heights of the lettering


class Theme:
    """What scenes are made of, and how questions speak of it. This one draws everything."""

    names: list[str] = list(drawings.SUBJECTS)  # noqa: RUF012
    label_of = "the {}"
    colour_of = "the {}"

    def backdrop(self, size: Size, unit: int, rng: Random) -> Backdrop:
        return draw_landscape(size, unit, rng)

    def subject(
        self, name: str, colour: str, side: int, rng: Random
    ) -> tuple[Image.Image, tuple[float, float]]:
        """A square picture, and where its label goes, in hundredths of its side."""
        drawing, anchor = drawings.SUBJECTS[name]
        return drawings.sprite(drawing, colour, side), anchor


class Placed(NamedTuple):
    subject: Box
    label: Box


class Scene:
    def __init__(self, theme: Theme, size: Size, detail: int, rng: Random) -> None:
        self.theme, self.size, self.detail, self.rng = theme, size, detail, rng
        self._image, self._scenery = theme.backdrop(size, SUBJECT_SIDE * detail, rng)
        self._taken: list[Box] = []
        self.instances: defaultdict[str, list[Box]] = defaultdict(list)

    def anywhere(self) -> tuple[int, int]:
        return self.rng.randrange(self.size.width), self.rng.randrange(self.size.height)

    def put(
        self,
        name: str,
        label: Label,
        *,
        colour: str | None = None,
        detail: int | None = None,
        spots: list[tuple[int, int]] | None = None,
    ) -> Placed:
        """Adds a subject, with its label centred on the first of `spots` that has room."""
        detail = detail or self.detail
        side, (width, height) = SUBJECT_SIDE * detail, label_size(detail)
        paint = COLOURS[colour or self.rng.choice(list(COLOURS))]
        picture, (across, down) = self.theme.subject(name, paint, side, self.rng)
        for x, y in spots or (self.anywhere() for _ in range(2000)):
            left, top = x - round(side * across / 100), y - round(side * down / 100)
            box = Box(left, top, left + side, top + side)
            if box.share_in(self.size.box) == 1 and not any(map(box.intersection, self._taken)):
                break
        else:
            raise InputError("The scene has no room left; raise --size or lower --detail.")
        self._taken.append(box)
        self.instances[name].append(box)
        self._image.paste(picture, box[:2], picture)
        left, top = x - width // 2, y - height // 2
        plate = draw_label(label, detail)
        self._image.paste(plate, (left, top), plate)
        return Placed(box, Box(left, top, left + width, top + height))

    def save(self, file: Path | IO[bytes]) -> None:
        """Finishes the scene, writes it as a JPEG and frees its pixels."""
        for sprite, box in self._scenery:
            if not any(map(box.intersection, self._taken)):
                self._image.paste(sprite, box[:2], sprite)
        # Without full chroma, small symbols bleed into each other.
        self._image.save(file, "JPEG", quality=88, subsampling=0)
        self._image.close()
