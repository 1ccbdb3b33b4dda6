"""Each benchmark's layout, on invented rows."""

import base64
import json
import os
import tracemalloc
import zipfile
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest

from vps.errors import InputError
from vps.geometry import Box
from vps.tasks import load_tasks, rotations

SHADES = ["It is teal.", "It is ochre.", "It is plum.", "It is rust."]
ASK_FOR_LETTER = "\nAnswer with the option's letter from the given choices directly."


def parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def tsv(rows):
    return "\n".join("\t".join(map(str, cells)) for cells in [rows[0], *map(dict.values, rows)])


@pytest.fixture
def vstar(write, jpeg, tmp_path):
    labels = {"target_object": ["kite"], "bbox": [[10, 20, 30, 40]], "question": "What shade?"}
    for n in range(24):
        stem = f"{'direct_attributes' if n < 20 else 'relative_position'}/sa_{n}"
        write(stem + (".jpg", ".JPG", ".webp")[n % 3], jpeg(n))
        write(f"{stem}.json", json.dumps(labels | {"options": SHADES[: 4 if n < 20 else 2]}))
    write("OCR/sa_99.jpg", jpeg())
    write("OCR/sa_99.json", json.dumps(labels | {"options": SHADES}, indent=2))
    return tmp_path


def test_vstar_folders_are_shuffled_by_the_seed(vstar):
    tasks = load_tasks(vstar, seed=5)
    assert (len(tasks), tasks.format, tasks.seed) == (24, "vstar", 5)
    assert {task.answer for task in tasks} == set("ABCD")
    for task in tasks:
        assert task.options[ord(task.answer) - ord("A")] == SHADES[0]
        assert task.options == [SHADES[place] for place in task.option_order]
        assert task.boxes == [Box(10, 20, 40, 60)]
    assert list(load_tasks(vstar / "relative_position", seed=5)) == list(tasks)[20:]
    assert list(load_tasks(vstar, seed=6)) != list(tasks)


def test_vstar_table_is_preferred_and_joined_to_the_boxes(vstar, write, jpeg):
    row = {
        "image": "direct_attributes/sa_0.jpg",
        "text": "What shade?\n(A) ochre\n(B) teal" + ASK_FOR_LETTER,
        "category": "direct_attributes",
        "question_id": 0,
        "label": "B",
    }
    write("test_questions.jsonl", json.dumps(row))
    mirror = [row | {"image": {"bytes": jpeg(), "path": "sa_0.jpg"}, "question_id": "0"}]
    parquet(vstar / "mirror/data/test-00000-of-00001.parquet", mirror)
    for folder, boxes in ((vstar, [Box(10, 20, 40, 60)]), (vstar / "mirror", [])):
        (task,) = tasks = load_tasks(folder)
        assert (task.id, task.question, task.options) == ("0", "What shade?", ["ochre", "teal"])
        assert (task.answer, task.boxes, tasks.format, tasks.seed) == ("B", boxes, "vstar", None)


def test_the_real_vstar_sample(shared_data):
    tasks = list(load_tasks(shared_data / "vstar-dev"))
    counts = Counter(task.category for task in tasks)
    assert counts == {"direct_attributes": 48, "relative_position": 32}
    assert sum(task.answer == "A" for task in tasks) < 45


def hr_rows(images):
    options = ["None", "07", "B", "47"]
    return [
        {"index": n, "question": "Which number?", "answer": "ABCD"[-n % 4]}
        | {label: options[(place + n) % 4] for place, label in enumerate("ABCD")}
        | {"category": "single", "cycle_category": n % 4}
        | {"image": image if isinstance(image, str) else base64.b64encode(image).decode()}
        for n, image in enumerate(images)
    ]


@pytest.mark.parametrize("suffix", ["tsv", "parquet"])
def test_hr_bench_with_pointers_back_and_forth(write, jpeg, tmp_path, suffix):
    rows = hr_rows([jpeg(1), "0", "0", jpeg(1), "7", "7", "7", jpeg(2)])
    name = f"hr_bench_4k.{suffix}"
    write(name, tsv(rows)) if suffix == "tsv" else parquet(tmp_path / name, rows)
    tasks = load_tasks(tmp_path)
    assert tasks.format == "hr-bench"
    assert [task.image for task in tasks] == [jpeg(1)] * 4 + [jpeg(2)] * 4
    assert [task.rotation_of for task in tasks] == [t.group for t in tasks] == list("00001111")
    for task in tasks:
        assert sorted(task.options) == ["07", "47", "B", "None"]
        assert task.options[ord(task.answer) - ord("A")] == "None"
        assert rotations(task) == [task]


def test_a_pointer_to_nowhere_is_refused(write, jpeg):
    with pytest.raises(InputError, match=r"line 3: .*index 9"):
        load_tasks(write("hr.tsv", tsv(hr_rows([jpeg(), "9"]))))


