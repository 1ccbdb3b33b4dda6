"""The things in a drawn scene, each on a square of 100 units."""

from collections.abc import Callable
from functools import lru_cache

from PIL import Image

from vps.geometry import Size
from vps.tasks.scenes.pen import INK, Pen, shade

Drawing = Callable[[Pen, str], None]

GLASS, STEEL, WOOD, CREAM, SHADOW = "#cdeafa", "#aab2bd", "#7a5234", "#fbf5e6", "#00000030"
WATER = "#6fb9dd"


def _wheels(pen: Pen, y: float, radius: float, *xs: float) -> None:
    for x in xs:
        pen.disc(INK, x, y, radius)
        pen.disc(STEEL, x, y, radius * 0.5)
        pen.disc(INK, x, y, radius * 0.15)


def _bus(pen: Pen, colour: str) -> None:
    pen.oval(SHADOW, 0, 72, 100, 82)
    pen.box(colour, 2, 28, 98, 70, radius=6)
    pen.box(shade(colour, 0.7), 2, 66, 98, 70, radius=1)
    for x in range(7, 70, 14):
        pen.box(GLASS, x, 33, x + 11, 46, radius=1.5)
    pen.box(INK, 77, 33, 88, 66, radius=1)
    pen.box(GLASS, 78, 34, 82, 64)
    pen.box(GLASS, 83, 34, 87, 64)
    pen.box(GLASS, 91, 33, 98, 51, radius=2)
    pen.disc(CREAM, 96, 60, 2)
    _wheels(pen, 71, 7.5, 17, 68)


def _truck(pen: Pen, colour: str) -> None:
    pen.oval(SHADOW, 0, 72, 100, 83)
    pen.box(INK, 3, 63, 96, 70)
    pen.box(colour, 2, 24, 67, 64, radius=2)
    for x in range(8, 66, 9):
        pen.line(shade(colour, 0.85), 0.7, x, 26, x, 62)
    pen.shape(colour, 70, 36, 87, 36, 97, 52, 98, 68, 70, 68)
    pen.shape(GLASS, 75, 40, 85, 40, 92, 52, 75, 52)
    pen.box(STEEL, 92, 64, 100, 69, radius=1)
    pen.disc(CREAM, 96, 58, 2)
    _wheels(pen, 71, 7.5, 15, 32, 82)


def _car(pen: Pen, colour: str) -> None:
    pen.oval(SHADOW, 2, 68, 98, 78)
    pen.shape(colour, 15, 49, 28, 31, 35, 29, 59, 29, 65, 32, 79, 49)
    pen.box(colour, 3, 46, 97, 68, radius=8)
    pen.shape(GLASS, 23, 46, 32, 33, 45, 33, 45, 46)
    pen.shape(GLASS, 48, 46, 48, 33, 61, 33, 72, 46)
    pen.oval(CREAM, 90, 51, 97, 56)
    pen.box(STEEL, 1, 62, 10, 66, radius=2)
    pen.box(STEEL, 90, 62, 99, 66, radius=2)
    _wheels(pen, 67, 9, 21, 79)


def _boat(pen: Pen, colour: str) -> None:
    pen.oval("#e9dcae", 0, 66, 100, 100)
    pen.oval(WATER, 2, 68, 98, 98)
    pen.line(WOOD, 1.6, 50, 3, 50, 70)
    pen.shape(CREAM, 48, 7, 48, 63, 14, 63)
    pen.shape(colour, 52, 12, 82, 63, 52, 63)
    pen.shape(colour, 8, 67, 94, 67, 78, 87, 20, 87)
    pen.line(shade(colour, 0.7), 2, 8, 67, 94, 67)
    pen.line("white", 1, 18, 89, 30, 87, 42, 90, 54, 87, 66, 90, 80, 87)


def _balloon(pen: Pen, colour: str) -> None:
    for x in (42, 50, 58):
        pen.line(WOOD, 0.7, x, 76, 50 + (x - 50) * 0.7, 88)
    pen.shape(colour, 22, 52, 78, 52, 58, 77, 42, 77)
    for radius, factor in ((34, 1), (26, 0.8), (16, 1), (6, 0.8)):
        pen.oval(shade(colour, factor), 50 - radius, 1, 50 + radius, 68)
    pen.box(shade(colour, 0.6), 41, 74, 59, 78, radius=1)
    pen.box("#b07d45", 42, 87, 58, 99, radius=2)
    pen.box(WOOD, 41, 86, 59, 89, radius=1)


def _airplane(pen: Pen, colour: str) -> None:
    dark = shade(colour, 0.75)
    pen.shape(dark, 44, 44, 62, 44, 40, 18, 32, 18)
    pen.shape(dark, 2, 22, 10, 22, 26, 44, 7, 48)
    pen.shape(colour, 3, 42, 30, 39, 30, 61, 12, 54)
    pen.box(colour, 22, 39, 88, 61, radius=8)
    pen.oval(colour, 64, 39, 99, 61)
    pen.shape(GLASS, 85, 43, 92, 43, 96, 48, 85, 48)
    for x in (64, 69, 74, 79):
        pen.disc(GLASS, x, 46, 1.7)
    pen.shape(dark, 42, 57, 66, 57, 36, 86, 26, 86)
    pen.box(STEEL, 47, 65, 62, 72, radius=3)
    pen.shape(dark, 8, 50, 19, 50, 7, 62, 1, 62)


