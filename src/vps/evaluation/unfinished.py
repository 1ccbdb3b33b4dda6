"""The model calls of searches that have not ended, kept so that none is paid for twice."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from vps.search.episode import Event, ModelCall
from vps.storage import Journal, digest, writing

UNFINISHED = "unfinished"


class Calls(Journal[ModelCall]):
    """Those of one search. A call names its picture by content."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, ModelCall)
        self.earlier = list(self)  # for the search to reuse
        self._saved = set(map(id, self.earlier))

    def note(self, event: Event) -> None:
        if isinstance(event, ModelCall) and event.reply and id(event) not in self._saved:
            with writing(self.path):
                self.path.parent.mkdir(exist_ok=True)
            self.append(event)

    def forget(self) -> None:
        with writing(self.path):
            self.path.unlink(missing_ok=True)
        with suppress(OSError):  # other searches are unfinished still
            self.path.parent.rmdir()


class Unfinished:
    def __init__(self, run: Path) -> None:
        self._folder = run / UNFINISHED

    def __iter__(self) -> Iterator[ModelCall]:
        for path in self._folder.glob("*.jsonl"):
            yield from Journal(path, ModelCall)

    def of(self, *key: object) -> Calls:
        return Calls(self._folder / f"{digest(*key)}.jsonl")

    def clear(self) -> None:
        """For a change of settings: a call does not say which model answered it, or how."""
        for path in list(self._folder.glob("*.jsonl")):
            Calls(path).forget()
