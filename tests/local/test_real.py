"""The default model as it is tuned for this CPU."""

import asyncio

import numpy as np
import pytest
from PIL import Image, ImageDraw

from vps.geometry import Box, Size
from vps.images import Region, View, open_picture
from vps.models import Message, Request
from vps.models.local.loading import SMALL

pytestmark = pytest.mark.model


def about(picture, question, **options):
    region = Region(source=picture.source.id, page=1, box=Box(0, 0, *picture.source.pages[1]))
    parts = (View(region=region, size=Size(512, 512)), question)
    return Request([Message(role="user", parts=parts)], {picture.source.id: picture}, **options)


async def test_it_reads_a_sign(local):
    image = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(image).text((120, 190), "4172", "navy", font_size=110)
    with await open_picture(image) as picture:
        reply = await local(SMALL).generate(about(picture, "What number is this?", max_tokens=20))
    assert "4172" in reply.message.text


async def test_log_odds_on_photos_are_those_of_float32(local, shared_data):
    files = sorted((shared_data / "tiny-coco" / "val2017").glob("*.jpg"))[-4:]
    pictures = [await open_picture(file) for file in files]
    things = ("person", "toilet", "car")
    asked = [about(picture, f"Is there a {thing}?") for picture in pictures for thing in things]

    async def log_odds(model):
        replies = await asyncio.gather(*(model.score(request, ["Yes", "No"]) for request in asked))
        return np.array([reply.scores[0] - reply.scores[1] for reply in replies])

    tuned, exact = await log_odds(local(SMALL)), await log_odds(local(SMALL, precision="float32"))
    assert exact.min() < -2 and exact.max() > 2
    assert abs(tuned - exact).mean() < 0.35
