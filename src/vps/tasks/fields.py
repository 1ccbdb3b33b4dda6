"""Turns the cells of a row into the fields of a Task, for every format alike."""

import ast
import base64
import hashlib
import json
import math
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from vps.geometry import Box
from vps.search.answers import letter
from vps.search.wording import words
from vps.tasks.scoring import read_letters, same_number
from vps.tasks.tables import Row, as_text
from vps.tasks.task import Task

_LABEL = re.compile(r"(?:^|(?<=\s))(?:\(([A-Z])\)[.:]?|([A-Z])(?:[.):](?=\s)|[\uff0e、\uff09]))")
_LETTER_REQUEST = re.compile(
    r"^(?!.*\b(?:all|each|every|more|multiple|several)\b)"
    r"(?:please )?(?:answer|respond|reply|select|choose)\b.*\bletter\b.*$",
    re.I | re.M,
)
_LIST_COLUMNS = ["options", "choices"]


def make_task(row: Row, used: Collection[str], **fields: Any) -> Task:
    """A Task that keeps the cells not in `used`, and is grouped by its image unless told."""
    if not fields.get("group"):
        image = fields["image"]
        fields["group"] = hashlib.sha256(image).hexdigest()[:16]
    extra = {name: _storable(value) for name, value in row.values.items() if name not in used}
    try:
        task = Task(**fields, extra=extra)
        task.model_dump_json(exclude={"image"})
    except ValueError:
        raise row.error("a text is not valid Unicode") from None
    return task


def _storable(value: object) -> object:
    """Parquet also has dates, decimals and bytes, which a run's JSON could not hold."""
    if isinstance(value, str | int | float):
        return value
    return json.loads(
        json.dumps(value, default=lambda v: f"{len(v)} bytes" if isinstance(v, bytes) else str(v))
    )


