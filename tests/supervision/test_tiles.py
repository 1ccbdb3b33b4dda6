"""Tiles labelled by geometry, and the files that hold them."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sight import RED, draw, record, script, spot
from standin import call, standin

from vps.background import wait
from vps.errors import InputError
from vps.evaluation.records import local_reward, strict_record
from vps.geometry import Box, Coordinates, Size
from vps.images import Region, View, open_picture
from vps.models import Message, Reply
from vps.search import Agent
from vps.search.readers import SCHEMA, parse_record
from vps.settings import load_settings
from vps.supervision.derive import derive_record, doubt
from vps.supervision.examples import open_source, read_examples, read_tiles
from vps.supervision.manifest import Manifest, read_manifest
from vps.supervision.reading import (
    coarse_box,
    reader_coordinates,
    reader_request,
    record_text,
    tile_case,
)
from vps.supervision.sheet import write_sheet
from vps.supervision.student import student_agent
from vps.supervision.tiles import TileOptions, label_tiles
from vps.tasks import Task

SMOL = "SmolVLM@http://127.0.0.1:9/v1"  # only its name is used
MARK, TWIN, PATCH = [100, 100, 200, 200], [360, 700, 460, 800], [1000, 400, 1100, 500]


def write_tasks(folder):
    """The first two share an image. TWIN lies on the edge of two tiles of a 3×3 grid."""
    folder.mkdir(exist_ok=True)
    draw(folder / "a.png", (1200, 900), [MARK, TWIN], [PATCH])
    draw(folder / "b.png", (1200, 900), [PATCH])
    first = {"image": "a.png", "split": "train", "options": ["one", "two"], "answer": "two"}
    rows = [
        first
        | {"id": "mark", "question": "What is on the mark?", "boxes": [[140, 140, 160, 150]]}
        | {"subject": "mark", "subject_boxes": [MARK], "instances": [MARK, TWIN]},
        first
        | {"id": "patch", "question": "What is on the patch?", "boxes": [[1010, 410, 1090, 490]]}
        | {"subject": "patch", "subject_boxes": [PATCH]},
        {"id": "plain", "image": "b.png", "question": "Colour?", "answer": "red", "boxes": [PATCH]}
        | {"split": "validation"},
        {"id": "boxless", "image": "b.png", "question": "Is it day?", "answer": "yes"},
    ]
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "tasks.jsonl"


def label(table, out, settings=None, **options):
    options = TileOptions(**{"grids": [3]} | options)
    return label_tiles(table, out, settings or load_settings(model=SMOL), options)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    label(write_tasks(folder), folder / "tiles", all_positives=True, negatives=2, decimals=1)
    return folder / "tiles"


def test_candidates_and_their_labels(corpus):
    tiles = {tile.id: tile for tile in read_tiles(corpus)}
    own = {t.tile_id: (t.candidate, t.record.useful) for t in tiles.values() if t.task == "mark"}
    assert own.pop("r1c1") == ("most-overlap", True)
    assert own.pop("r3c1") == own.pop("r3c2") == ("edge", True)  # another instance is no negative
    assert own.pop("r2c3") == ("zero-overlap", False)  # hard: it shows the other question's subject
    assert list(own.values()) == [("zero-overlap", False)]
    assert tiles["mark/3/r1c1"].record.bbox == Box(86, 97, 214, 224)  # MARK, in tenths
    assert tiles["mark/3/r1c1"].record.candidate_answer is None
    assert tiles["patch/3/r2c3"].record.candidate_answer == "two"
    assert {t.query for t in tiles.values() if t.task == "plain"} == {None}
    assert {t.task for t in read_tiles(corpus, "validation")} == {"plain"}


def test_labels_agree_with_the_pixels(corpus):
    for tile in read_tiles(corpus):
        if tile.task != "patch":
            with wait(open_source(tile.sources[0])) as picture:
                shown = Image.fromarray(wait(picture.pixels(tile.view)))
            assert tile.record.useful == bool(spot(shown, RED)), tile.id


def test_the_manifest_accounts_for_every_row(corpus):
    manifest = read_manifest(corpus)
    assert manifest.kept == {s: len(list(read_examples(corpus, s))) for s in manifest.kept}
    assert [(row.id, row.reason) for row in manifest.dropped] == [
        ("boxless", "the task has no box")
    ]
    with pytest.raises(ValueError, match="dropped rows are not"):
        Manifest(**dict(manifest) | {"dropped": []})


def test_replies_are_short_records_in_the_schemas_order(corpus):
    replies = {example.id: example.messages[-1].text for example in read_examples(corpus)}
    assert replies["mark/3/r1c1"] == (
        '{"evidence":"Yes, mark","useful":true,"priority":2,"candidate_answer":null,'
        '"bbox":[0.2,0.3,0.5,0.7],"confidence":1}'
    )
    assert replies["mark/3/r2c3"].startswith('{"evidence":"No","useful":false,')
    student = student_agent(load_settings(model=SMOL))
    for tile in read_tiles(corpus):
        assert list(json.loads(replies[tile.id])) == list(SCHEMA["properties"])
        read = parse_record(replies[tile.id], reader_coordinates(student, tile.view))
        assert read.model_copy(update={"bbox": tile.record.bbox}) == tile.record


@pytest.mark.parametrize("name", ["SmolVLM", "Qwen3.5-4B", "Qwen2.5-VL", "gemini"])
def test_an_exported_prompt_is_the_one_that_a_search_sends(name, tmp_path):
    (tmp_path / "short.md").write_text("{{ question }} {{ options }} Find: {{ query }}")
    own = {"prompts": {"reader": tmp_path / "short.md"}} if name == "SmolVLM" else {}
    turns = script(call("grid_search", n=3, query="mark"), "Answer: A", reader=lambda _: record())
    with standin(turns, name=name) as server:
        own |= {"strategy": "grid", "reading": "json"}
        settings = load_settings(model={"name": server.model, "tool_calls": "native"}, **own)
        label(write_tasks(tmp_path), tmp_path / "tiles", settings, all_positives=True, negatives=9)
        assert not server.seen and not server.lookups
        agent = Agent(settings)
        with wait(open_picture(tmp_path / "a.png")) as picture:
            episode = wait(agent.run("What is on the mark?", [picture], options=["one", "two"]))
    sent = [call.messages for call in episode.calls if call.role == "reader"]
    exported = [e.messages[:-1] for e in read_examples(tmp_path / "tiles") if e.task == "mark"]
    assert len(sent) == 9
    assert sorted(exported, key=repr) == sorted(sent, key=repr)
    for tile in read_tiles(tmp_path / "tiles"):
        assert tile.task != "mark" or reader_request(agent, tile).messages in sent


def test_a_student_whose_searches_send_no_query_is_taught_none(tmp_path):
    settings = load_settings(model=SMOL, preset="paper")
    label(write_tasks(tmp_path), tmp_path / "tiles", settings)
    assert {e.task for e in read_examples(tmp_path / "tiles")} == {"mark", "patch", "plain"}
    assert not any("Look for" in e.messages[0].text for e in read_examples(tmp_path / "tiles"))


def test_a_subject_that_gives_the_answer_away_is_no_query(tmp_path):
    tasks = write_tasks(tmp_path)
    tasks.write_text(tasks.read_text().replace('"subject": "patch"', '"subject": "two"'))
    dropped = {row.id: row.reason for row in label(tasks, tmp_path / "tiles").dropped}
    assert dropped["patch"] == "the question does not name its subject"


def reward(student, tile, text):
    case = tile_case(student, tile, reader_request(student, tile), judged=False)
    return wait(local_reward(Reply(message=Message(role="assistant", parts=(text,))), case))


@pytest.mark.parametrize(("prompt", "answer"), [("{{ question }}", "two"), ("{{ query }}?", None)])
def test_only_a_reader_that_sees_the_question_must_answer_it(prompt, answer, tmp_path):
    (tmp_path / "short.md").write_text(prompt)
    settings = load_settings(model=SMOL, prompts={"reader": tmp_path / "short.md"})
    label(write_tasks(tmp_path), out := tmp_path / "tiles", settings, decimals=0)
    tile = next(tile for tile in read_tiles(out) if tile.id == "patch/3/r2c3")
    reply = next(e.messages[-1].text for e in read_examples(out) if e.id == tile.id)
    assert json.loads(reply)["candidate_answer"] == answer
    assert reward(student_agent(settings), tile, reply) == 1


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_the_taught_reply_earns_the_full_reward(decimals, tmp_path):
    label(write_tasks(tmp_path), tmp_path / "tiles", all_positives=True, decimals=decimals)
    replies = {e.id: e.messages[-1].text for e in read_examples(tmp_path / "tiles")}
    student = student_agent(load_settings(model=SMOL))
    for tile in read_tiles(tmp_path / "tiles"):
        coordinates = reader_coordinates(student, tile.view)
        assert record_text(tile.record, coordinates, decimals) == replies[tile.id]
        said = strict_record(replies[tile.id], coordinates)
        assert reward(student, tile, replies[tile.id]) > 0.95
        assert decimals or said.bbox in (None, tile.view.region.box)


def test_the_students_settings_can_be_restored_from_the_manifest(tmp_path):
    (tmp_path / "short.md").write_text("Find {{ query }}.")
    own = {"prompts": {"reader": tmp_path / "short.md"}, "overlap": 0.2, "report": "dense"}
    settings = load_settings(model=SMOL, reader={"pixels": 256**2, "frame": "thousand"}, **own)
    label(write_tasks(tmp_path), tmp_path / "tiles", settings)
    student = read_manifest(tmp_path / "tiles").student
    prompts = {name: tmp_path / f"{name}.md" for name in student.prompts}
    for name, file in prompts.items():
        file.write_text(student.prompts[name], encoding="utf-8")
    inherited = load_settings(**student.settings | {"model": SMOL, "prompts": prompts})
    label(tmp_path / "tasks.jsonl", tmp_path / "again", inherited)
    assert list(read_examples(tmp_path / "again")) == list(read_examples(tmp_path / "tiles"))


def test_datasets_opens_the_files(corpus, tmp_path):
    code = f"""
