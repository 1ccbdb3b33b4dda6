"""The default model on a part of the demo's scene."""

import io

import pytest
from PIL import Image

import vps
from vps.geometry import Box
from vps.tasks.scenes import demo_scene

pytestmark = pytest.mark.model

PART = Box(3000, 2820, 5250, 4320)


def tiles(result):
    return {tile.view for step in result.episode.steps for tile in step.tiles}


async def test_it_reads_a_small_label_and_admits_an_absence():
    scene, agent = demo_scene(), vps.Agent("HuggingFaceTB/SmolVLM-500M-Instruct")
    image = Image.open(io.BytesIO(scene.image)).crop(PART)
    x1, y1, x2, y2 = scene.boxes[0]
    label = Box(x1 - PART.x1, y1 - PART.y1, x2 - PART.x1, y2 - PART.y1)

    read = await agent.ask(image, scene.question)
    assert scene.answer in read.answer
    assert label.share_in(read.evidence[0].box) > 0.5

    giraffe = await agent.ask(image, "What colour is the giraffe?")
    zebra = await agent.ask(image, "Is there a zebra?")
    assert (giraffe.found, zebra.found, zebra.answer) == (False, False, "no")
    assert tiles(giraffe) == tiles(zebra) != set()
