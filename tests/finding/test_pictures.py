"""One picture at a time, through a real server whose model looks at the pixels."""

import json
import random

import pytest
from marks import assert_boxes, blobs, finder, kind, paint
from PIL import Image
from sight import draw, script
from standin import call, completion, error, standin

import vps
from vps.geometry import Box, Size, covering, grid

MARK = (100, 100, 140, 140)


def find(path, handler, **settings):
    with standin(handler) as server:
        found = vps.find(path, "red mark", model={"name": server.model, "retries": 0}, **settings)
    return found, [kind(seen) for seen in server.seen]


def boxes(found):
    return [thing.box for thing in found.objects]


def test_200_marks_in_100_megapixels(tmp_path):
    size, rng, marks = Size(12500, 8000), random.Random(1), []
    tiles = [tile for row in grid(size.box, *covering(size, 1024, 0.1)) for tile in row]

    def add(x, y, width, height):
        mark = Box(x, y, x + width, y + height)
        room = Box(x - 4, y - 4, mark.x2 + 4, mark.y2 + 4)
        if room.share_in(size.box) == 1 and not any(map(room.intersection, marks)):
            marks.append(mark)

    while len(marks) < 50:  # on seams and corners; some are wider than the overlap
        tile, side = rng.choice(tiles), rng.choice([30, 60, 260])
        x, y = rng.choice([(tile.x2, tile.y2), (tile.x1, tile.y1 + 400), (tile.x1 + 400, tile.y2)])
        add(x - rng.randrange(2, side), y - rng.randrange(2, side), side, side)
    while len(marks) < 90:  # almost touching those
        other = rng.choice(marks[:50])
        add(other.x2 + 4, other.y1, 30, 30)
    while len(marks) < 200:
        add(rng.randrange(size.width), rng.randrange(size.height), *rng.choices(range(20, 70), k=2))
    found, kinds = find(paint(tmp_path / "field.tif", size, marks), finder())
    assert_boxes(boxes(found), marks)
    assert found.complete and (kinds.count("scan"), kinds.count("check")) == (len(tiles), 200)


def test_the_check_drops_what_only_looked_right(tmp_path):
    decoy = (500, 300, 540, 340)
    photo = paint(tmp_path / "a.png", (800, 600), [MARK], [decoy])
    found, _ = find(photo, finder())
    assert_boxes(boxes(found), [MARK])
    assert (found.objects[0].note, found.objects[0].confidence) == ("a red mark", 0.9)
    assert_boxes(boxes(find(photo, finder(), check=False)[0]), [MARK, decoy])


def test_the_reader_scans_and_the_main_model_checks(tmp_path):
    photo = paint(tmp_path / "a.png", (1500, 600), [MARK])
    with standin(finder()) as main, standin(finder()) as reader:
        vps.find(photo, "red mark", model=main.model, reader=reader.model)
    assert [list(map(kind, server.seen)) for server in (main, reader)] == [["check"], ["scan"] * 2]


@pytest.mark.parametrize("how", ["says so", "keeps quiet", "is cut off"])
def test_a_crowded_tile_loses_nothing(tmp_path, how):
    marks = [(x, y, x + 30, y + 30) for x in range(20, 560, 70) for y in range(20, 560, 110)]

    def handle(seen):
        said = finder()(seen)
        if how == "is cut off" and '"more": true' in said:
            return completion(said[:-90], finish="length")
        return said.replace('"more": true', '"more": false') if how == "keeps quiet" else said

    found, _ = find(paint(tmp_path / "a.png", (600, 600), marks), handle, check=False)
    assert_boxes(boxes(found), marks)
    assert found.complete


def test_a_tile_that_stays_crowded_is_listed_as_unread(tmp_path):
    def handle(seen):
        return json.dumps({"objects": [], "more": bool(blobs(seen.images[0]))})

    found, _ = find(paint(tmp_path / "a.png", (600, 600), [(0, 0, 20, 20)]), handle)
    (gap,) = found.unread
    assert gap.box[:2] == (0, 0) and "more objects" in gap.reason


