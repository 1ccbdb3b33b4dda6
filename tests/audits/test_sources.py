import io
import json
import tarfile
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sight
from standin import call, error, standin

import vps
from vps.errors import InputError, Outage, VpsError
from vps.geometry import Box
from vps.supervision.audits.boxes import union_iou
from vps.supervision.derive import answer_of, has_loose_boxes, unfair_query
from vps.supervision.sources import import_tasks
from vps.tasks import load_tasks


@pytest.fixture
def imported(tmp_path):
    def run(source, out="out", **options):
        manifest = import_tasks(source, tmp_path / out, **options)
        return manifest, list(load_tasks(tmp_path / out)) if manifest.kept else []

    return run


def reasons(manifest):
    return Counter(row.reason for row in manifest.dropped)


def test_our_own_tasks_come_back_with_a_split(imported, photo, table, tmp_path):
    import datasets

    (tmp_path / "broken.jpg").write_bytes(photo("a.jpg", 1).read_bytes()[:900])
    row = {"image": "a.jpg", "question": "Which gate?", "answer": "7", "boxes": [[5, 5, 40, 40]]}
    rows = [
        row | {"options": ["B", "A"], "answer": "(B)", "site": "north"},
        row | {"boxes": [[300, 200, 400, 300]]},
        row | {"boxes": [[400, 300, 500, 400]]},
        row | {"answer": None},
        row | {"image": "broken.jpg"},
    ]
    manifest, (first, second) = imported(table("own.jsonl", rows), validation=1)
    assert (first.options, first.answer, first.extra["site"]) == (["B", "A"], "B", "north")
    assert first.image.samefile(tmp_path / "a.jpg")
    assert second.boxes == [Box(300, 200, 320, 240)]
    assert (manifest.considered, manifest.kept) == (5, {"validation": 2})
    assert set(reasons(manifest)) == {
        "a box lies outside the image",
        "it has no answer",
        "its image cannot be read",
    }
    opened = datasets.Dataset.from_json(str(tmp_path / "out/tasks.jsonl"), cache_dir=tmp_path / "c")
    assert list(opened["split"]) == ["validation"] * 2


def test_embedded_images_get_files(imported, photo, tmp_path):
    data = photo("a.png", 1).read_bytes()
    rows = [{"image": {"bytes": data}, "question": f"{n}?", "answer": "x"} for n in range(2)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "own.parquet")
    _, tasks = imported(tmp_path / "own.parquet")
    assert [task.image.read_bytes() for task in tasks] == [data, data]
    assert len(list((tmp_path / "out/images").iterdir())) == 1


def coco(folder, photos):
    names = sorted({name for labels in photos.values() for name, *_ in labels})
    content = {
        "images": [{"id": n, "file_name": n, "width": 320, "height": 240} for n in photos],
        "categories": [{"id": name, "name": name} for name in names],
        "annotations": [
            {"image_id": image, "category_id": name, "bbox": box, "iscrowd": len(crowd)}
            for image, labels in photos.items()
            for name, box, *crowd in labels
        ],
    }
    (folder / "labels.json").write_text(json.dumps(content))
    return folder / "labels.json"


def test_detection_labels_give_only_questions_with_one_answer(imported, photo, tmp_path):
    photo("a.jpg", 1), photo("b.jpg", 2), photo("turned.jpg", 3, (240, 320))
    cup = ("cup", [20, 20, 30, 30])
    clear = [cup, ("fire_hydrant", [200, 100, 30, 60])]
    clear += [("knife", [20, 200, 20, 20]), ("knife", [90, 200, 20, 20])]
    unclear = [("dog", [20, 20, 30, 30]), ("dog", [200, 20, 90, 90], "crowd")]
    unclear += [("cat", [20, 150, 30, 30]), ("cat", [300, 9, 3, 3]), ("bed", [0, 0, 150, 110])]
    labels = coco(tmp_path, {"a.jpg": clear, "b.jpg": unclear, "turned.jpg": [cup], "c.jpg": [cup]})
    manifest, tasks = imported(labels, per_image=9)
    assert reasons(manifest) == {
        "no small object is unambiguous": 1,
        "its image is not there": 1,
        "the upright image is not of the size that was labelled": 1,
    }
    assert Counter(task.category for task in tasks) == {"position": 1, "relation": 2, "count": 1}
    assert imported(labels, "first", limit=1)[0].considered == 1
    for task in tasks:
        assert not unfair_query(task) and not has_loose_boxes(task)
        if task.category == "relation":
            cup_first = task.question.index("cup") < task.question.index("fire hydrant")
            assert answer_of(task) in (("left", "higher") if cup_first else ("right", "lower"))
        elif task.category == "count":
            assert ("knives" in task.question, task.answer, len(task.boxes)) == (True, "2", 2)
        else:
            assert (answer_of(task), task.boxes) == ("top left", [Box(20, 20, 50, 50)])


