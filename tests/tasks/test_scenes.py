"""Generated scenes: their answers and boxes are checked against their pixels."""

import io
import json
from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest
from PIL import Image, ImageColor

from vps.errors import InputError
from vps.geometry import Box, Size, grid
from vps.tasks import load_tasks
from vps.tasks.scenes import demo_scene, synthesize
from vps.tasks.scenes.pen import COLOURS, INK, SYMBOLS, Label, draw_label

SMALL = Size(2400, 1600)


def pixels(task, box):
    with Image.open(io.BytesIO(task.image) if isinstance(task.image, bytes) else task.image) as im:
        return np.asarray(im.crop(box), float)


def best_match(task, box, labels):
    """Which of these labels, drawn afresh, the pixels in `box` are most like."""
    seen = pixels(task, box)[2:-2, 2:-2]
    drawn = {
        key: np.asarray(draw_label(label, round(box.width / 6.4)), float)[2:-2, 2:-2, :3]
        for key, label in labels.items()
    }
    return min(drawn, key=lambda key: np.abs(drawn[key] - seen).mean())


def symbol_at(task, box):
    return best_match(task, box, {s: Label(symbols=((s, INK),)) for s in SYMBOLS})


def right_text(task):
    return task.options[ord(task.answer) - ord("A")]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    return list(load_tasks(synthesize(tmp_path_factory.mktemp("scenes"), 66, size=SMALL)))


def of_kind(tasks, *kinds):
    chosen = [task for task in tasks if task.category in kinds]
    assert {task.category for task in chosen} == set(kinds)
    return chosen


def test_the_box_shows_the_right_word_or_number(tasks):
    for task in of_kind(tasks, "text", "number", "seam", "easy"):
        labels = {option: Label(option) for option in task.options}
        assert best_match(task, task.boxes[0], labels) == right_text(task)


def test_the_named_symbol_has_the_right_colour(tasks):
    for task in of_kind(tasks, "colour"):
        rows = {
            (symbols, colours): Label(
                symbols=tuple(zip(symbols, map(COLOURS.get, colours), strict=True))
            )
            for symbols, colours in product(permutations(SYMBOLS), permutations(task.options))
        }
        symbols, colours = best_match(task, task.boxes[0], rows)
        assert f" {symbols[colours.index(right_text(task))]} " in task.question


def test_counts_and_relations_agree_with_their_boxes(tasks):
    for task in of_kind(tasks, "count"):
        assert len(task.boxes) == int(right_text(task))
        assert all(task.question.endswith(f" {symbol_at(task, box)}?") for box in task.boxes)
    for task in of_kind(tasks, "relation"):
        this, other = sorted(task.boxes, key=lambda b: task.question.index(symbol_at(task, b)))
        axis = "above" in task.options
        apart = (other[axis] - this[axis]) / SMALL[axis]
        assert (apart if right_text(task) in ("above", "to the left") else -apart) > 1 / 3


def test_lookalikes_and_absent_targets(tasks):
    for task in of_kind(tasks, "lookalike"):
        seen = pixels(task, task.boxes[0])
        shares = {
            colour: (np.abs(seen - ImageColor.getrgb(paint)).max(axis=2) < 12).mean()
            for colour, paint in COLOURS.items()
        }
        assert max(shares, key=shares.get) == right_text(task)
    for task in of_kind(tasks, "absent"):
        assert right_text(task).startswith("there is no")
        assert not task.boxes
    assert len(of_kind(tasks, "lookalike")) == 3 * len(of_kind(tasks, "absent"))


def test_a_seam_target_is_cut_by_some_grid(tasks):
    for task in of_kind(tasks, "seam"):
        tiles = [[tile for row in grid(SMALL.box, n, n) for tile in row] for n in range(3, 9)]
        assert any(max(map(task.boxes[0].share_in, each)) < 0.35 for each in tiles)


def test_the_right_letter_is_spread_evenly(tasks):
    counts = Counter(task.answer for task in tasks if len(task.options) == 4)
    assert len(counts) == 4
    assert max(counts.values()) < 0.4 * counts.total()


def test_the_command_is_seeded_and_overwrites_nothing(cli, tmp_path):
    def synth(out, seed):
        return cli("data", "synth", "--count", 5, "--seed", seed, "--out", out, "--size=1600x1400")

    def files(out):
        return [path.read_bytes() for path in sorted((tmp_path / out).rglob("*.j*"))]

    assert [synth(*run).returncode for run in (("a", 1), ("b", 1), ("c", 2))] == [0, 0, 0]
    again = synth("a", 2)
    assert (again.returncode, "exists already" in again.stderr) == (2, True)
    assert files("a") == files("b") != files("c")
    assert len(load_tasks(tmp_path / "a")) == 5


def test_by_default_only_easy_labels_survive_an_overview(tmp_path):
    for task in load_tasks(synthesize(tmp_path, 4)):
        with Image.open(task.image) as image:
            size = Size(*image.size)
        height = task.boxes[0].height * size.within(8 * 2**20).width / size.width
        if task.category != "lookalike":  # whose box is the whole subject
            assert height > 40 if task.category == "easy" else height < 5


@pytest.mark.parametrize("size", [Size(800, 600), Size(100_000, 100_000)])
def test_an_impossible_size_is_refused(tmp_path, size):
    with pytest.raises(InputError, match="--size"):
        synthesize(tmp_path, 1, size=size)


def test_the_demo_shows_its_answer():
    task = demo_scene()
    labels = {text: Label(text) for text in (task.answer, "421", "727", "437")}
    assert best_match(task, task.boxes[0], labels) == task.answer


def test_labelled_objects_become_the_subjects(write, tmp_path):
    photo = Image.new("RGB", (400, 300), "white")
    photo.paste("teal", (100, 100, 200, 180))
    photo.save(write("photos/one.png", b""))
    boxes = {"mat": [100, 100, 100, 80], "floor": [50, 50, 300, 200], "wall": [0, 0, 90, 90]}
    coco = {
        "images": [{"id": 1, "file_name": "one.png", "width": 400, "height": 300}],
        "categories": [{"id": name, "name": name} for name in boxes],
        "annotations": [{"image_id": 1, "category_id": n, "bbox": b} for n, b in boxes.items()],
    }
    labels = [write("labels.json", json.dumps(coco))]
    table = synthesize(tmp_path / "out", 2, size=SMALL, photos=tmp_path / "photos", labels=labels)
    for task in load_tasks(table):  # the floor holds the mat, and the wall is cut off
        assert "framed mat" in task.question
        middle = pixels(task, Box(*task.extra["subject_boxes"][0]))[70, 84]
        assert np.abs(middle - ImageColor.getrgb("teal")).max() < 8


@pytest.mark.parametrize("name", ["tiny-coco", "scene-text"])
def test_the_sample_photos(shared_data, tmp_path, name):
    tasks = load_tasks(synthesize(tmp_path, 5, size=SMALL, photos=shared_data / name))
    for task in of_kind(tasks, "text", "number"):
        assert f"framed {task.extra['subject']}" in task.question
        labels = {option: Label(option) for option in task.options}
        assert best_match(task, task.boxes[0], labels) == right_text(task)
