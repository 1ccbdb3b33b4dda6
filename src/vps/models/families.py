"""What differs between model families: how they write boxes and what sizes they read."""

import math
import re
from dataclasses import dataclass, replace

from vps.geometry import Frame, Size

MEGAPIXEL = 1024 * 1024


@dataclass(frozen=True)
class Family:
    frame: Frame = "unit"
    calls_tools: bool = True  # whether it was trained to
    writes_json: bool = True
    largest_pixels: int = 16 * MEGAPIXEL  # the most that it takes: what `direct` sends
    overview_pixels: int = 4 * MEGAPIXEL
    tile_pixels: int = MEGAPIXEL  # for tiles and crops
    longest_side: int = 8000
    step: int = 1  # sides are multiples of this, so that the model resizes nothing again
    square: int | None = None  # it stretches every small image to a square of this side
    pixels_per_token: int = 32 * 32
    keeps_thinking_in_tool_response: bool = False  # else crops in a user message erase it

    def fit(self, size: Size, pixels: int, enlarge_to: int = 0) -> Size:
        """The size at which to show `size`: at most `pixels`, and enlarged up to `enlarge_to`."""
        if self.square and pixels <= self.square**2:
            side = math.isqrt(pixels) // self.step * self.step
            return Size(side, side)
        area = min(max(size.area, enlarge_to), pixels, self.largest_pixels)
        fitted = size.scaled(min(math.sqrt(area / size.area), self.longest_side / max(size)))
        # Processors refuse slivers, so the short side is stretched if it must be.
        least = math.ceil(max(fitted) / 100 / self.step) * self.step
        nearest = Size(*(max(least, round(side / self.step) * self.step) for side in fitted))
        if nearest.area <= pixels:
            return nearest
        return Size(*(max(least, side // self.step * self.step) for side in fitted))


_QWEN2 = Family(
    frame="thousand",
    calls_tools=False,
    largest_pixels=16384 * 28 * 28,  # its processor shrinks anything larger, and boxes with it
    step=28,
    pixels_per_token=28 * 28,
)

# Matched in order against a served model's name, or an in-process model's type.
_FAMILIES = {
    r"smolvlm|idefics3": Family(
        calls_tools=False,
        writes_json=False,
        largest_pixels=4 * MEGAPIXEL,
        tile_pixels=512 * 512,
        longest_side=2048,
        step=64,
        square=512,
        pixels_per_token=64 * 64,
    ),
    r"qwen-?2[._]5": replace(_QWEN2, frame="pixels"),
    r"qwen-?2(?!\d)": _QWEN2,
    r"qwen-?3[._]\d": Family(
        frame="thousand",
        overview_pixels=8 * MEGAPIXEL,
        step=32,
        keeps_thinking_in_tool_response=True,
    ),
    r"qwen": Family(frame="thousand", overview_pixels=8 * MEGAPIXEL, step=32),
    r"gemini": Family(frame="thousand-yx"),
    r"claude": Family(largest_pixels=1_150_000, longest_side=1568, pixels_per_token=750),
}


def family_of(name: str) -> Family:
    matches = (family for pattern, family in _FAMILIES.items() if re.search(pattern, name, re.I))
    return next(matches, Family())
