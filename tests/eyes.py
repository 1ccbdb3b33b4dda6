"""A stand-in for the default model that sees coloured squares, and pictures of them."""

import re

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from vps.errors import ModelFailure
from vps.models import FunctionModel, Reply
from vps.models.families import family_of

# A thing is told by its colour, and takes this many of the pixels shown to be seen.
PAINT = {"kite": (255, 0, 0), "boat": (0, 0, 255), "cone": (255, 255, 0)}
NAMES = {"kite": "red", "boat": "blue", "cone": "yellow"}
SEEN, LEGIBLE = 100, 1500


class Eyes(FunctionModel):
    """Like the default model: it scores and attends, and writes no JSON. It favours green."""

    in_process = True

    def __init__(self, attends=True, fails=lambda view: False):
        super().__init__(self._write, family=family_of("smolvlm"))
        self.can_score, self._attends, self._fails = True, attends, fails

    async def _mask(self, request):
        (thing, *_) = re.findall("|".join(PAINT), " ".join(m.text for m in request.messages[::-1]))
        if not (views := request.messages[-1].views):
            return thing, np.zeros((8, 8), bool)
        if self._fails(views[0]):
            raise ModelFailure("It failed.")
        pixels = await request.pictures[views[0].region.source].pixels(views[0])
        return thing, np.abs(pixels.astype(int) - PAINT[thing]).max(2) < 40

    async def _write(self, request):
        if not re.search("|".join(PAINT), " ".join(m.text for m in request.messages)):
            return "Outdoors."
        thing, mask = await self._mask(request)
        if "many" in request.messages[-1].text:
            return f"{ndimage.label(mask)[1]}."
        return f"{NAMES[thing]}." if mask.sum() > LEGIBLE else "green."

    async def score(self, request, continuations):
        thing, mask = await self._mask(request)
        if continuations[0] != "Yes":
            right = NAMES[thing] if mask.sum() > LEGIBLE else None
            said = [text.lower().strip(".") for text in continuations]
            return Reply(scores=[-9 + 3 * (s == "green") + 5 * (s == right) for s in said])
        cells = mask.reshape(8, len(mask) // 8, 8, -1).mean((1, 3)) + 1e-4
        attention = cells.tolist() if self._attends and request.about else []
        return Reply(scores=[0, -5] if mask.sum() > SEEN else [-5, 0], attention=attention)


def picture(size=(2250, 1500), **things):
    image = Image.new("RGB", size, (90, 120, 100))
    for thing, boxes in things.items():
        for x1, y1, x2, y2 in boxes:
            ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), PAINT[thing])
    return image
