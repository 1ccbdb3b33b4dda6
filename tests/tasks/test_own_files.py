"""A user's task files, as people really save them."""

import base64
import datetime
import json
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from vps.errors import InputError
from vps.geometry import Box
from vps.tasks import folder_tasks, load_tasks, read_rows, rotations

CSV = """id,image,question,A,B,C,answer,boxes,site
1,img/a.jpg,"Left door, what colour?",red,None,07,None,"[[10, 20, 110, 90]]",north
2,img/b.jpg,How many cranes?,,,,3,,south
"""
ROWS = [
    {
        "id": 1,
        "image": "img/a.jpg",
        "question": "Left door, what colour?",
        "options": ["red", "None", "07"],
        "answer": "B",
        "boxes": [[10, 20, 110, 90]],
        "site": "north",
    },
    {"id": 2, "image": "img/b.jpg", "question": "How many cranes?", "answer": 3.0, "site": "south"},
]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(autouse=True)
def images(write, jpeg):
    write("img/a.jpg", jpeg(1))
    write("img/b.jpg", jpeg(2))


def assert_clean(path):
    tasks = load_tasks(path)
    assert (len(tasks), tasks.format, tasks.seed, tasks.unanswered) == (2, "tasks", None, 0)
    assert list(tasks) == list(tasks)
    door, cranes = tasks
    assert (door.id, door.question) == ("1", "Left door, what colour?")
    assert (door.options, door.answer) == (["red", "None", "07"], "B")
    assert (door.boxes, door.extra) == ([Box(10, 20, 110, 90)], {"site": "north"})
    assert door.image.samefile(path.parent / "img/a.jpg")
    assert (cranes.options, cranes.answer, cranes.group) == ([], "3", "img/b.jpg")


def separated_by(delimiter):
    return CSV.replace(", ", "\0").replace(",", delimiter).replace("\0", ", ")


SAVED = {
    "clean.csv": CSV,
    "semicolons.csv": separated_by(";"),
    "excel-hint.csv": "sep=;\n" + separated_by(";"),
    "tabs.tsv": separated_by("\t"),
    "bom-and-crlf.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "capitals.CSV": CSV.replace("id,image,question", "ID, Image ,QUESTION"),
    "blank-rows.csv": "\n" + CSV.replace("\n", "\n,,,,\n\n"),
    "title.csv": 'Site survey; "image" questions,,\n\n' + CSV,
    "trailing-commas.csv": CSV.replace("\n", ",,\n"),
    "joined.csv": CSV.replace("\n2,", "\n" + CSV.splitlines()[0] + "\n2,"),
    "windows-paths.csv": CSV.replace("img/a", ".\\IMG\\A").replace("img/b", "img\\b"),
    "decimal-ids.csv": CSV.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    "letter.csv": CSV.replace("07,None", "07,(b)"),
    "letter-and-text.csv": CSV.replace("07,None", "07,B. None"),
    "one-box.csv": CSV.replace("[[", "[").replace("]]", "]"),
    "option-columns.csv": CSV.replace("A,B,C", "Option A,Option B,Option C"),
    "choices.jsonl": JSONL.replace("options", "choices"),
    "clean.jsonl": JSONL,
    "bom-and-blanks.jsonl": "\ufeff\n" + JSONL.replace("\n", "\r\n\r\n"),
    "labelled.jsonl": JSONL.replace('"red", "None", "07"', '"A. red", "B. None", "C. 07"'),
    "mapping.jsonl": JSONL.replace('["red", "None", "07"]', '{"A": "red", "B": "None", "C": "07"}'),
    "python-list.jsonl": JSONL.replace('["red", "None", "07"]', "\"['red', 'None', '07']\""),
    "numpy-list.jsonl": JSONL.replace('["red", "None", "07"]', "\"['red' 'None' '07']\""),
    "array.json": json.dumps(ROWS, indent=2),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_tasks(write, name):
    assert_clean(write(name, SAVED[name]))


def test_a_json_array_is_streamed_and_its_errors_keep_their_line(write):
    rows = [json.dumps(ROWS[0] | {"id": n, "note": "é" * 50_000}) for n in range(100)]
    path = write("t.json", "[\n" + ",\n".join(rows) + "\n]\n")
    tracemalloc.start()
    try:
        assert len(load_tasks(path)) == 100
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()
    with pytest.raises(InputError, match="line 102: this is not JSON"):
        load_tasks(write("t.json", "[\n" + ",\n".join([*rows, "{id}"]) + "]"))


def test_parquet(tmp_path):
    rows = [ROWS[0], ROWS[1] | {"answer": "3"}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "tasks.parquet")
    assert_clean(tmp_path / "tasks.parquet")


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_base64_in_either_alphabet(tmp_path, jpeg, encode):
    row = {"image": encode(jpeg()).decode(), "question": "?"}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    assert [task.image for task in load_tasks(tmp_path)] == [jpeg()]


def test_parquet_with_images_and_dates_inside(tmp_path, jpeg):
    row = {"image": {"bytes": jpeg(), "path": None}, "question": "?", "day": datetime.date.min}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row, row]), tmp_path / "t.parquet")
    first, second = tasks = load_tasks(tmp_path)
    assert (first.id, first.image, first.extra) == ("1", jpeg(), {"day": "0001-01-01"})
    assert (first.group, tasks.unanswered) == (second.group, 2)


