"""A stand-in that finds red marks by looking at the pixels it is sent, and scenes for it.

Orange decoys fool it on a tile, but not on a crop.
"""

import json
import re

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from sight import GROUND

RED, ORANGE = (255, 0, 0), (255, 130, 0)
_ASKS = r'- "(objects|size|match)"'


def paint(path, size, marks=(), decoys=(), **options):
    image = Image.new("RGB", size, tuple(GROUND))
    for boxes, colour in ((marks, RED), (decoys, ORANGE)):
        for x1, y1, x2, y2 in boxes:
            ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), colour)
    image.save(path, **options)
    return path


def blobs(image):
    """The box, from 0 to 1, of each patch of red or orange."""
    red = np.asarray(image.getchannel("R")) > 172
    patches = ndimage.find_objects(ndimage.label(red)[0]) if red.any() else []
    width, height = image.size
    return [
        [x.start / width, y.start / height, x.stop / width, y.stop / height] for y, x in patches
    ]


def kind(seen):
    """Which of finding's three requests this is."""
    return {"objects": "scan", "size": "size", "match": "check"}[re.search(_ASKS, seen.text)[1]]


def finder(size=None, fields=None):
    def handle(seen):
        (image,) = seen.images
        if kind(seen) == "size":
            return json.dumps({"reason": "a guess", "size": size})
        if kind(seen) == "scan":
            boxes, most = blobs(image), int(re.search(r"at most (\d+)", seen.text)[1])
            objects = [{"note": "a patch", "bbox": box, "confidence": 0.6} for box in boxes]
            return json.dumps({"objects": objects[:most], "more": len(objects) > most})
        x1, y1, x2, y2 = json.loads(re.search(r"object at (\[.*?\])", seen.text)[1])
        r, g, _ = image.getpixel(((x1 + x2) / 2 * image.width, (y1 + y2) / 2 * image.height))
        verdict = {"note": "a red mark", "match": r > 170 and g < 70, "confidence": 0.9}
        return json.dumps(verdict | {"fields": fields})

    return handle


def finding_or(handler):
    """Answers finding's requests, and leaves all others to `handler`."""
    return lambda seen: (finder() if re.search(_ASKS, seen.text) else handler)(seen)


def assert_boxes(found, marks, pixels=3):
    """One box for each mark, and no other."""
    assert len(found) == len(marks)
    errors = np.abs(np.array(found)[:, None] - np.array(marks)).max(2)
    assert len(set(errors.argmin(0))) == len(marks) and errors.min(0).max() <= pixels
