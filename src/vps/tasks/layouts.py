"""The user's own table and each benchmark's layout, as streams of Tasks."""

import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from vps.errors import InputError
from vps.geometry import Box
from vps.tasks.fields import (
    find_file,
    gold_letters,
    image_fields,
    listed,
    make_task,
    read_boxes,
    read_options,
    split_options,
)
from vps.tasks.tables import Column, Row, read_rows
from vps.tasks.task import Task, shuffled

Rows = Iterator[tuple[Row, Task]]

_VSTAR_FOLDERS = ("direct_attributes", "relative_position")
_ANY_TASK: list[Column] = [
    ("image", "images", "image_1"),
    ("question", "text", "query", "prompt", "problem", "what"),
]


class Layout(NamedTuple):
    name: str
    marks: set[str]  # columns that tell it from the others
    read: Callable[[Path], Rows]


def layout_of(path: Path) -> Layout:
    with closing(read_rows(path, _ANY_TASK, skip=["crop_image"])) as rows:
        first = next(rows, None)
    if first is None:
        raise InputError(f"{path} holds no tasks.")
    return next(layout for layout in _LAYOUTS if layout.marks <= first.values.keys())


def _own(path: Path) -> Rows:
    used = {"id", "image", "answer", "boxes", "group", "rotation_of", "category"}
    for number, row in enumerate(read_rows(path, ["image", ("question", "what")]), 1):
        options, columns = read_options(row)
        answer = row.text("answer")
        if options and answer is not None:
            answer = gold_letters(row, answer, options, by_letter=False)
        fields = image_fields(row, row.values["image"], path.parent)
        asked = "question" if "question" in row.values else "what"
        question = row.text(asked) or ""
        if not options and answer and len(answer) == 1 and answer.isupper():
            question, options = split_options(question)
            answer = gold_letters(row, answer, options, by_letter=True) if options else answer
        fields |= {
            "id": row.key("id") or str(number),
            "question": question,
            "options": options,
            "answer": answer,
            "boxes": read_boxes(row, "boxes"),
            "group": row.key("group") or fields.get("group"),
            "rotation_of": row.key("rotation_of"),
            "category": row.text("category"),
        }
        yield row, make_task(row, used.union(columns, [asked]), **fields)


def question_fields(row: Row, text: str | None, answer: str | None) -> dict[str, Any]:
    """For benchmarks that write the options into the question, and answer them by letter."""
    question, options = split_options((text or "").replace("<image>", "").strip())
    if options and answer is not None:
        answer = gold_letters(row, answer, options, by_letter=True)
    return {"question": question, "options": options, "answer": answer}


def _benchmark_boxes(row: Row, *, sized: bool = False) -> list[Box]:
    """Boxes only feed the hit rates, so a bad one must not cost a file that nobody can mend."""
    try:
        return read_boxes(row, "bbox", sized=sized)
    except InputError:
        return []


def vstar_categories(folder: Path) -> list[Path]:
    return sorted(p for p in [folder, *folder.iterdir()] if p.name in _VSTAR_FOLDERS)


def vstar_folder(folder: Path, seed: int) -> Rows:
    """V*Bench's files beside each image, whose first option is always the right one."""
    for category in vstar_categories(folder):
        files = sorted(p for p in category.iterdir() if not p.name.startswith("."))
        images = {p.stem: p for p in files if p.suffix.lower() != ".json"}
        for labels in (p for p in files if p.suffix.lower() == ".json"):
            for row in read_rows(labels, ["question", "options"]):
                if labels.stem not in images:
                    raise row.error(f"no image called {labels.stem} lies beside it")
                fields = {
                    "id": f"{category.name}/{labels.stem}",
                    "image": images[labels.stem],
                    "question": row.text("question"),
                    "options": read_options(row)[0],
                    "answer": "A",
                    "boxes": _benchmark_boxes(row, sized=True),
                    "group": labels.stem,
                    "category": category.name,
                }
                task = make_task(row, ["question", "options", "bbox"], **fields)
                yield row, shuffled(task, seed)


def _vstar_table(path: Path) -> Rows:
    """V*Bench's test_questions.jsonl, or its Parquet mirror. Both are shuffled already."""
    used = ["image", "text", "question_id", "label", "category"]
    for row in read_rows(path, used[:4]):
        if row.text("category") in ("OCR", "GPT4V-hard"):
            continue
        fields = image_fields(row, row.values["image"], path.parent)
        image = fields["image"]
        if isinstance(image, Path) and (labels := find_file(image.parent, f"{image.stem}.json")):
            for gold in read_rows(labels):
                fields |= {"boxes": _benchmark_boxes(gold, sized=True), "group": image.stem}
        fields |= question_fields(row, row.text("text"), row.text("label"))
        fields |= {"id": row.text("question_id"), "category": row.text("category")}
        yield row, make_task(row, used, **fields)


