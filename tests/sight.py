"""A stand-in model that really looks at the pixels it is sent, and pictures for it to look at.

It seeks a red mark. A yellow patch is a larger clue that the mark is near.
"""

import json
import re

import numpy as np
import pyvips
from standin import call

GROUND, RED, YELLOW = [90, 120, 100], [255, 0, 0], [250, 230, 0]
SMALLEST = 6  # pixels: anything smaller in what it is sent, it does not see


def draw(path, size, marks=(), clues=()):
    image = (pyvips.Image.black(*size) + GROUND).cast("uchar")
    for boxes, colour in ((clues, YELLOW), (marks, RED)):
        for x1, y1, x2, y2 in boxes:
            patch = (pyvips.Image.black(x2 - x1, y2 - y1) + colour).cast("uchar")
            image = image.insert(patch, x1, y1)
    options = {"tile": True, "compression": "deflate"} if path.suffix == ".tif" else {}
    image.copy(interpretation="srgb").write_to_file(path, **options)
    return path


def spot(image, colour):
    """The box, from 0 to 1, around everything of this colour."""
    r, g, b = np.moveaxis(np.asarray(image.convert("RGB")), 2, 0)
    mask = (r > 170) & (b < 90) & ((g < 80) if colour is RED else (g > 180))
    xs, ys = np.flatnonzero(mask.any(0)), np.flatnonzero(mask.any(1))
    if min(len(xs), len(ys)) < SMALLEST:
        return None
    width, height = image.size
    return [xs[0] / width, ys[0] / height, (xs[-1] + 1) / width, (ys[-1] + 1) / height]


def record(priority=0, bbox=None, evidence="nothing", **fields):
    useful = {"useful": priority > 0, "priority": priority, "confidence": priority / 3}
    return json.dumps(useful | {"evidence": evidence, "bbox": bbox} | fields)


def read(seen):
    (tile,) = seen.images
    if mark := spot(tile, RED):
        whole = min(mark) > 0 and max(mark) < 1
        return record(3 if whole else 2, mark, "a red mark")
    if clue := spot(tile, YELLOW):
        return record(1, clue, "a yellow patch")
    return record()


def findings(text):
    """A report's useful tiles as (priority, page, box), best first."""
    lines = re.findall(r"USEFUL, priority (\d).*? at (?:page (\d+) )?(\[.*?\])", text)
    found = [(int(priority), page, json.loads(box)) for priority, page, box in lines]
    return sorted(found, key=lambda finding: -finding[0])


def searcher(n=4):
    """Grids, goes deeper where there is only a clue, zooms on the mark, and answers."""

    def handle(seen):
        if not seen.tools:
            return read(seen)
        reports = re.split(r"(?=\b\d+ tiles of)", seen.text)[1:]
        found = findings(reports[-1]) if reports else []
        if not found and (not reports or "Not searched yet" in reports[-1]):
            return call("grid_search", n=n)
        if not found:
            return "Evidence: none\nAnswer: There is no mark."
        priority, page, box = found[0]
        on_page = {"page": int(page)} if page else {}
        if priority == 1:
            corners = np.array([box for _, _, box in found])
            box = [*corners[:, :2].min(0), *corners[:, 2:].max(0)]
            return call("grid_search", n=n, box=box, **on_page)
        if not seen.results or not seen.results[-1].startswith("Crop"):
            return call("zoom_in", boxes=box, **on_page)
        colour = "red" if spot(seen.images[-1], RED) else "unclear"
        return f"Evidence: {f'page {page} ' if page else ''}{box} the mark\nAnswer: {colour}"

    return handle


def script(*turns, reader=read):
    """The main model says these things in turn, and then the last one for ever."""
    remaining = list(turns)

    def handle(seen):
        if "response_format" in seen.body:
            return reader(seen)
        return remaining.pop(0) if remaining[1:] else remaining[0]

    return handle


def near(box, truth, pixels=4):
    return max(abs(edge - true) for edge, true in zip(box, truth, strict=True)) <= pixels
