"""Folders that survive a kill or a full disk: whole-file writes, journals, a lock and configs."""

import codecs
import csv
import hashlib
import json
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Generic, TextIO, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from vps import errors
from vps.errors import InputError

T = TypeVar("T", bound=BaseModel)

_LONGEST_CELL = 32_000  # what a spreadsheet holds
# These change how much is run, how fast or at what price, but not what is asked.
_LIMITS = re.compile(
    r"^(version|versions|tasks|planned|plan\.(limit|replicates|exclude))\b"
    r"|\b(limits|budget|concurrency|timeout|retries|api_key_env|input_price|output_price)\b"
    r"|^agent\.prompts\.judge$"  # it is in `judge` too, where it counts
    r"|^search\.(find|size|check|max_cost|max_tokens)\b"  # of a training run, which never finds
)
_USERS_OWN = re.compile(r"\.(extra|fields)\.")  # names within these mean nothing to us

writing = partial(errors.writing, fix="mend that, and the same command goes on from what is saved")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def sha256_of(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    try:
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {content}: {error.strerror}.") from None


def relative_path(file: Path, folder: Path) -> str:
    """The file itself is not resolved: it may be a link into the hub's nameless blobs."""
    return Path(os.path.relpath(file.parent.resolve() / file.name, folder.resolve())).as_posix()


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Where to write a file that takes the place of `path` only once it is whole."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    with drafting(path) as draft, draft.open("w", encoding=encoding, newline="") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, record: BaseModel) -> None:
    with replacing(path) as file:
        file.write(record.model_dump_json(indent=2) + "\n")


def write_csv(path: Path, header: list[str], rows: Iterable[Iterable[object]]) -> None:
    with replacing(path, "utf-8-sig") as file:  # Excel needs the mark to read UTF-8
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        writer.writerows(map(_spreadsheet_text, row) for row in chain([header], rows))


def _spreadsheet_text(value: object) -> str:
    """`value` as a cell that no spreadsheet takes for a formula."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]", "", text)[:_LONGEST_CELL]
    is_formula = re.match(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]", text)
    return f"'{text}" if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", text) else text


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder` and keeps other writers out. The lock dies with its process."""
    lock, owner = FileLock(folder / ".lock"), folder / ".owner"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            who = f" ({owner.read_text()})" if owner.exists() else ""
            raise InputError(
                f"Another process{who} is writing {folder}; wait for it, or use another folder."
            ) from None
    try:
        with suppress(OSError):  # a courtesy, and no reason to stop
            owner.write_text(f"{os.getpid()} on {socket.gethostname()}")
        yield
    finally:
        owner.unlink(missing_ok=True)
        lock.release()


def held_config(path: Path, record: type[T], outputs: Iterable[Path]) -> T | None:
    """The config of the run in a folder, or None where a new run would overwrite no `outputs`."""
    if not path.exists():
        for output in filter(Path.exists, outputs):
            raise InputError(f"{output} exists but belongs to no run; use another folder.")
        return None
    try:
        return record.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{path} is not the config of this kind of run, in this version of vps; "
            "use another folder."
        ) from None


def differences(first: BaseModel, second: BaseModel) -> dict[str, tuple[Any, Any]]:
    """The settings in which two configs differ, limits aside, by their dotted names."""
    ours, theirs = (dict(_flat(config.model_dump(mode="json"))) for config in (first, second))
    return {
        key: (ours.get(key), theirs.get(key))
        for key in ours | theirs
        if ours.get(key) != theirs.get(key) and (_USERS_OWN.search(key) or not _LIMITS.search(key))
    }


def explain(differences: dict[str, tuple[Any, Any]]) -> str:
    """Such as `strategy is "grid" there and "zoom" here`."""
    named = {re.sub(r"^(plan|agent)\.", "", k): v for k, v in differences.items()}
    # Prompts follow from other settings, so those come first.
    order = sorted(named, key=lambda key: ("prompt" in key, key.count(".")))
    clauses = []
    for key in order[:3]:
        there, here = ("unset" if value is None else json.dumps(value) for value in named[key])
        long = max(len(there), len(here)) > 100
        clauses.append(f"{key} differs" if long else f"{key} is {there} there and {here} here")
    return "; ".join(clauses) + (f"; and {len(order) - 3} more" if len(order) > 3 else "")


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flat(inner, f"{key}.{name}" if key else name)
    else:
        yield key, value


class Journal(Generic[T]):
    """Records in JSON Lines, each appended as soon as it exists, and read back as a stream."""

    def __init__(self, path: Path, record: type[T]) -> None:
        self.path, self._record = path, record

    def __iter__(self) -> Iterator[T]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, text in enumerate(file, 1):
                try:
                    yield self._record.model_validate_json(text.removeprefix(codecs.BOM_UTF8))
                except ValidationError:
                    # A last line that a kill cut short has no line end.
                    if text.endswith(b"\n") and text.strip():
                        raise InputError(
                            f"Line {number} of {self.path} is damaged or was written by another "
                            "version of vps; delete the line to have it made again."
                        ) from None

    def append(self, record: T) -> None:
        """Only the holder of the folder's lock may write."""
        with writing(self.path), self.path.open("a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":
                    self.mend()
            file.write(record.model_dump_json().encode() + b"\n")

    def mend(self) -> None:
        """Drop a half-written last line, or end it if only its line end is missing."""
        if not self.path.exists():
            return
        with writing(self.path), self.path.open("r+b") as file:
            last = b"\n"
            for last in file:  # noqa: B007
                pass
            if last.endswith(b"\n"):
                return
            try:
                self._record.model_validate_json(last)
            except ValidationError:
                file.truncate(file.tell() - len(last))
            else:
                file.write(b"\n")

    def replace(self, records: Iterable[T]) -> None:
        """`records` may be drawn from this journal itself."""
        with replacing(self.path) as file:
            file.writelines(record.model_dump_json() + "\n" for record in records)