from datasets import load_dataset
examples = load_dataset({str(corpus)!r})
tiles = load_dataset("parquet", data_files={str(corpus / "tiles.parquet")!r}, split="train")
print(examples.num_rows, len(tiles), examples["validation"][0]["role"])"""
    variables = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=variables)
    kept = read_manifest(corpus).kept
    assert done.stdout.decode().strip() == f"{kept} {sum(kept.values())} reader", done.stderr


def test_a_corpus_moves_with_its_images_and_notices_a_changed_one(tmp_path):
    label(write_tasks(tmp_path / "here"), tmp_path / "here" / "tiles")
    there = shutil.move(tmp_path / "here", tmp_path / "there")
    tiles = list(read_tiles(there / "tiles"))
    wait(write_sheet(tmp_path / "sheet.jpg", tiles, 99, 0))
    assert spot(Image.open(tmp_path / "sheet.jpg"), RED)

    draw(there / "a.png", (1200, 900), [MARK])
    with pytest.raises(InputError, match="has changed"):
        wait(open_source(tiles[0].sources[0]))
    label(there / "tasks.jsonl", there / "tiles")
    wait(open_source(next(read_examples(there / "tiles")).sources[0])).close()


def test_a_folder_with_other_work_or_files_is_refused(corpus):
    with pytest.raises(InputError, match=r"options.negatives is 2 there and 1 here"):
        label(corpus.parent / "tasks.jsonl", corpus, all_positives=True, decimals=1)
    with pytest.raises(InputError, match="holds other files"):
        label(corpus.parent / "tasks.jsonl", corpus.parent)


def view(*box, side=512):
    return View(region=Region(source="a", page=1, box=Box(*box)), size=Size(side, side))


def asking(*boxes, **extra):
    return Task(id="t", image=b"", question="?", answer="42", boxes=boxes, extra=extra)


def test_an_answer_needs_its_whole_detail_at_a_legible_size():
    task, far, near = asking(Box(100, 100, 145, 120)), view(0, 0, 1024, 1024), view(0, 0, 600, 600)
    assert derive_record(task, near).candidate_answer == "42"
    for unclear in (far, view(120, 0, 632, 512)):
        assert derive_record(task, unclear).useful
        assert derive_record(task, unclear).candidate_answer is None
    whole = [[100, 100, 300, 300]]  # the detail on it may be of any size
    assert derive_record(asking(*whole, subject="bus", instances=whole), near).priority == 2
    counted = asking(*task.boxes, subject="bus", instances=[*whole, [900, 900, 999, 999]])
    assert derive_record(counted, near).candidate_answer is None


def test_no_tile_settles_a_count_or_shows_a_shrunken_loose_box_well_enough():
    two = asking(Box(10, 10, 60, 60), Box(100, 100, 150, 150))
    assert derive_record(two, view(0, 0, 512, 512)).candidate_answer == "42"
    count = two.model_copy(update={"answer": "2"})
    assert derive_record(count, view(0, 0, 512, 512)).candidate_answer is None
    small, large = (asking(Box(0, 0, side, side), loose_boxes=True) for side in (100, 600))
    assert derive_record(small, view(0, 0, 1024, 1024)).candidate_answer is None
    assert derive_record(small, view(0, 0, 512, 512)).candidate_answer == "42"
    assert derive_record(large, view(0, 0, 1024, 1024)).candidate_answer == "42"


def test_a_sliver_or_a_speck_gets_no_label():
    task = asking(Box(100, 100, 200, 200))
    assert "sliver" in doubt(task, view(190, 0, 702, 512))
    assert "too small" in doubt(task, view(0, 0, 9000, 9000))
    assert doubt(task, view(0, 0, 512, 512)) is doubt(task, view(200, 0, 712, 512)) is None


@given(
    st.sampled_from(["unit", "thousand", "thousand-yx", "pixels"]),
    st.integers(0, 3),
    st.lists(st.integers(50, 1147), min_size=2, max_size=2, unique=True).map(sorted),
    st.lists(st.integers(70, 893), min_size=2, max_size=2, unique=True).map(sorted),
)
def test_a_coarse_box_holds_the_exact_one_within_a_step(frame, decimals, xs, ys):
    tile, box = Box(50, 70, 1147, 893), Box(xs[0], ys[0], xs[1], ys[1])
    coordinates = Coordinates(frame, tile, Size(672, 504))
    coarse = coordinates.read(coarse_box(box, coordinates, decimals))
    assert box.share_in(coarse) == 1
    assert max(abs(a - b) for a, b in zip(box, coarse, strict=True)) <= 1097 / 10**decimals + 3
