"""Boxes, grids and coordinate frames. Sizes go in, boxes come out, and no pixel is touched."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

# How a model writes a box: x first from 0 to 1, x first or y first from 0 to 1000,
# or x first in the pixels of the image that it was shown.
Frame = Literal["unit", "thousand", "thousand-yx", "pixels"]
SMALLEST_GRID, LARGEST_GRID = 3, 8  # the n that a main model may ask for
LEAST_OVERLAP = 48  # pixels, where tiles must show everything


class Size(NamedTuple):
    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def box(self) -> "Box":
        return Box(0, 0, self.width, self.height)

    def scaled(self, factor: float) -> "Size":
        return Size(*(max(1, math.floor(side * factor + 1e-6)) for side in self))

    def within(self, pixels: int) -> "Size":
        """This size, shrunk if it has more than `pixels`."""
        return self.scaled(min(1, math.sqrt(pixels / self.area)))


class Box(NamedTuple):
    """Pixels of the upright original image; `x2` and `y2` lie just outside."""

    x1: int
    y1: int
    x2: int
    y2: int

    @classmethod
    def around(cls, x1: float, y1: float, x2: float, y2: float) -> "Box":
        """The smallest box that holds these edges, forgiving floating-point dust."""
        left, top = math.floor(x1 + 1e-6), math.floor(y1 + 1e-6)
        right, bottom = math.ceil(x2 - 1e-6), math.ceil(y2 - 1e-6)
        return cls(left, top, max(right, left + 1), max(bottom, top + 1))

    @property
    def width(self) -> int:
        return self.x2 - self.x1

    @property
    def height(self) -> int:
        return self.y2 - self.y1

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def centre(self) -> tuple[float, float]:
        return (self.x1 + self.x2) / 2, (self.y1 + self.y2) / 2

    def intersection(self, other: "Box") -> "Box | None":
        x1, y1 = max(self.x1, other.x1), max(self.y1, other.y1)
        x2, y2 = min(self.x2, other.x2), min(self.y2, other.y2)
        return Box(x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None

    def share_in(self, other: "Box") -> float:
        """How much of this box lies inside `other`, from 0 to 1."""
        common = self.intersection(other)
        return common.area / self.area if common else 0.0

    def iou(self, other: "Box") -> float:
        """Intersection over union."""
        common = self.intersection(other)
        return common.area / (self.area + other.area - common.area) if common else 0.0

    def grown(self, width: float, height: float, bounds: "Box") -> "Box":
        """This box widened about its centre to at least this size, and slid inside `bounds`."""
        x1, x2 = _grow(self.x1, self.x2, width, bounds.x1, bounds.x2)
        y1, y2 = _grow(self.y1, self.y2, height, bounds.y1, bounds.y2)
        return Box(x1, y1, x2, y2)


def _grow(start: int, end: int, length: float, low: int, high: int) -> tuple[int, int]:
    length = min(max(math.ceil(length), end - start), high - low)
    first = min(max((start + end - length) // 2, low), high - length)
    return first, first + length


def enclosing(boxes: Iterable[Box]) -> Box:
    x1, y1, x2, y2 = zip(*boxes, strict=True)
    return Box(min(x1), min(y1), max(x2), max(y2))


def grid_shape(size: Size, n: int, strip: float = 2.5) -> tuple[int, int]:
    """Rows and columns: n by n, or past the aspect `strip` about as many near-square tiles."""
    aspect = max(size) / min(size)
    if aspect <= strip:
        return n, n
    across = max(1, round(n / math.sqrt(aspect)))
    along = round(n * n / across)
    return (across, along) if size.width > size.height else (along, across)


def covering(size: Size, side: float, overlap: float) -> tuple[int, int, float]:
    """Rows, columns and overlap for the fewest tiles no longer than `side` that hide no seam."""
    overlap = min(0.5, max(overlap, LEAST_OVERLAP / side))
    columns, rows = (max(1, math.ceil((n / side - overlap) / (1 - overlap))) for n in size)
    return rows, columns, overlap


def grid(box: Box, rows: int, columns: int, overlap: float = 0) -> list[list[Box]]:
    """Tiles that cover `box`, row by row. Neighbours share `overlap` of a tile's side."""
    xs, ys = _spans(box.x1, box.x2, columns, overlap), _spans(box.y1, box.y2, rows, overlap)
    return [[Box(x1, y1, x2, y2) for x1, x2 in xs] for y1, y2 in ys]


def _spans(start: int, end: int, count: int, overlap: float) -> list[tuple[int, int]]:
    count = min(count, end - start)
    length = (end - start) / (count - (count - 1) * overlap)
    stride = length * (1 - overlap)
    return [
        (start + math.floor(i * stride + 1e-6), start + math.floor(i * stride + length + 1e-6))
        for i in range(count)
    ]


class Coordinates(NamedTuple):
    """Converts between boxes and the numbers of a model that was shown `region` at `shown`."""

    frame: Frame
    region: Box
    shown: Size

    @property
    def extent(self) -> Size:
        """The numbers that stand for the right and the bottom edge."""
        if self.frame == "pixels":
            return self.shown
        return Size(1, 1) if self.frame == "unit" else Size(1000, 1000)

    def read(self, numbers: Sequence[float]) -> Box:
        """The box that a model means. Raises ValueError with advice on how to mend it."""
        if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
            raise ValueError(f"a box is four numbers, {self.describe()}")
        x1, y1, x2, y2 = self._swap(numbers)
        if x1 >= x2 or y1 >= y2:
            raise ValueError(f"{list(numbers)} is reversed or empty; write {self.describe()}")
        width, height = self.extent
        shares = x1 / width, y1 / height, x2 / width, y2 / height
        # A little past the edge is a rounding slip; far past it is another frame.
        if min(shares) < -0.1 or max(shares) > 1.1 or max(shares[:2]) >= 1 or min(shares[2:]) <= 0:
            raise ValueError(f"{list(numbers)} lies outside the image; write {self.describe()}")
        left, top, right, bottom = (min(max(share, 0), 1) for share in shares)
        x, y, (across, down) = self.region.x1, self.region.y1, self.region.size
        box = Box.around(x + left * across, y + top * down, x + right * across, y + bottom * down)
        return box.grown(1, 1, self.region)

    def write(self, box: Box) -> list[float]:
        """`box` for a model: rounded outward, by four original pixels at most."""
        region, (width, height) = self.region, self.extent
        digits = max(0, math.ceil(math.log10(max(region.size) / 4 / max(width, height))))
        per_x, per_y = width * 10**digits / region.width, height * 10**digits / region.height
        steps = Box.around(
            (box.x1 - region.x1) * per_x,
            (box.y1 - region.y1) * per_y,
            (box.x2 - region.x1) * per_x,
            (box.y2 - region.y1) * per_y,
        )
        return self._swap([step / 10**digits if digits else step for step in steps])

    def describe(self) -> str:
        order = "[y1, x1, y2, x2]" if self.frame == "thousand-yx" else "[x1, y1, x2, y2]"
        width, height = self.extent
        span = f"from 0 to {width}"
        if self.frame == "pixels":
            span = f"in pixels, x from 0 to {width} and y from 0 to {height}"
        return f"{order} {span}, top-left corner first"

    def _swap(self, numbers: Sequence[float]) -> list[float]:
        a, b, c, d = numbers
        return [b, a, d, c] if self.frame == "thousand-yx" else [a, b, c, d]