def test_the_sample_labels_vary_in_wording_and_answer(cli, shared_data, tmp_path):
    labels = shared_data / "tiny-coco/annotations/instances_train2017.json"
    assert cli("data", "tasks", labels, "--out", "out").returncode == 0
    tasks = list(load_tasks(tmp_path / "out"))
    assert len({" ".join(task.question.split()[:2]) for task in tasks}) >= 10
    assert Counter(task.answer for task in tasks).most_common(1)[0][1] < len(tasks) / 2


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_zwz_is_cleaned_and_unpacked(imported, photo, tmp_path, mode):
    hint = "Only focus on the objects inside the red bounding box in the image"
    hint += " to answer this question."

    def row(image, question, box, answer="A"):
        ending = "A. round\nB. flat\n\nAnswer with the option's letter from the given choices."
        problem = f"<image>{question}\n\n{hint}\n\n{ending}"
        images = {"images": ["images/x.jpg"], "original_images": [f"original_images/{image}"]}
        return images | {"problem": problem, "answer": answer, "bbox": box}

    rows = [
        *[row("a.jpg", "What shape is the valve?", [-3.0, 10, 400, 50.5], "B")] * 2,
        row("a.jpg", "What shape is the cap?", [10, 10, 50, 50]),
        row("a.jpg", "What shape is the cap?", [90, 90, 120, 120]),
        row("a.jpg", "What shape is the lid?", [10, 10, 10, 50]),
        row("a.jpg", "What shape is the nut?", None),
        row("../../escape.jpg", "What shape is the pin?", [10, 10, 50, 50]),
    ]
    (tmp_path / "zwz/original_images").mkdir(parents=True)
    for name in ("train", "train1"):
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"zwz/{name}.parquet")
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode=mode) as archive:
        for name in ("unused.jpg", "../../escape.jpg", "a.jpg"):
            archive.add(photo("loose.jpg", 1), f"original_images/{name}")
    for n, part in enumerate([whole.getvalue()[:5000], whole.getvalue()[5000:]]):
        (tmp_path / f"zwz/original_images/original_images.tar.gz0{n}").write_bytes(part)
    manifest, (task,) = imported(tmp_path / "zwz")
    assert (task.question, answer_of(task)) == ("What shape is the valve?", "flat")
    assert task.boxes == [Box(0, 10, 320, 51)] and has_loose_boxes(task)
    assert reasons(manifest) == {
        "it repeats a row": 1,
        "without its box, the question fits several objects": 2,
        "its box is empty": 2,
        "its image is not there": 1,
    }
    assert [path.name for path in (tmp_path / "out/images").iterdir()] == ["a.jpg"]
    assert not (tmp_path / "escape.jpg").exists()


MARK = Box(900, 500, 930, 530)


@pytest.fixture
def probe(tmp_path):
    (tmp_path / "probe/data").mkdir(parents=True)
    sight.draw(tmp_path / "probe/data/0.png", (1200, 800), [MARK])
    golds = {"found": "red", "synonym": "crimson", "misplaced": "red", "misread": "blue"}
    rows = [
        {
            "images": ["VisualProbe_train/data/0.png"],
            "doc_id": name,
            "problem": f"<image>\nWhat colour is the {name} mark?",
            "solution": gold,
            "data_source": "visual_probe_train",
        }
        for name, gold in (golds | {"unseen": "red"}).items()
    ]
    (tmp_path / "probe/train.json").write_text(json.dumps(rows))
    return tmp_path / "probe"


