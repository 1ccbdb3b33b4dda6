"""Files that survive a kill or a full disk: a journal of records, whole-file writes and a lock."""

import codecs
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Generic, TextIO, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from vps import errors
from vps.errors import InputError

T = TypeVar("T", bound=BaseModel)


writing = partial(errors.writing, fix="mend that, and the same command goes on from what is saved")


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is whole."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        try:
            with draft.open("w", encoding=encoding, newline="") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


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
