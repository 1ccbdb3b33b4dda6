"""The folders that an assistant may read."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vps.errors import InputError

NO_ROOT = "No folder is open to this server; start it with --root FOLDER."


class Roots:
    def __init__(self, given: Sequence[Path]) -> None:
        """Without any, the working folder, unless that would open all of the user's files."""
        self.folders = [folder.expanduser().resolve() for folder in given]
        for folder in self.folders:
            if not folder.is_dir():
                raise InputError(f"There is no folder {folder}; check --root.")
        here = Path.cwd().resolve()
        if not given and here != here.parent and not Path.home().resolve().is_relative_to(here):
            self.folders = [here]

    def holds(self, path: Path) -> bool:
        """Whether `path`, with every link followed, lies under a root."""
        return any(path.resolve().is_relative_to(folder) for folder in self.folders)

    def locate(self, name: str) -> Path:
        """The real path of a file or folder. The refusal tells nothing of what lies outside."""
        if not self.folders:
            raise InputError(NO_ROOT)
        for folder in self.folders:
            with suppress(OSError, ValueError, RuntimeError):  # no such file, or no such name
                path = (folder / Path(name).expanduser()).resolve(strict=True)
                if self.holds(path) and (path.is_file() or path.is_dir()):
                    return path
        raise InputError(
            f"There is no file {name[:300]!r} within the folders that this server may read "
            f"({', '.join(map(str, self.folders))}); check the path, or add a --root."
        )
