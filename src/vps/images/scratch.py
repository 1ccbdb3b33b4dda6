"""Temporary files that have no name, so that not even a killed process leaves one behind."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

from vps.errors import InputError


def _folder() -> str:
    # Many systems keep /tmp in memory, which is what these files are meant to spare.
    if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


class Scratch:
    """A file that lasts until it is closed or dropped. `size` is what it is expected to hold."""

    def __init__(self, size: int = 0) -> None:
        self._folder = _folder()
        if size > shutil.disk_usage(self._folder).free:
            raise self._no_room(f"{size / 1e9:.1f} GB are needed")
        try:
            self.file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        except OSError as error:
            raise self._no_room(error.strerror) from None
        self.close = weakref.finalize(self, self.file.close)

    def write(self, data: bytes | memoryview) -> None:
        try:
            self.file.write(data)
            self.file.flush()
        except OSError as error:
            raise self._no_room(error.strerror) from None

    def _no_room(self, cause: str | None) -> InputError:
        return InputError(
            f"Cannot write a temporary file in {self._folder} ({cause}); "
            "set TMPDIR to a folder with more room."
        )


class NamedScratch(Scratch):
    """A temporary file that decoders can open by `path`."""

    def __init__(self, size: int = 0) -> None:
        super().__init__(size)
        self.path = Path(f"/proc/self/fd/{self.file.fileno()}")
        if sys.platform != "linux":  # no other system can open a nameless file again
            self.close()
            descriptor, name = tempfile.mkstemp(prefix="vps-", dir=self._folder)
            self.file, self.path = os.fdopen(descriptor, "w+b"), Path(name)
            self.close = weakref.finalize(self, _remove, self.file.close, self.path)


def _remove(close: Callable[[], None], path: Path) -> None:
    close()
    path.unlink(missing_ok=True)