@pytest.mark.parametrize(
    "failure",
    [error(500, "broken"), "I see a mark.", '{"objects": [{"bbox": [90, 90, 140, 140]}]}'],
)
@pytest.mark.parametrize("stage", ["scan", "check"])
def test_what_could_not_be_judged_is_listed(tmp_path, stage, failure):
    def handle(seen):
        return failure if kind(seen) == stage and blobs(seen.images[0]) else finder()(seen)

    found, _ = find(paint(tmp_path / "a.png", (1500, 600), [MARK]), handle)
    (gap,) = found.unread
    assert not found.objects and not found.complete and Box(*MARK).share_in(gap.box) > 0.9
    assert "None found" not in str(found)


def test_the_scale_suits_the_size(tmp_path):
    large = (1000, 700, 1300, 1000)
    photo = paint(tmp_path / "a.tif", (3000, 2000), [large])
    scans = {}
    for name, size, guess in [("none", None, None), ("stated", 300, None), ("guess", None, 300)]:
        found, kinds = find(photo, finder(guess), size=size)
        assert_boxes(boxes(found), [large], pixels=5)
        scans[name] = kinds.count("scan"), kinds.count("size")
    assert scans == {"none": (12, 1), "stated": (1, 0), "guess": (1, 1)}


def test_every_page_of_a_document_is_read(tmp_path):
    pages = [Image.open(paint(tmp_path / f"{n}.png", (600, 400), [MARK] * n)) for n in (0, 1)]
    pages[0].save(tmp_path / "a.pdf", save_all=True, append_images=pages[::-1], resolution=300)
    found, _ = find(tmp_path / "a.pdf", finder())
    assert [thing.page for thing in found.objects] == [2]
    assert_boxes(boxes(found), [MARK])


def test_as_a_strategy_it_counts_and_can_be_replayed(tmp_path):
    image = Image.open(paint(tmp_path / "a.png", (1500, 600), [MARK, (730, 50, 770, 90)]))
    with standin(finder()) as server:
        result = vps.ask(image, "red mark", model=server.model, strategy="find")
    assert (result.answer, len(result.evidence)) == ("2", 2) and "a red mark" in result.html()


def test_a_grid_report_marks_an_object_that_two_tiles_saw(tmp_path):
    photo = draw(tmp_path / "a.png", (1800, 1800), [(560, 200, 660, 240), (200, 1500, 240, 1540)])
    with standin(script(call("grid_search", n=3), "Answer: 2")) as server:
        result = vps.ask(photo, "How many marks?", model=server.model)
    useful = [line for line in result.episode.steps[0].text.splitlines() if "USEFUL" in line]
    assert ["SAME object as in r1c2" in useful[0], "SAME object as in r1c1" in useful[1]] == [1, 1]
    assert len(useful) == 3 and "SAME" not in useful[2]


@pytest.mark.parametrize("last", ['{"objects": [{"bbox": [0.1, 0.2', '{"objects": [{"bbox": []}]}'])
def test_a_draft_does_not_stand_in_for_a_spoilt_list(tmp_path, last):
    reply = 'With none I would write {"objects": []}, but: ' + last
    found, _ = find(paint(tmp_path / "a.png", (400, 300), [MARK]), lambda seen: reply)
    assert not found.complete


def test_boxes_that_only_fill_their_tiles_are_not_called_one_object(tmp_path):
    photo = draw(tmp_path / "a.png", (1800, 1800), [(200, 200, 240, 240), (900, 200, 940, 240)])
    vague = '{"evidence": "a mark", "useful": true, "priority": 3, "bbox": [0, 0, 1000, 1000]}'
    main = script(call("grid_search", n=3), "Answer: 2")
    with standin(main) as server:
        reader = vps.FunctionModel(lambda _: vague)
        result = vps.ask(photo, "How many marks?", model=server.model, reader=reader)
    report = result.episode.steps[0].text
    assert report.count("USEFUL") == 9 and "SAME" not in report
