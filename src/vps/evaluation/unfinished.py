"""The model calls of searches that have not ended, kept so that none is paid for twice."""

from collections.abc import Iterator
from pathlib import Path

from vps.search.episode import ModelCall
from vps.storage import Journal, digest, writing

UNFINISHED = "unfinished"


class Unfinished:
    """One journal for each search. A call names its picture by content."""

    def __init__(self, run: Path) -> None:
        self._folder = run / UNFINISHED

    def __iter__(self) -> Iterator[ModelCall]:
        for path in self._folder.glob("*.jsonl"):
            yield from Journal(path, ModelCall)

    def of(self, *key: object) -> Journal[ModelCall]:
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
        return Journal(self._folder / f"{digest(*key)}.jsonl", ModelCall)

    def clear(self) -> None:
        """For a change of settings: a call does not say which model answered it, or how."""
        with writing(self._folder):
            for path in self._folder.glob("*.jsonl"):
                path.unlink()

    def tidy(self) -> None:
        if self._folder.is_dir() and not any(self._folder.iterdir()):
            self._folder.rmdir()
