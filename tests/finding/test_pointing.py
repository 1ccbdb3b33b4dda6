"""Finding with a model that writes no JSON."""

import json

import numpy as np
import pytest
from marks import paint
from PIL import Image

import vps
from vps.evaluation.detection import centred, matches
from vps.geometry import Box
from vps.models import Model, Reply, family_of
from vps.settings import ModelSettings


class Pointer(Model):
    """Attends to red and orange alike, but says yes only where there is red."""

    name, settings, family = "pointer", ModelSettings(), family_of("smolvlm")
    in_process = can_score = True

    async def generate(self, request):
        raise AssertionError("it should only be asked to score")

    async def score(self, request, continuations):
        (view,) = request.messages[0].views
        assert request.messages[0].text.startswith("Is there a mark in")
        pixels = await request.pictures[view.region.source].pixels(view)
        warm = pixels[..., 0] > 200
        cells = warm.reshape(8, 64, 8, 64).mean((1, 3)) * 0.03
        yes = np.any(warm & (pixels[..., 1] < 50))
        return Reply(scores=[0, -6] if yes else [-6, 0], attention=cells.tolist())


def test_attention_places_each_object_and_the_check_drops_a_decoy(tmp_path, caplog):
    marks = [Box(x, y, x + 120, y + 120) for x, y in [(60, 60), (420, 400), (1100, 700)]]
    photo = paint(tmp_path / "a.png", (1300, 900), marks, [(900, 100, 1020, 220)])
    boxes = [thing.box for thing in vps.find(photo, "a mark", model=Pointer()).objects]
    assert len(boxes) == matches(boxes, marks, centred) == 3
    assert len(vps.find(photo, "mark", model=Pointer(), check=False).objects) == 4
    assert "judged by the built-in default, pointer" in caplog.text
    assert "about 146 pixels long; for others, give --size" in caplog.text


def test_a_plural_is_asked_about_in_the_singular(tmp_path):
    photo = paint(tmp_path / "-a.png", (500, 500), [Box(60, 60, 180, 180)], [])
    (thing,) = vps.find(photo, "all the marks", model=Pointer(), out=tmp_path / "out").objects
    assert thing.crop.startswith("crops/a-")  # a leading dash would read as a flag in a shell


@pytest.mark.model
def test_the_default_model_finds_two_cats_and_no_bus(shared_data, tmp_path):
    coco = shared_data / "tiny-coco"
    labels = json.loads((coco / "annotations" / "instances_val2017.json").read_bytes())
    (cat,) = (kind["id"] for kind in labels["categories"] if kind["name"] == "cat")
    cats = [label for label in labels["annotations"] if label["category_id"] == cat]
    scene, places = Image.new("RGB", (1300, 500), "grey"), [(400, 60), (1000, 280)]
    for label, place in zip(sorted(cats, key=lambda c: -c["area"]), places, strict=False):
        x, y, width, height = label["bbox"]
        photo = Image.open(coco / "val2017" / f"{label['image_id']:012}.jpg")
        scene.paste(photo.resize((150, 150), box=(x, y, x + width, y + height)), place)
    scene.save(tmp_path / "cats.png")
    boxes = [thing.box for thing in vps.find(tmp_path / "cats.png", "cat").objects]
    gold = [Box(x, y, x + 150, y + 150) for x, y in places]
    assert len(boxes) == matches(boxes, gold, centred) == 2
    assert not vps.find(tmp_path / "cats.png", "bus").objects