@pytest.mark.parametrize(
    ("options", "answer", "right"),
    [
        ([4, 3.5, 1200], "3,5", "B"),
        ([4, 3.5, 1200], "1,200.0", "C"),
        (["7", "07"], "07", "B"),
        (["Red", "Blue"], "blue.", "B"),
        (["B", "A"], "(A)", "A"),
        (["A", "X"], "A", "A"),
        (["C", "D"], "D", "B"),
        (["cat", "dog", "CAB"], "CAB", "C"),
        (["cat", "dog", "hen"], "C, A", "A,C"),
    ],
)
def test_the_answer_may_be_a_text_or_a_letter(write, options, answer, right):
    row = ROWS[0] | {"options": options, "answer": answer}
    assert [task.answer for task in load_tasks(write("t.jsonl", json.dumps(row)))] == [right]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", CSV.replace("b.jpg", "c.jpg"), "line 3: the image 'img/c.jpg' is not there"),
        ("t.csv", "Title\n" + CSV.replace("\n2,", "\n1,"), "line 4: the id '1' is already.*line 3"),
        ("t.csv", CSV.replace("07,None", "07,pink"), "line 2: the answer 'pink' is none"),
        ("t.csv", CSV.replace("07,None", "07,D"), "line 2: the answer 'D' is none"),
        ("t.csv", CSV.replace("red,None,07,None", "B,A,C,A"), r"write \(A\) or \(B\)"),
        ("t.csv", CSV.replace("red,None", "red,"), "line 2: option B is empty"),
        ("t.csv", "image,question,A,B,C,D,E\nimg/a.jpg,?,1,2,,,5", "line 2: option C is empty"),
        ("t.csv", CSV.replace("How many", "Say, how many"), "line 3: more cells"),
        ("t.csv", CSV.replace("How many", '"How many'), "line 3: a quotation mark"),
        ("t.csv", CSV.replace("How many cranes?", ""), "line 3: question is missing"),
        ("t.csv", CSV.replace("10, 20, 110, 90", "0.1, 0.2, 0.3, 0.4"), "line 2: .*in pixels"),
        ("t.csv", CSV.replace("110, 90", "5, 9"), "line 2: the box"),
        ("t.csv", CSV.replace("site", "Answer"), "two columns are called 'answer'"),
        ("t.csv", CSV.replace("image", "photo"), "names the columns image and question"),
        ("t.csv", CSV.replace("red", "réd").encode("cp1252"), "not UTF-8"),
        ("t.csv", CSV.splitlines()[0], "holds no tasks"),
        ("t.jsonl", JSONL[:-9], "line 2: this is not JSON"),
        ("t.jsonl", JSONL + "[1]", "line 3: a row must be a JSON object"),
        ("t.jsonl", JSONL.replace("img/b.jpg", "https://example.org/b.jpg"), "is a URL"),
        ("t.jsonl", JSONL.replace("south", r"\ud83d"), "line 2: a text is not valid Unicode"),
        ("t.json", json.dumps(ROWS)[:-1], "line 1: .*closing bracket is missing"),
        ("t.json", json.dumps(ROWS) + "\n[]", "this is not JSON"),
        ("t.json", "[ ]", "holds no tasks"),
        ("t.parquet", CSV, "not Parquet"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_before_any_task_is_given(write, name, text, message):
    with pytest.raises(InputError, match=message):
        load_tasks(write(name, text))


def test_a_mistyped_path_is_not_taken_for_a_hub_name():
    with pytest.raises(InputError, match=r"no file or folder dta/tasks\.csv"):
        load_tasks("dta/tasks.csv")


def test_a_folder_with_several_tables_is_ambiguous(write):
    write("one.csv", CSV)
    with pytest.raises(InputError, match=r"one\.csv, two\.jsonl"):
        load_tasks(write("two.jsonl", JSONL).parent)


def always_first(write, options, count=20):
    rows = [ROWS[0] | {"id": n, "options": options, "answer": "(A)"} for n in range(count)]
    return write("t.jsonl", "\n".join(map(json.dumps, rows)))


def test_a_set_whose_right_option_is_always_first_is_shuffled(write, caplog):
    caplog.set_level("INFO")
    path = always_first(write, ["A red one", "above the door", "blue", "None of the above."])
    tasks = load_tasks(path, seed=3)
    assert tasks.seed == 3 and caplog.text.count("always A") == 1
    assert {task.answer for task in tasks} == {"A", "B", "C"}
    assert list(tasks) == list(load_tasks(path, seed=3)) != list(load_tasks(path))
    for task in tasks:
        assert task.options[-1] == "None of the above."
        turned = rotations(task)
        assert {each.answer for each in turned} == set("ABCD")
        assert all(each.right_options[each.answer] == "A red one" for each in turned)
    assert load_tasks(always_first(write, ["red", "blue"], count=9)).seed is None


@pytest.mark.parametrize("last", ["Both A and B", "neither (a) nor (b)", "A, B", "B only"])
def test_options_that_name_others_by_letter_keep_their_order(write, last):
    options = ["red", "blue", last]
    assert all(task.options == options for task in load_tasks(always_first(write, options)))


def test_read_rows_serves_other_tables(write):
    path = write("results.csv", "Run 7\nID;Is Correct\n07;1\n")
    (row,) = read_rows(path, required=["id", ("correct", "is_correct")])
    assert (row.values, row.place) == ({"id": "07", "is_correct": "1"}, f"{path}, line 3")


def test_one_question_over_a_folder(write, jpeg, tmp_path):
    for name in ("c.PNG", "notes.txt", ".cache/d.jpg", "._a.jpg"):
        write(name, jpeg())
    tasks = folder_tasks(tmp_path, "Any cracks?")
    assert [task.id for task in tasks] == ["c.PNG", "img/a.jpg", "img/b.jpg"]
    assert all(task.image.is_file() and task.question == "Any cracks?" for task in tasks)
    with pytest.raises(InputError, match="not a folder with images"):
        folder_tasks(tmp_path / "none", "?")
