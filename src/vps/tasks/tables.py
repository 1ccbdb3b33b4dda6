"""One reader for tables as people save them: JSON Lines, JSON, CSV, TSV and Parquet."""

import csv
import json
import math
import re
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from vps.errors import InputError

# A column that must be there; a tuple lists the names that it may have.
Column = str | tuple[str, ...]

LONGEST_CELL = 2**30  # an image in base64 is one cell
_LINES_ABOVE_HEADER = 50
_CHUNK = 2**20
_TRUTHS = dict.fromkeys(("true", "yes", "y", "t", "1", "correct", "right", "pass"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "f", "0", "incorrect", "wrong", "fail"), False)
_FIRST_ROW, _NEXT_ROW = re.compile(r"\s*\[\s*"), re.compile(r"\s*,\s*")


class Row(NamedTuple):
    """Names are in lower case, with underscores for spaces. An empty cell is left out."""

    place: str  # such as "tasks.csv, line 7"
    values: dict[str, Any]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}.")

    def text(self, *names: str) -> str | None:
        """The first of these cells that is filled, as text."""
        for name in names:
            if isinstance(value := self.values.get(name), list | dict | bytes):
                raise self.error(f"{name} must be one text or number")
            if value is not None:
                return as_text(value)
        return None

    def key(self, name: str) -> str | None:
        """A cell that names something, such as an id: a spreadsheet may save 2 as 2.0 or 2,00."""
        text = self.text(name)
        return text and _whole(text)


def _whole(text: str) -> str:
    return re.sub(r"^(\d+)[.,]00?$", r"\1", text)


def as_truth(value: object) -> bool | None:
    """None if the cell says neither yes nor no."""
    return _TRUTHS.get(_whole(as_text(value)).lower())


def as_text(value: object) -> str:
    """A cell as it was typed: tables store the count 3 as 3.0 once its column has a gap."""
    whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if whole else str(value).strip()


def read_rows(
    path: str | Path, required: Sequence[Column] = (), *, skip: Collection[str] = ()
) -> Generator[Row]:
    """Streams the rows that are not blank. Each has every `required` cell, and none in `skip`."""
    path = Path(path)
    choices = [(column,) if isinstance(column, str) else column for column in required]
    try:
        for place, cells in _records(path, choices, skip):
            row = Row(f"{path}, {place}", {})
            for key, value in cells:
                value = value.strip() if isinstance(value, str) else value
                if _is_empty(value) or (name := _name(key)) in skip:
                    continue
                if row.values.setdefault(name, value) != value:
                    raise row.error(f"two columns are called {name!r}; rename one")
            if not row.values:
                continue
            if missing := _missing(choices, row.values):
                raise row.error(f"{missing} is missing or empty")
            yield row
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8 or JSON Lines.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _is_empty(value: object) -> bool:
    return value in (None, "", []) or (isinstance(value, float) and math.isnan(value))


@lru_cache(maxsize=256)
def _name(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip().lower())


def _missing(choices: list[tuple[str, ...]], names: Collection[str]) -> str | None:
    return next((c[0] for c in choices if not any(name in names for name in c)), None)


_Records = Iterator[tuple[str, Iterable[tuple[str, Any]]]]


def _records(path: Path, choices: list[tuple[str, ...]], skip: Collection[str]) -> _Records:
    if path.suffix.lower() in (".parquet", ".pq"):
        yield from _parquet(path, skip)
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        start = file.read(4096).lstrip()
        file.seek(0)
        if "\0" in start:
            raise InputError(f"{path} holds NUL bytes; save it as CSV UTF-8 or JSON Lines.")
        if re.match(r"\[\s*[{\]]", start):
            yield from _json_array(path, file)
        elif re.match(r"\{(?:[^\r\n]*[,\[{])?[ \t]*[\r\n]", start):  # one object over several lines
            yield _object(path, "row 1", _parse(path, file.read(), 1))
        elif start.startswith("{") or path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            for number, line in enumerate(file, 1):
                if not line.isspace():
                    yield _object(path, f"line {number}", _parse(path, line.rstrip(), number))
        elif start:
            yield from _delimited(path, file, choices)


def _json_array(path: Path, file: TextIO) -> _Records:
    """Decodes a row at a time. One that fails may only be cut short, so more is read for it."""
    decoder, text, at, line, number = json.JSONDecoder(), file.read(_CHUNK), 0, 1, 1
    while True:
        try:
            if not (gap := (_NEXT_ROW if number > 1 else _FIRST_ROW).match(text, at)):
                raise json.JSONDecodeError("a comma or the closing bracket is missing", text, at)
            item, at = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            if more := file.read(max(_CHUNK, len(text) - at)):
                text, at, line = text[at:] + more, 0, line + text.count("\n", 0, at)
                continue
            if re.fullmatch(r"]" if number > 1 else r"\[\s*]", text[at:].strip()):
                return
            raise _not_json(path, error, line) from None
        yield _object(path, f"row {number}", item)
        number += 1


def _parse(path: Path, text: str, first_line: int) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _not_json(path, error, first_line) from None


def _not_json(path: Path, error: Exception, first_line: int) -> InputError:
    if isinstance(error, json.JSONDecodeError):
        line = first_line + error.lineno - 1
        return InputError(f"{path}, line {line}: this is not JSON ({error.msg}).")
    return InputError(f"{path}, line {first_line}: a value is too long or too deep.")


def _object(path: Path, place: str, item: object) -> tuple[str, Iterable[tuple[str, Any]]]:
    if not isinstance(item, dict):
        raise InputError(f"{path}, {place}: a row must be a JSON object, in braces.")
    return place, item.items()


def _delimited(path: Path, file: TextIO, choices: list[tuple[str, ...]]) -> _Records:
    csv.field_size_limit(LONGEST_CELL)
    above, delimiter, header = _find_header(path, file, choices)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(
                    f"more cells than the header has; quote any that hold {delimiter!r}"
                )
            if [cell.strip() for cell in cells] != header:  # joined files repeat their header
                names = (name or f"column_{n}" for n, name in enumerate(header, 1))
                yield f"line {line}", zip(names, cells, strict=False)
            line = above + reader.line_num + 1
    except csv.Error as error:
        problem = error if "header" in str(error) else f"a quotation mark is unpaired ({error})"
        raise InputError(f"{path}, line {line}: {problem}.") from None


def _find_header(
    path: Path, file: TextIO, choices: list[tuple[str, ...]]
) -> tuple[int, str, list[str]]:
    """Reads up to the first line that names every required column, with whichever separator."""
    for number, line in enumerate(islice(file, _LINES_ABOVE_HEADER), 1):
        splits = {
            delimiter: next(
                csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
            )
            for delimiter in ",;\t|"
        }
        for delimiter, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            if any(cells) and not _missing(choices, [_name(cell[:100]) for cell in cells]):
                return number, delimiter, [cell.strip() for cell in cells]
    names = " and ".join(names[0] for names in choices)
    raise InputError(f"{path} needs a header row that names the columns {names}.")


def _parquet(path: Path, skip: Collection[str]) -> _Records:
    import pyarrow
    import pyarrow.parquet

    try:
        # Without these two options, a whole row group of images is read at once.
        with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            columns = [name for name in file.schema_arrow.names if _name(name) not in skip]
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            row_bytes = max((g.total_byte_size // (g.num_rows or 1) for g in groups), default=0)
            size = min(1024, 2**20 // (row_bytes + 1) + 1)
            batches = file.iter_batches(size, columns=columns, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"row {number}", row.items()
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is damaged or not Parquet: {error}") from None
