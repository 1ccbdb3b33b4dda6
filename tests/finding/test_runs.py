"""`vps find` over folders: what it prints and writes, and how it resumes."""

import csv
import io
import json
import subprocess
import sys
import threading
from pathlib import Path

import pillow_heif
import pytest
import tifffile
from marks import assert_boxes, blobs, finder, kind, paint
from PIL import ExifTags, Image
from standin import error, standin

import vps
from vps.background import wait
from vps.evaluation import matrix

MARK = (100, 100, 140, 140)


@pytest.fixture
def photos(tmp_path):
    """Two tiles each. Every third photo holds a mark."""
    (tmp_path / "photos").mkdir()
    for n in range(12):
        marks = [(100 + n, 100, 140 + n, 140)] * (n % 3 == 0)
        paint(tmp_path / "photos" / f"{n:02}.png", (1100 + n, 200), marks)
    return tmp_path / "photos"


def table(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig"))))


def test_json_has_the_promised_shape_and_nothing_is_left_behind(cli, photos, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    with standin(finder()) as server:
        done = cli(
            "find", "photos", "photos/00.png", "--what", "mark", "--json", "-m", server.model
        )
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["unread"], len(printed["objects"])) == (0, [], 4)
    first = printed["objects"][0]
    assert_boxes([first.pop("box")], [MARK])
    assert first == {"file": "photos/00.png", "page": 1, "note": "a red mark", "confidence": 0.9}
    assert sorted(tmp_path.rglob("*")) == before


def test_the_outputs(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    exif[ExifTags.IFD.GPSInfo] = {
        1: "S",
        2: (33.0, 51.0, 36.0),
        3: "E",
        4: (151.0, 12.0, 0.0),
        6: 58.5,
    }
    paint(tmp_path / "=a.jpg", (800, 600), [MARK], exif=exif, quality=95)
    paint(tmp_path / "empty.png", (300, 200))
    schema = {"properties": {"label": {"type": "string"}, "age": {"type": "integer"}}}
    label = "=1+1<script>"
    with standin(finder(fields={"label": label})) as server:
        for _ in range(2):  # the second run must not search the first one's crops
            found = vps.find(tmp_path, "mark", out=tmp_path, model=server.model, schema=schema)
    assert (found.files, server.count) == (2, 3)
    assert not any(image.getexif() for seen in server.seen for image in seen.images)

    (row,) = table(tmp_path / "objects.csv")
    assert (row["latitude"], row["longitude"], row["altitude"]) == ("-33.86", "151.2", "58.5")
    assert (row["label"], row["age"]) == (f"'{label}", "")
    box = [int(row[edge]) for edge in ("x1", "y1", "x2", "y2")]
    assert_boxes([box], [(660, 460, 700, 500)])
    assert len(blobs(Image.open(tmp_path / row["crop"]))) == 1

    coco = json.loads((tmp_path / "coco.json").read_text())
    (note,) = coco["annotations"]
    assert note["bbox"] == [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    assert [(i["id"], i["width"]) for i in coco["images"]] == [(note["image_id"], 800), (2, 300)]
    page = (tmp_path / "report.html").read_text()
    assert "=1+1&lt;script&gt;" in page and "<script>" not in page and "data:image/jpeg" in page


def test_files_that_cannot_be_opened_are_listed(cli, photos):
    (photos / "cut.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    (photos / "raw.CR3").write_bytes(b"not known")
    (photos / "gone.png").symlink_to(photos / "nowhere")
    (photos / "loop").symlink_to(photos)
    (photos / "flight.log").write_text("no picture")
    with standin(finder()) as server:
        done = cli("find", "photos", "--what", "mark", "-m", server.model, "--out", "run")
    assert done.returncode == 1 and "4 found in 15 files; 3 not wholly seen." in done.stdout
    names = {Path(row["file"]).name for row in table(photos.parent / "run" / "unread.csv")}
    assert names == {"cut.jpg", "raw.CR3", "gone.png"} and all(n in done.stderr for n in names)


def test_links_out_of_the_allowed_folders_are_not_followed(photos, tmp_path):
    (tmp_path / "private").mkdir()
    (photos / "link.png").symlink_to(paint(tmp_path / "private" / "secret.png", (200, 200), [MARK]))
    (photos / "folder").symlink_to(tmp_path / "private")
    with standin(finder()) as server:
        agent = vps.Agent(server.model)
        found = wait(agent.find(photos, "mark", allowed=lambda path: path.is_relative_to(photos)))
    assert (len(found.objects), len(found.unread)) == (4, 2)
    assert "secret" not in json.dumps(found.to_dict())


def test_only_what_failed_or_changed_is_asked_again(photos, tmp_path):
    broken = True

    def handle(seen):
        failing = broken and kind(seen) == "scan" and blobs(seen.images[0])
        return "no JSON" if failing else finder()(seen)

    with standin(handle) as server:
        options = {"out": tmp_path / "run", "model": server.model}
        assert len(vps.find(photos, "mark", **options).unread) == 4
        broken, before = False, server.count
        found = vps.find(photos, "mark", **options)
        assert (len(found.objects), found.complete, server.count - before) == (4, True, 4 + 4)

        paint(photos / "00.png", (1100, 200))
        (photos / "01.png").touch()
        (photos / "03.png").unlink()
        before = server.count
        assert (len(vps.find(photos, "mark", **options).objects), server.count - before) == (2, 2)
        with pytest.raises(vps.InputError, match='what is "mark" there and "bird" here'):
            vps.find(photos, "bird", **options)
        with pytest.raises(vps.InputError, match="size is unset there and 10 here"):
            wait(vps.Agent(server.model).estimate(photos, "mark", size=10, out=options["out"]))


def test_a_dead_server_stops_the_run(photos):
    with standin(lambda seen: error(503, "down")) as server:
        model = {"name": server.model, "retries": 0}
        found = vps.find(photos, "mark", model=model, concurrency=1)
    assert found.stopped and server.count < 24
    assert len({gap.file for gap in found.unread}) == 12


def test_a_kill_loses_only_the_request_in_flight(cli, photos, tmp_path):
    reached, killed = threading.Event(), threading.Event()

    def handle(seen):
        if server.count == 14:
            reached.set()
            killed.wait(30)
        return finder()(seen)

    with standin(handle) as server:
        command = ["find", "photos", "--what", "mark", "--out", "run", "--json", "-m", server.model]
        program = Path(sys.executable).with_name("vps")
        with subprocess.Popen([program, *command, "--concurrency", "1"], cwd=tmp_path) as process:
            assert reached.wait(60)
            killed.wait(0.3)  # for the reply before it to be read
            process.kill()
        killed.set()
        done = cli(*command)
    assert len(json.loads(done.stdout)["objects"]) == 4 and server.count == 24 + 4 + 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"paths": "nowhere"}, "no file or folder"),
        ({"what": " "}, "what to find, such as"),
        ({"what": "caf\udce9"}, "UTF-8"),
        ({"size": 0}, "size"),
        ({"schema": '{"properties": {"note": {}}}'}, "rename"),
        ({"max_cost": 1}, "needs the prices"),
    ],
)
def test_bad_input_is_refused_before_any_call(photos, changes, words):
    with standin(finder()) as server, pytest.raises(vps.InputError, match=words):
        vps.find(**{"paths": photos, "what": "mark", "model": server.model} | changes)
    assert not server.count


