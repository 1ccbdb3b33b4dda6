"""Compiled parts of models in the user's cache: built on first use, and loaded ever after."""

import hashlib
import os
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from vps.errors import InputError

Part = TypeVar("Part")
Files = Iterable[tuple[str, bytes | memoryview]]

_KEPT_BYTES = 4 * 10**9  # of other parts, when a new one is built
_UNUSABLE = (OSError, RuntimeError, ValueError)


def stored(
    facts: object, load: Callable[[Path], Part], build: Callable[[], Files], stop: threading.Event
) -> Part:
    """`load` of the folder that holds the files of `build`, which depend on `facts` alone."""
    name = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    folder = user_cache_path("vps") / "models" / name
    with suppress(*_UNUSABLE):  # not built yet, or damaged
        with suppress(PermissionError):
            os.utime(folder)  # the parts that were used last are the ones kept
        return load(folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _acquired(FileLock(folder.parent / "lock"), stop):
            with suppress(*_UNUSABLE):  # another process may have built it meanwhile
                return load(folder)
            _save(build(), folder, stop)
            return load(folder)
    except OSError as error:
        raise InputError(
            f"Cannot save the tuned model in {folder.parent} ({error.strerror});"
            " make room there, or set XDG_CACHE_HOME to another folder."
        ) from None


def _acquired(lock: FileLock, stop: threading.Event) -> Any:
    while not stop.is_set():
        with suppress(Timeout):
            return lock.acquire(timeout=0.2)
    raise CancelledError


def _save(files: Files, folder: Path, stop: threading.Event) -> None:
    draft, size = folder.with_name("draft"), 0
    for old in sorted(folder.parent.glob("*/"), key=lambda part: -part.stat().st_mtime):
        size += sum(file.stat().st_size for file in old.iterdir())
        if old in (draft, folder) or size > _KEPT_BYTES:
            shutil.rmtree(old, ignore_errors=True)
    draft.mkdir()
    for name, content in files:
        if stop.is_set():
            raise CancelledError
        with (draft / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        del content  # before the next is made
    draft.rename(folder)