def test_a_large_file_is_never_held_whole(write):
    path = write("hr.tsv", tsv(hr_rows([os.urandom(200_000) for _ in range(100)])))
    tracemalloc.start()
    total = sum(len(task.image) for task in load_tasks(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 20_000_000
    assert peak < total / 4


@pytest.mark.parametrize(("query", "response"), [("query", "response"), ("prompt", "answer")])
def test_zoom_bench_leaves_the_crop_unread(tmp_path, jpeg, query, response):
    shared = {"bbox": [9.5, 3, 110, 49], "image": {"bytes": jpeg(1), "path": None}}
    rows = [
        {"id": 0, query: "Made of?\nA. wood\nB. brass", response: "B", "question_type": "mcq"}
        | {"crop_image": {"bytes": jpeg(2), "path": None}},
        {"id": 1, query: "How many?", response: "4", "question_type": "blank", "crop_image": None},
    ]
    parquet(tmp_path / "data/test.parquet", [row | shared for row in rows])
    choice, count = load_tasks(tmp_path)
    assert (choice.id, choice.question, choice.options) == ("0", "Made of?", ["wood", "brass"])
    assert (choice.image, choice.boxes, choice.extra) == (jpeg(1), [Box(9, 3, 110, 49)], {})
    assert (count.options, count.answer, count.category) == ([], "4", "blank")


def tir_tasks(write, jpeg, tmp_path, *rows):
    base = {"task": "visual_search", "image_1": "data/7.jpg", "image_2": None, "meta_data": {}}
    rows = [{"task": "maze", "prompt": "?", "answer": 1, "image_2": "data/0.png"}, *rows]
    write("TIR-Bench.json", json.dumps([base | row | {"id": n} for n, row in enumerate(rows)]))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data/7.jpg", jpeg(7))
    return list(load_tasks(tmp_path))


def test_tir_bench_keeps_visual_search_and_reads_the_zip(write, jpeg, tmp_path):
    price, several = tir_tasks(
        write,
        jpeg,
        tmp_path,
        {"prompt": "票价是多少? Give two decimals.", "answer": 3.25},
        {"prompt": "Which?\nA) a\nB) b\nC) c\nD) d\nE) e", "answer": "EB"},
    )
    assert (price.id, price.image, price.answer) == ("1", jpeg(7), "3.25")
    assert (len(several.options), several.answer) == (5, "B,E")


@pytest.mark.parametrize(
    ("prompt", "question", "options"),
    [
        ("Who?\n\nOptions:\nA. J. Doe\nB. Plan A. or none", "Who?", ["J. Doe", "Plan A. or none"]),
        ("Which?\nA: x\nB: y\nLook at the left.", "Which?\nLook at the left.", ["x", "y"]),
        ("Which? (A) x, (B) y", "Which?", ["x", "y"]),
        ("哪个?\nA、红\nB、蓝", "哪个?", ["红", "蓝"]),
        (
            "Answer with the letter on the sign.\nA. x\nB. y",
            "Answer with the letter on the sign.",
            ["x", "y"],
        ),
        ("Is it (A) near or (B) far?", None, []),
        ("Which? A. x B. y. Think first.", None, []),
        ("Which?\nA. x\nC. y", None, []),
    ],
)
def test_options_are_split_out_only_where_that_is_clear(
    write, jpeg, tmp_path, prompt, question, options
):
    (task,) = tir_tasks(write, jpeg, tmp_path, {"prompt": prompt, "answer": "B"})
    assert (task.question, task.options, task.answer) == (question or prompt, options, "B")


def visual_probe(write, jpeg, folder, level):
    row = {
        "images": [f"VisualProbe_{level}/data/1.jpg"],
        "doc_id": f"{level}_1",
        "problem": "<image>\nWhat word is on the awning?",
        "solution": "Marlo",
        "data_source": f"visual_probe_{level.lower()}",
    }
    write(f"{folder}/data/1.jpg", jpeg())
    return write(f"{folder}/val.json", json.dumps([row])).parent


def test_visual_probe_one_level_or_all(write, jpeg, tmp_path):
    easy, _ = (visual_probe(write, jpeg, f"VisualProbe_{x}", x) for x in ("Easy", "Hard"))
    (task,) = load_tasks(easy)
    assert (task.question, task.answer) == ("What word is on the awning?", "Marlo")
    assert task.image == easy / "data/1.jpg"
    both = list(load_tasks(tmp_path))
    assert [task.category for task in both] == ["visual_probe_easy", "visual_probe_hard"]
    assert both[0].group != both[1].group


def test_a_benchmarks_empty_box_or_wrapped_json_does_not_refuse_it(write, jpeg):
    write("direct_attributes/a.jpg", jpeg())
    text = '{"bbox": [[5, 5, 0, 9]],\n "question": "Shade?", "options": ["teal", "rust"]}'
    (task,) = load_tasks(write("direct_attributes/a.json", text).parent)
    assert (task.question, task.boxes) == ("Shade?", [])


def test_a_request_for_several_letters_stays_in_the_question(write, jpeg):
    write("a.jpg", jpeg())
    prompt = "Which are open?\nA) door\nB) gate\nAnswer with the letter of every one that is."
    row = {"id": 1, "task": "visual_search", "prompt": prompt, "answer": "BA", "image_1": "a.jpg"}
    (task,) = load_tasks(write("TIR-Bench.json", json.dumps([row])))
    assert (task.answer, task.question.endswith("every one that is.")) == ("A,B", True)