def test_a_damaged_page_does_not_cost_the_others(tmp_path):
    page = Image.open(paint(tmp_path / "a.png", (400, 300), [MARK]))
    path = tmp_path / "scan.tif"
    page.save(path, save_all=True, append_images=[page, page], compression="tiff_adobe_deflate")
    with tifffile.TiffFile(path) as tiff:
        start = tiff.pages[1].dataoffsets[0]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 60)
    with standin(finder()) as server:
        found = vps.find(path, "mark", model=server.model)
    assert [thing.page for thing in found.objects] == [1, 3]
    assert [(gap.page, "damaged" in gap.reason) for gap in found.unread] == [(2, True)]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_in_an_old_encoding_is_searched_or_listed(tmp_path):
    (photos := tmp_path / "\udce9t\udce9").mkdir()
    (photos / "caf\udce9.png").write_text("no picture")
    for suffix in ("bmp", "jpg", "pdf", "tif"):
        paint(tmp_path / f"a.{suffix}", (200, 200), [MARK]).rename(photos / f"\udce9.{suffix}")
    with standin(finder()) as server:
        assert len(vps.find(photos, "mark", out=tmp_path / "run", model=server.model).objects) == 4
    assert table(tmp_path / "run" / "unread.csv")[0]["file"].endswith("caf\\xe9.png")


@pytest.mark.parametrize("suffix", ["png", "webp", "tif", "heic", "avif"])
def test_the_position_is_read_from_other_formats(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (10.0, 30.0, 0.0), 3: "W", 4: (20.0, 15.0, 0.0)}
    photo = paint(tmp_path / f"a.{suffix}", (200, 200), [MARK], exif=exif.tobytes())
    with standin(finder()) as server:
        assert vps.find(photo, "mark", model=server.model).objects[0].camera == (10.5, -20.25, None)


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "avif"])
def test_an_animation_is_not_wholly_seen(tmp_path, suffix):
    still = paint(tmp_path / f"still.{suffix}", (200, 200))
    marked = Image.open(paint(tmp_path / ".later.png", (200, 200), [MARK]))
    Image.open(still).save(tmp_path / f"film.{suffix}", save_all=True, append_images=[marked])
    with standin(finder()) as server:
        (gap,) = vps.find(tmp_path, "mark", model=server.model).unread
    assert gap.file.endswith(f"film.{suffix}") and "first frame" in gap.reason


def test_every_picture_of_a_heic_is_a_page_and_the_primary_is_first(tmp_path):
    file = pillow_heif.from_pillow(Image.open(paint(tmp_path / ".a.png", (200, 200), [MARK])))
    file.add_from_pillow(Image.open(paint(tmp_path / ".b.png", (300, 200))))
    file.save(tmp_path / "burst.heic", primary_index=1, quality=95)
    with standin(finder()) as server:
        found = vps.find(tmp_path, "mark", model=server.model)
    assert found.complete and [thing.page for thing in found.objects] == [2]


def test_deleted_crops_are_cut_again_without_a_call(photos, tmp_path):
    out = tmp_path / "out"
    with standin(finder()) as server:
        crop = out / vps.find(photos, "mark", out=out, model=server.model).objects[0].crop
        before, calls = crop.read_bytes(), server.count
        crop.unlink()
        vps.find(photos, "mark", out=out, model=server.model)
    assert (crop.read_bytes(), server.count) == (before, calls)


def test_python_turns_the_check_off_as_the_flag_does(photos):
    with standin(finder()) as server:
        vps.find(photos / "00.png", "mark", check=False, model=server.model)
    assert set(map(kind, server.seen)) == {"scan"}


def test_a_matrix_can_hold_the_find_strategy(photos, tmp_path):
    tasks = tmp_path / "tasks.jsonl"
    tasks.write_text(json.dumps({"image": "photos/00.png", "what": "mark", "boxes": [MARK]}))
    with standin(finder()) as server:
        (cell,) = matrix([tasks], tmp_path / "m", strategies=["find"], model=server.model).cells
    assert cell.summary.correct == 1 and (tmp_path / "m" / "cost.png").exists()