def teach(seen):
    """Points loosely at the mark, but for one planted mistake and one that it does not find."""
    if not seen.images:
        return "yes" if "crimson" in seen.text else "no"
    assert "crimson" not in seen.text
    if "Evidence: none" not in seen.text:
        box = sight.spot(seen.images[0], sight.RED)
        return sight.record(3, box, "a mark", candidate_answer="red") if box else sight.record()
    box = [0.1, 0.1, 0.2, 0.2] if "misplaced" in seen.text else [0.7, 0.55, 0.85, 0.75]
    return f"Evidence: {'none' if 'unseen' in seen.text else f'{box} a mark'}\nAnswer: red"


def test_proposed_boxes_are_checked_and_marked(cli, probe, tmp_path):
    with standin(teach) as server:
        (tmp_path / "teacher.toml").write_text(f'[model]\nname = "{server.model}"')
        teacher = ["--teacher", "teacher.toml", "--strategy", "direct"]
        assert cli("data", "tasks", probe, "--out", "out", *teacher).returncode == 0
    tasks = list(load_tasks(tmp_path / "out"))
    assert [task.id for task in tasks] == ["found", "synonym"]
    assert all(union_iou(task.boxes, [MARK]) > 0.8 and has_loose_boxes(task) for task in tasks)
    assert {task.extra["box_labels"] for task in tasks} == {"model-labelled"}
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert {row["id"]: row["reason"] for row in manifest["dropped"]} == {
        "misplaced": "the crop does not show what is asked about",
        "misread": "the answer read from the box is wrong",
        "unseen": "the teacher proposed no box",
    }
    assert manifest["models"]["teacher"]["model"]["name"] == tasks[0].extra["box_model"]
    assert "reader" in manifest["prompts"]


def test_an_outage_drops_nothing_and_the_next_run_does_only_the_rest(imported, probe):
    asked, down = [], True

    def flaky(seen):
        asked.append(seen.text)
        return error(503, "busy") if down and "found" in seen.text else teach(seen)

    with standin(flaky) as server:
        teacher = vps.Agent({"name": server.model, "retries": 0}, strategy="direct")
        manifest, _ = imported(probe, teacher=teacher)
        assert [row.id for row in manifest.unfinished] == ["found"]
        asked, down = [], False
        manifest, tasks = imported(probe, teacher=teacher)
    assert (len(tasks), manifest.considered) == (2, 5)
    assert all("found mark" in text for text in asked)


def test_an_outage_on_one_tile_drops_no_task(imported, probe):
    def gives_up(seen):
        if seen.tools:
            return "Evidence: none\nAnswer: red" if seen.results else call("grid_search", n=3)
        return error(503, "busy") if sight.spot(seen.images[0], sight.RED) else sight.record()

    with standin(gives_up) as server, pytest.raises(Outage, match="busy"):
        imported(probe, teacher=vps.Agent({"name": server.model, "retries": 0}), limit=1)


def test_a_cap_stops_the_proposals_and_raising_it_pays_for_nothing_twice(imported, probe):
    def teacher(tokens):
        return vps.Agent(server.model, strategy="direct", concurrency=1, max_tokens=tokens)

    with standin(teach) as server:
        imported(probe, "unbroken", teacher=teacher(10**9))
        whole = len(server.seen)
        for _ in range(2):
            with pytest.raises(VpsError, match="raise --max-tokens"):
                imported(probe, teacher=teacher(1))
            assert len(server.seen) == whole + 1
        _, tasks = imported(probe, teacher=teacher(10**9))
    assert (len(tasks), len(server.seen)) == (2, 2 * whole)


def test_loose_boxes_are_known_as_a_spreadsheet_saves_them(photo, table):
    row = {"image": photo("a.jpg", 1).name, "question": "Which?"}
    rows = [row | {"loose_boxes": cell} for cell in (1.0, "1,00", "Y", 0.0, None, "WAHR")]
    *known, foreign = load_tasks(table("tasks.jsonl", rows))
    assert list(map(has_loose_boxes, known)) == [True, True, True, False, False]
    with pytest.raises(InputError, match="write true or false"):
        has_loose_boxes(foreign)


def test_without_a_teacher_tasks_stay_unboxed(imported, probe):
    manifest, tasks = imported(probe)
    assert manifest.counts == {"tasks without a box": 5}
    assert not any(task.boxes for task in tasks)


def test_labels_without_their_photos_say_so(imported, tmp_path):
    with pytest.raises(InputError, match="give --images"):
        imported(coco(tmp_path, {"a.jpg": [("cup", [20, 20, 30, 30])]}))