def _train(pen: Pen, colour: str) -> None:
    for x in range(2, 100, 8):
        pen.box(WOOD, x, 85, x + 4, 89)
    pen.box(STEEL, 0, 83, 100, 86)
    for x, y, radius in ((76, 17, 5), (67, 10, 7), (55, 8, 6)):
        pen.disc("white", x, y, radius)
    pen.shape(INK, 70, 24, 84, 24, 80, 44, 74, 44)
    pen.disc("#d9a93f", 54, 42, 5)
    pen.box(colour, 28, 42, 90, 67, radius=9)
    pen.box(colour, 6, 26, 34, 67)
    pen.box(INK, 2, 22, 38, 27, radius=2)
    pen.box(GLASS, 12, 31, 28, 45, radius=2)
    pen.shape(INK, 4, 65, 90, 65, 99, 81, 86, 81, 84, 71, 4, 71)
    _wheels(pen, 72, 11, 20)
    _wheels(pen, 76, 7, 43, 59, 75)
    pen.line(STEEL, 1.5, 20, 76, 75, 76)


def _helicopter(pen: Pen, colour: str) -> None:
    pen.line(INK, 2, 20, 23, 99, 23)
    pen.box(INK, 58, 21, 63, 35)
    pen.shape(colour, 5, 42, 44, 42, 44, 56, 5, 47)
    pen.shape(shade(colour, 0.75), 2, 30, 7, 30, 14, 46, 5, 47)
    pen.line(INK, 1.3, 1, 46, 13, 34)
    for x in (48, 74):
        pen.line(INK, 1.8, x, 66, x, 78)
    pen.line(INK, 2, 36, 78, 86, 78, 92, 74)
    pen.oval(colour, 31, 32, 94, 71)
    pen.shape(GLASS, 70, 36, 80, 38, 88, 43, 92, 50, 70, 50)
    pen.box(GLASS, 54, 37, 66, 48, radius=2)


def _rocket(pen: Pen, colour: str) -> None:
    pen.shape("#ffb02e", 39, 78, 61, 78, 50, 100)
    pen.shape(CREAM, 45, 78, 55, 78, 50, 91)
    pen.shape(shade(colour, 0.7), 50, 42, 82, 70, 82, 88, 50, 70, 18, 88, 18, 70)
    pen.shape(CREAM, 50, 0, 65, 24, 35, 24)
    pen.shape(colour, 36, 21, 64, 21, 70, 38, 71, 58, 65, 77, 35, 77, 29, 58, 30, 38)
    pen.box(INK, 38, 76, 62, 80)
    pen.disc(STEEL, 50, 35, 9)
    pen.disc(GLASS, 50, 35, 6.5)


# What questions are about, and where on each its label is centred.
SUBJECTS: dict[str, tuple[Drawing, tuple[float, float]]] = {
    "bus": (_bus, (42, 56)),
    "truck": (_truck, (35, 44)),
    "car": (_car, (50, 56)),
    "boat": (_boat, (50, 77)),
    "hot air balloon": (_balloon, (50, 36)),
    "airplane": (_airplane, (42, 49)),
    "train": (_train, (60, 55)),
    "helicopter": (_helicopter, (62, 59)),
    "rocket": (_rocket, (50, 57)),
}


def tree(pen: Pen, colour: str) -> None:
    pen.oval(SHADOW, 26, 86, 88, 99)
    pen.box(WOOD, 46, 60, 55, 94, radius=2)
    for x, y, radius in ((31, 52, 20), (69, 52, 20), (50, 54, 21), (50, 30, 25)):
        pen.disc(shade(colour, 0.84), x, y, radius)
    for x, y, radius in ((30, 48, 16), (46, 27, 19), (55, 45, 15)):
        pen.disc(colour, x, y, radius)


def pine(pen: Pen, colour: str) -> None:
    pen.oval(SHADOW, 28, 88, 84, 99)
    pen.box(WOOD, 46, 76, 54, 95)
    for top, half in ((38, 30), (20, 23), (2, 16)):
        base = top + 20 + half * 0.8
        pen.shape(shade(colour, 0.62), 50, top, 50 + half, base, 50 - half, base)
        pen.shape(shade(colour, 0.78), 50, top, 50, base, 50 - half, base)


def house(pen: Pen, colour: str) -> None:
    pen.oval(SHADOW, 4, 82, 100, 97)
    pen.box(CREAM, 12, 50, 56, 90)
    pen.box(shade(CREAM, 0.88), 56, 50, 90, 90)
    pen.shape(CREAM, 12, 51, 34, 24, 56, 51)
    pen.box("#8d6e63", 64, 13, 71, 26)
    pen.shape(colour, 34, 21, 74, 21, 96, 53, 56, 53)
    pen.line(shade(colour, 0.75), 3.5, 8, 54, 34, 22, 57, 53)
    pen.box(WOOD, 38, 66, 49, 90, radius=1)
    for x, y in ((19, 63), (61, 63), (76, 63), (29, 42)):
        pen.box("#6c9bb8", x, y, x + 10, y + 11, radius=1)


def sheep(pen: Pen, colour: str) -> None:
    for x in (42, 56):
        pen.line(INK, 2, x, 82, x, 92)
    for x, y in ((41, 78), (49, 75), (57, 78), (49, 81)):
        pen.disc(colour, x, y, 7)
    pen.oval(INK, 60, 71, 70, 78)


@lru_cache(maxsize=128)
def sprite(drawing: Drawing, colour: str, side: int) -> Image.Image:
    pen = Pen(Size(side, side))
    drawing(pen, colour)
    return pen.finish()
