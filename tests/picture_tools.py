"""What the tests of pictures share."""

import numpy as np

from vps.geometry import Box, Size
from vps.images import Region, View, open_picture


def view(picture, box=None, size=None, page=1):
    box = Box(*box) if box else picture.source.pages[page].box
    region = Region(source=picture.source.id, page=page, box=box)
    return View(region=region, size=Size(*size) if size else box.size)


async def shown(image, box=None, size=None, page=1, **options):
    with await open_picture(image, **options) as picture:
        return (await picture.pixels(view(picture, box, size, page))).astype(int)


def noise(width, height):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def pdf(*contents, extra=""):
    """Pages of 2 × 1 inches, each drawn by one content stream."""
    kids = " ".join(f"{4 + 2 * i} 0 R" for i in range(len(contents)))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(contents)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for i, content in enumerate(contents):
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 144 72]{extra}/Contents {5 + 2 * i} 0 R"
            "/Resources<</Font<</F 3 0 R>>>>>>",
            f"<</Length {len(content)}>>stream\n{content}\nendstream",
        ]
    text, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    count = len(objects) + 1
    trailer = f"trailer<</Size {count}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF\n"
    return f"{text}xref\n0 {count}\n{table}{trailer}".encode()
