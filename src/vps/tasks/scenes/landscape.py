"""The drawn backdrop: fields, a river, roads, woods and villages."""

import math
from itertools import pairwise, product
from random import Random

from PIL import Image, ImageDraw

from vps.geometry import Box, Size
from vps.tasks.scenes import drawings
from vps.tasks.scenes.drawings import Drawing
from vps.tasks.scenes.pen import shade

Point = tuple[float, float]
# The ground, and the scenery that will stand on it wherever no subject does.
Backdrop = tuple[Image.Image, list[tuple[Image.Image, Box]]]

_CROPS = ("#e6cf7e", "#d9bd6a", "#b9d383", "#9cc272", "#c9a877", "#cdd98e", "#bba9d3")
_LEAVES = ("#5fa052", "#74b05a", "#4f9558", "#8bb554")
_ROOFS = ("#c4573f", "#d47a4d", "#a84a3c", "#66768a")
# What a field may be used for: its ground, what stands on it, and how thickly.
_USES: list[tuple[str, tuple[Drawing, ...], tuple[str, ...], float]] = [
    ("#86b46b", (drawings.pine, drawings.pine, drawings.tree), _LEAVES, 0.85),
    ("#9fc87c", (drawings.tree,), _LEAVES, 0.5),
    ("#c8dba0", (drawings.house,), _ROOFS, 0.4),
    ("#aed486", (drawings.sheep,), ("#ffffff",), 0.3),
]


def draw_landscape(size: Size, unit: int, rng: Random) -> Backdrop:
    """`unit` is the side of a house or a tree, in pixels."""
    image = Image.new("RGB", size, "#a9cf82")
    draw = ImageDraw.Draw(image)
    standing: list[tuple[Point, Drawing, str]] = []
    for corners in _fields(size, 4.5 * unit, rng):
        if rng.random() < 0.5:
            _draw_crop(draw, corners, unit, rng)
        else:
            ground, kinds, colours, density = rng.choices(_USES, (3, 2, 3, 2))[0]
            draw.polygon(corners, ground)
            for across, down in product(range(6), repeat=2):
                if rng.random() < density:
                    at = _inside(corners, (across + rng.uniform(0.3, 0.7)) / 6, (down + 0.6) / 6)
                    standing.append((at, rng.choice(kinds), rng.choice(colours)))
        draw.line([*corners, corners[0]], "#7aa85e", max(1, unit // 14))

    river = _winding(size, unit, rng.uniform(0.3, 0.7), 0.16, rng, upright=False)
    roads = [
        _winding(size, unit, place + rng.uniform(-0.05, 0.05), 0.04, rng, upright=upright)
        for place, upright in ((0.14, False), (0.86, False), (0.25, True), (0.72, True))
    ]
    _draw_band(draw, river, "#e9dcae", 1.7 * unit)
    _draw_band(draw, river, drawings.WATER, 1.4 * unit)
    _draw_band(draw, river, shade(drawings.WATER, 0.95), 0.7 * unit)
    for (colour, width), road in product((("#ece6d6", 0.52), ("#8b9099", 0.42)), roads):
        _draw_band(draw, road, colour, width * unit)
    for road in roads:
        for dash in list(pairwise(road))[::2]:
            draw.line(dash, "white", max(1, unit // 50))

    step = unit / 3
    taken = {
        (x // step + across, y // step + down)
        for path, reach in [(river, 3), *((road, 1) for road in roads)]
        for x, y in path
        for across, down in product(range(-reach, reach + 1), repeat=2)
    }
    scenery = []
    for (x, y), kind, colour in sorted(standing, key=lambda thing: thing[0][1]):
        if (x // step, y // step) not in taken:
            sprite = drawings.sprite(kind, colour, round(unit * rng.choice((0.75, 0.85, 1))))
            left, top = round(x - sprite.width / 2), round(y - sprite.height * 0.8)
            scenery.append((sprite, Box(left, top, left + sprite.width, top + sprite.height)))
    return image, scenery


def _fields(size: Size, side: float, rng: Random) -> list[list[Point]]:
    """The four corners of each cell of a bent lattice that covers the scene."""
    columns, rows = (range(-1, math.ceil(length / side) + 2) for length in size)
    posts = {
        (i, j): (
            (i + 0.3 * math.sin(j * 0.7) + rng.uniform(-0.22, 0.22)) * side,
            (j + 0.3 * math.sin(i * 0.5) + rng.uniform(-0.22, 0.22)) * side,
        )
        for i, j in product(columns, rows)
    }
    return [
        [posts[i, j], posts[i + 1, j], posts[i + 1, j + 1], posts[i, j + 1]]
        for i, j in product(columns[:-1], rows[:-1])
    ]


def _inside(corners: list[Point], across: float, down: float) -> Point:
    weights = (1 - across) * (1 - down), across * (1 - down), across * down, (1 - across) * down
    x, y = (sum(w * c[axis] for w, c in zip(weights, corners, strict=True)) for axis in (0, 1))
    return x, y


def _draw_crop(draw: ImageDraw.ImageDraw, corners: list[Point], unit: int, rng: Random) -> None:
    colour = rng.choices(_CROPS, (4, 3, 4, 4, 2, 3, 1))[0]
    draw.polygon(corners, colour)
    corners = corners[1:] + corners[:1] if rng.random() < 0.5 else corners
    for row in range(1, 14):
        furrow = _inside(corners, 0.04, row / 14), _inside(corners, 0.96, row / 14)
        draw.line(furrow, shade(colour, 0.93), max(1, unit // 9))


def _winding(
    size: Size, unit: int, place: float, sway: float, rng: Random, *, upright: bool
) -> list[Point]:
    length, breadth = size[::-1] if upright else size
    slow, fast = rng.uniform(0, math.tau), rng.uniform(0, math.tau)
    points = []
    for along in range(-unit, length + unit, max(1, unit // 5)):
        turn = math.tau * along / size.width
        offset = math.sin(1.2 * turn + slow) + 0.3 * math.sin(3.4 * turn + fast)
        across = breadth * place + size.height * sway * offset
        points.append((across, float(along)) if upright else (float(along), across))
    return points


def _draw_band(draw: ImageDraw.ImageDraw, path: list[Point], colour: str, width: float) -> None:
    """One polygon, since a wide line shows cracks at its joints."""
    left, right = [], []
    for (x, y), (next_x, next_y) in pairwise(path):
        scale = width / 2 / math.hypot(next_x - x, next_y - y)
        out_x, out_y = (y - next_y) * scale, (next_x - x) * scale
        left.append((x + out_x, y + out_y))
        right.append((x - out_x, y - out_y))
    draw.polygon(left + right[::-1], colour)
