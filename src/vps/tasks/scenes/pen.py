"""Smooth shapes and lettering, drawn large and then shrunk."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageColor, ImageDraw, ImageFont

from vps.geometry import Size

INK = "#23272f"
COLOURS = {
    "red": "#dc2626",
    "blue": "#1f5fe0",
    "green": "#12963c",
    "yellow": "#fbd60b",
    "purple": "#8b2fd0",
    "orange": "#fb7d10",
}
SYMBOLS = ("star", "heart", "moon", "cross")


class Pen:
    """Draws on a clear sheet that is 100 units wide."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._oversampling = 4 if size.width < 600 else 2
        self._unit = size.width * self._oversampling / 100
        self._sheet = Image.new("RGBA", size.scaled(self._oversampling))
        self._draw = ImageDraw.Draw(self._sheet)

    def _at(self, numbers: Sequence[float]) -> list[float]:
        return [number * self._unit for number in numbers]

    def box(self, colour: str, *edges: float, radius: float = 0) -> None:
        self._draw.rounded_rectangle(self._at(edges), radius * self._unit, colour)

    def oval(self, colour: str, *edges: float) -> None:
        self._draw.ellipse(self._at(edges), colour)

    def disc(self, colour: str, x: float, y: float, radius: float) -> None:
        self.oval(colour, x - radius, y - radius, x + radius, y + radius)

    def shape(self, colour: str, *points: float) -> None:
        self._draw.polygon(self._at(points), colour)

    def line(self, colour: str, width: float, *points: float) -> None:
        self._draw.line(self._at(points), colour, max(1, round(width * self._unit)), "curve")

    def text(self, text: str, x: float, y: float, height: float) -> None:
        """Centred on (x, y), with capitals `height` tall."""
        font = ImageFont.load_default(height * self._unit / 0.72)
        baseline = x * self._unit, (y + height / 2) * self._unit
        weight = height * self._unit / 40
        self._draw.text(baseline, text, INK, font, "ms", stroke_width=weight)

    def finish(self) -> Image.Image:
        return self._sheet.resize(self._size, Image.Resampling.BOX)


def shade(colour: str, factor: float) -> str:
    """Darker below 1 and lighter above."""
    channels = (min(255, round(channel * factor)) for channel in ImageColor.getrgb(colour))
    return "#" + bytes(channels).hex()


class Label(NamedTuple):
    """A white plate with a text, or with a row of symbols and their colours."""

    text: str = ""
    symbols: tuple[tuple[str, str], ...] = ()


def label_size(detail: int) -> Size:
    """The same whatever the label says, so that its outline gives nothing away."""
    return Size(round(6.4 * detail), round(2.2 * detail))


def draw_label(label: Label, detail: int) -> Image.Image:
    """`detail` is the height of the lettering in pixels."""
    size = label_size(detail)
    pen, middle, height = Pen(size), 50 * size.height / size.width, 100 * detail / size.width
    pen.box("white", 0, 0, 100, 2 * middle, radius=5)
    pen.text(label.text, 50, middle, height)
    for place, (symbol, colour) in enumerate(label.symbols):
        x = 50 + 23 * (place - (len(label.symbols) - 1) / 2)
        outline = [n * height * 0.6 for point in _outline(symbol) for n in point]
        pen.shape(colour, *(n + (middle if i % 2 else x) for i, n in enumerate(outline)))
    return pen.finish()


def _outline(symbol: str) -> list[tuple[float, float]]:
    """Points about the origin. The symbols hold similar amounts of ink, so they blur alike."""
    turns = [step * math.tau / 40 for step in range(40)]
    if symbol == "star":
        tips = zip(turns[::4], [1.12, 0.48] * 5, strict=True)
        return [(r * math.sin(t), 0.08 - r * math.cos(t)) for t, r in tips]
    if symbol == "heart":
        weights = {1: 13, 2: -5, 3: -2, 4: -1}
        return [
            (
                0.84 * math.sin(t) ** 3,
                -0.1 - sum(w * math.cos(k * t) for k, w in weights.items()) / 19,
            )
            for t in turns
        ]
    if symbol == "moon":
        outer = [(math.cos(t), math.sin(t)) for t in turns[6:35]]
        inner = [(0.6 + 0.8 * math.cos(t), 0.8 * math.sin(t)) for t in turns[30:9:-1]]
        return [(x + 0.15, y) for x, y in outer + inner]
    arm = [(-0.27, -0.27), (-0.27, -0.9), (0.27, -0.9)]
    return [
        (x * math.cos(t) - y * math.sin(t), x * math.sin(t) + y * math.cos(t))
        for t in turns[::10]
        for x, y in arm
    ]