def _hr_bench(path: Path) -> Rows:
    used = ["index", "question", "answer", "image", "category"]
    with closing(_PointedImages(path)) as pointed:
        for row in read_rows(path, used[:4]):
            index = row.text("index") or ""
            if not index.isdecimal():
                raise row.error(f"the index {index!r} is not a whole number")
            options, columns = read_options(row)
            question = str(int(index) // 4)
            fields = image_fields(row, pointed.resolve(row), path.parent) | {
                "id": index,
                "question": row.text("question"),
                "options": options,
                "answer": gold_letters(row, row.text("answer") or "", options, by_letter=True),
                "group": question,
                "rotation_of": question,
                "category": row.text("category"),
            }
            yield row, make_task(row, used + columns, **fields)


class _PointedImages:
    """In VLMEvalKit's tables, a short image cell is the index of the row that holds the image.

    That row may lie anywhere, so the first such cell has all their images copied to disk.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._store = tempfile.TemporaryFile()  # noqa: SIM115
        self._spans: dict[str | None, tuple[int, int]] = {}

    def resolve(self, row: Row) -> object:
        if (index := self._pointer(row)) is None:
            return row.values["image"]
        if not self._spans:
            wanted = set(map(self._pointer, read_rows(self._path, ["image"])))
            for other in read_rows(self._path, ["image"]):
                if other.text("index") in wanted and self._pointer(other) is None:
                    span = self._store.tell(), self._store.write(other.values["image"].encode())
                    self._spans[other.text("index")] = span
        if index not in self._spans:
            raise row.error(f"its image is that of index {index}, which has none")
        start, length = self._spans[index]
        self._store.seek(start)
        return self._store.read(length).decode()

    @staticmethod
    def _pointer(row: Row) -> str | None:
        cell = row.values["image"]
        return str(cell) if isinstance(cell, str | int) and len(str(cell)) <= 64 else None

    def close(self) -> None:
        self._store.close()


def _zoom_bench(path: Path) -> Rows:
    used = ["id", "image", "query", "prompt", "response", "answer", "bbox", "question_type"]
    required: list[Column] = ["image", ("query", "prompt"), ("response", "answer")]
    # The crop gives the place away, so it is not even read.
    for number, row in enumerate(read_rows(path, required, skip=["crop_image"]), 1):
        fields = image_fields(row, row.values["image"], path.parent)
        fields |= question_fields(row, row.text("query", "prompt"), row.text("response", "answer"))
        fields |= {
            "id": row.text("id") or f"{path.stem}/{number}",
            "boxes": _benchmark_boxes(row),
            "category": row.text("question_type"),
        }
        yield row, make_task(row, used, **fields)


def _tir_bench(path: Path) -> Rows:
    used = ["id", "task", "prompt", "image_1", "answer"]
    with ExitStack() as stack:
        archive = None
        for row in read_rows(path, used[:2]):
            if row.text("task") != "visual_search":
                continue
            if "image_2" in row.values:
                raise row.error("it has a second image, and a task takes one")
            name = row.text("image_1") or ""
            if find_file(path.parent, name) or not (path.parent / "data.zip").is_file():
                fields = image_fields(row, name, path.parent)
            else:
                try:
                    archive = archive or stack.enter_context(
                        zipfile.ZipFile(path.parent / "data.zip")
                    )
                    fields = {"image": archive.read(name), "group": name}
                except (KeyError, zipfile.BadZipFile):
                    raise row.error(f"data.zip is damaged or lacks the image {name!r}") from None
            fields |= question_fields(row, row.text("prompt"), row.text("answer"))
            yield row, make_task(row, used, id=row.text("id"), category="visual_search", **fields)


def _visual_probe(path: Path) -> Rows:
    used = ["images", "doc_id", "problem", "solution", "data_source"]
    for row in read_rows(path, used[:4]):
        name, *others = map(str, listed(row, "images"))
        if others:
            raise row.error("it has several images, and a task takes one")
        # A path starts with the repository's name, which is no folder in it.
        inside = name if find_file(path.parent, name) else name.partition("/")[2]
        fields = image_fields(row, inside, path.parent) | {
            "group": name,
            "id": row.text("doc_id"),
            "question": (row.text("problem") or "").replace("<image>", "").strip(),
            "answer": row.text("solution"),
            "category": row.text("data_source"),
        }
        yield row, make_task(row, used, **fields)


_LAYOUTS = [
    Layout("hr-bench", {"index", "question", "cycle_category"}, _hr_bench),
    Layout("tasks", {"question"}, _own),
    Layout("vstar", {"text", "label", "question_id"}, _vstar_table),
    Layout("zoombench", {"query", "response"}, _zoom_bench),
    Layout("zoombench", {"prompt", "answer", "question_type"}, _zoom_bench),
    Layout("tir-bench", {"task", "prompt", "image_1"}, _tir_bench),
    Layout("visualprobe", {"images", "problem", "solution"}, _visual_probe),
    Layout("tasks", set(), _own),
]