def image_fields(row: Row, cell: object, folder: Path) -> dict[str, Any]:
    """`image` from a path, bytes, base64 or the hub's {bytes, path}, and a path's `group`."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes) and cell:
        return {"image": cell}
    if not isinstance(cell, str):
        raise row.error("image must be one file's path")
    if cell.startswith("data:") or (len(cell) > 64 and "." not in cell[-64:]):
        try:
            return {"image": base64.urlsafe_b64decode(cell[cell.find(",", 0, 100) + 1 :])}
        except ValueError:
            raise row.error("image is neither a file's path nor whole base64") from None
    if re.match(r"https?://", cell):
        raise row.error("image is a URL; download it and give its path")
    name = os.path.normpath(cell.replace("\\", "/"))
    path = find_file(folder, name)
    if path is None:
        raise row.error(f"the image {cell!r} is not there (paths start from {folder})")
    return {"image": path, "group": Path(name).as_posix()}


def find_file(folder: Path, name: str) -> Path | None:
    """Forgives letter case, as the Windows or macOS that a table was written on did."""
    try:
        if (path := folder / os.path.expanduser(name)).is_file():  # noqa: PTH111
            return path
        path = folder
        for part in Path(name).parts:
            if not (path / part).exists():
                (part,) = (p.name for p in path.iterdir() if p.name.lower() == part.lower())
            path /= part
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None


def listed(row: Row, name: str) -> list[Any]:
    """A list cell, which a CSV holds as JSON or as Python prints it."""
    value = row.values.get(name, [])
    if isinstance(value, str):
        for parse in (json.loads, ast.literal_eval):
            try:
                # NumPy prints a list without commas, and Python would join its texts into one.
                value = parse(re.sub(r"'\s+'", "', '", row.values[name]))
                break
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    if not isinstance(value, list | tuple):
        example = "[[10, 20, 110, 90]]" if "box" in name else '["red", "blue"]'
        raise row.error(f"{name} must be a list, such as {example}")
    return list(value)


def read_boxes(row: Row, name: str, *, sized: bool = False) -> list[Box]:
    """One box or a list of them; `sized` ones are [x, y, width, height]."""
    cells = listed(row, name)
    boxes = []
    for cell in cells if not cells or isinstance(cells[0], list | tuple) else [cells]:
        try:
            x1, y1, x2, y2 = map(float, cell)
        except (TypeError, ValueError, OverflowError):
            raise row.error(f"the box {cell} is not four numbers") from None
        x2, y2 = (x1 + x2, y1 + y2) if sized else (x2, y2)
        if not (x1 < x2 and y1 < y2 and math.isfinite(x1 + y1 + x2 + y2)) or max(x2, y2) <= 1:
            raise row.error(f"the box {cell} is not [x1, y1, x2, y2] in pixels")
        boxes.append(Box.around(max(x1, 0), max(y1, 0), x2, y2))
    return boxes


def read_options(row: Row) -> tuple[list[str], list[str]]:
    """The options, from a list or from the columns A, B, …, and the columns that held them."""
    columns = [name for name in _LIST_COLUMNS if name in row.values][:1]
    if columns:
        cells = row.values[columns[0]]
        if isinstance(cells, dict):
            cells = [cells[key] for key in sorted(cells) if cells[key] is not None]
        else:
            cells = listed(row, columns[0])
    else:
        prefix = "option_" if "option_b" in row.values else ""
        while (column := prefix + letter(len(columns)).lower()) in row.values:
            columns.append(column)
        later = range(len(columns) + 1, len(columns) + (4 if columns else 2))
        if any(prefix + letter(index).lower() in row.values for index in later):
            raise row.error(f"option {letter(len(columns))} is empty, but a later one is not")
        cells = [row.values[column] for column in columns]
    if any(cell is None or isinstance(cell, list | dict) or not as_text(cell) for cell in cells):
        raise row.error("each option must be a text or a number")
    if len(cells) == 1:
        raise row.error("there is only one option; give two or more, or none")
    options = [as_text(cell) for cell in cells]
    labels = [_LABEL.match(option) for option in options]
    if all(label and (label[1] or label[2]) == letter(n) for n, label in enumerate(labels)):
        options = [_LABEL.sub("", option, count=1).strip() or option for option in options]
    return options, columns


def split_options(text: str) -> tuple[str, list[str]]:
    """A question and the options written into it, or the text whole where that is unclear.

    A request for one letter goes too, since the prompt makes its own.
    """
    labels = list(_LABEL.finditer(text))
    own_lines = [m for m in labels if not text[: m.start()].rpartition("\n")[2].strip()]
    labels = own_lines if len(own_lines) > 1 else labels
    if len(labels) < 2 or any((m[1] or m[2]) != letter(n) for n, m in enumerate(labels)):
        return text, []
    ends = [label.start() for label in labels[1:]] + [len(text)]
    options = [text[label.end() : end].strip() for label, end in zip(labels, ends, strict=True)]
    options[-1], _, rest = (part.strip() for part in options[-1].partition("\n"))
    lead = text[: labels[0].start()].strip()
    if labels is not own_lines:
        options = [option.rstrip(",;") for option in options]
        # On one line, labels may be part of the sentence, and an instruction may trail the last.
        if not lead.endswith(("?", ":")) or re.search(r"[.?!] \w|\?$", options[-1]):
            return text, []
    if not lead or any(not option or "\n" in option for option in options):
        return text, []
    lead = re.sub(r"\s(?:options|choices):$", "", lead, flags=re.I).strip()
    return f"{lead}\n{_LETTER_REQUEST.sub('', rest).strip()}".strip(), options


def gold_letters(row: Row, answer: str, options: list[str], *, by_letter: bool) -> str:
    """The right option's letter. `by_letter` says that the format never gives its text."""
    labels = [letter(index) for index in range(len(options))]
    by_label = ",".join(read_letters(answer, len(options)))
    if by_label and by_letter:
        return by_label
    by_text: list[str] = []
    for same in (str.__eq__, lambda a, b: (words(a) or a) == words(b), same_number):
        by_text = by_text or [x for x, o in zip(labels, options, strict=True) if same(answer, o)]
    if by_label and (not by_text or by_label in by_text or answer.startswith("(")):
        return by_label
    if by_label in labels:
        raise row.error(
            f"the answer {answer!r} is one option's letter and another's text; "
            f"write ({by_label}) or ({by_text[0]})"
        )
    by_text = by_text or [
        label
        for label, option in zip(labels, options, strict=True)
        if words(answer) == words(f"{label} {option}")
    ]
    if len(by_text) != 1:
        problem = "fits several" if by_text else "is none"
        raise row.error(f"the answer {answer!r} {problem} of the options; give its letter")
    return by_text[0]
