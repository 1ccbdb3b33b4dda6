"""A set of pictures, each known by the SHA-256 of its file and decoded as little as possible."""

import logging
import os
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np
from platformdirs import user_cache_path

from vps.errors import InputError
from vps.evaluation.answering import OnProgress, Progress, silently
from vps.images import Source
from vps.storage import sha256_of, writing
from vps.supervision.copies.fingerprints import DRAFT_ERROR, Fingerprint, fingerprint, thumbnail
from vps.supervision.copies.hamming import close_pairs

log = logging.getLogger(__name__)

NEAR = 4  # bits between the pHashes of near copies
SURE_COPY = 0.98  # their least correlation


class Alike(NamedTuple):
    """Each picture of `ours` has a pHash `distance` bits from that of each of `theirs`."""

    ours: list[str]
    theirs: list[str]
    distance: int


class Gallery:
    def __init__(self, on_progress: OnProgress = silently) -> None:
        self._on_progress = on_progress
        self._keys: dict[Path, str] = {}
        self._files: dict[str, tuple[Path, str]] = {}  # with what to call each in an error
        self._prints: dict[str, Fingerprint] = {}
        self._embedded = TemporaryDirectory(prefix="vps-")
        self._cache = _open_cache()
        self._thumbnail = lru_cache(4096)(lambda key: thumbnail(*self._files[key]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cache.close()
        self._embedded.cleanup()

    def add(self, image: Path | bytes, owner: str) -> str:
        """The picture's key. `owner` names it if it has no path."""
        if isinstance(image, bytes):
            key = sha256_of(image)
            if key not in self._files:
                path = Path(self._embedded.name, key)
                with writing(path):
                    path.write_bytes(image)
                self._files[key] = path, f"The image of {owner}"
            return key
        if image not in self._keys:
            self._keys[image] = sha256_of(image)
            self._files.setdefault(self._keys[image], (image, str(image)))
        return self._keys[image]

    def finds(self, source: Source) -> bool:
        """Adds a picture of a stored row. One that has moved is found if it was added before."""
        if source.sha256 not in self._files and (path := Path(source.path or "")).is_file():
            self.add(path, source.name)
        return source.sha256 in self._files

    def unreadable(self, keys: Iterable[str]) -> dict[str, InputError]:
        """Fingerprints these pictures, and tells what is wrong with those that fail."""
        return self._decode(keys, draft=True)

    def alike(self, ours: Collection[str], theirs: Collection[str]) -> list[Alike]:
        """Near and exact copies. Drafts rule most pictures out; the rest are decoded whole."""
        for error in self._decode([*ours, *theirs], draft=True).values():
            raise error
        suspects: set[str] = set()
        for group in self._within(ours, theirs, NEAR + 2 * DRAFT_ERROR):
            if len(keys := {*group.ours, *group.theirs}) > 1:
                suspects |= keys
        for error in self._decode(suspects, draft=False).values():
            raise error
        return list(self._within(ours, theirs, NEAR))

    def phashes(self, keys: Collection[str]) -> dict[str, int]:
        """Of those that can be read; each may be a draft's."""
        errors = self.unreadable(keys)
        return {key: self._prints[key].phash for key in keys if key not in errors}

    def pixels(self, key: str) -> str:
        """Equal for two pictures that `alike` paired if their decoded RGB is."""
        return self._prints[key].rgb or key

    def correlation(self, ours: str, theirs: str) -> float | None:
        """Pearson's, of the two at 64 × 64 in RGB. None if either is all one value."""
        a, b = (self._thumbnail(key).ravel() for key in (ours, theirs))
        return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else None

    def are_copies(self, a: str, b: str) -> bool:
        """Of two that `alike` paired: pictures with one layout can share a pHash, too."""
        return self.pixels(a) == self.pixels(b) or (self.correlation(a, b) or 0) >= SURE_COPY

    def _within(self, ours: Iterable[str], theirs: Iterable[str], bits: int) -> Iterator[Alike]:
        (a, our_groups), (b, their_groups) = self._by_hash(ours), self._by_hash(theirs)
        for row, column, distance in close_pairs(a, b, bits).tolist():
            yield Alike(our_groups[row], their_groups[column], distance)

    def _by_hash(self, keys: Iterable[str]) -> tuple[list[int], list[list[str]]]:
        """So that a thousand blank pages are one comparison, and not a million."""
        groups = defaultdict(list)
        for key in dict.fromkeys(keys):
            groups[self._prints[key].phash].append(key)
        return list(groups), list(groups.values())

    def _decode(self, keys: Iterable[str], *, draft: bool) -> dict[str, InputError]:
        def attempt(key: str) -> Fingerprint | InputError:
            try:
                return fingerprint(*self._files[key], draft=draft)
            except InputError as error:
                return error

        wanted = [key for key in dict.fromkeys(keys) if not self._is_known(key, draft)]
        if len(wanted) >= 200:
            log.info("Fingerprinting %d images.", len(wanted))
        errors, threads = {}, ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        try:
            results = zip(wanted, threads.map(attempt, wanted), strict=True)
            for done, (key, result) in enumerate(results, 1):
                self._on_progress(Progress(Path(), len(wanted), done))
                if isinstance(result, InputError):
                    errors[key] = result
                    continue
                self._prints[key] = result
                with suppress(sqlite3.Error):  # a cache that fails only costs time
                    row = key, str(result.phash), result.rgb
                    self._cache.execute("REPLACE INTO prints VALUES (?, ?, ?)", row)
        finally:
            threads.shutdown(cancel_futures=True)
        return errors

    def _is_known(self, key: str, draft: bool) -> bool:
        if key not in self._prints:
            with suppress(sqlite3.Error):
                query = "SELECT phash, rgb FROM prints WHERE sha256 = ?"
                for phash, rgb in self._cache.execute(query, [key]):
                    self._prints[key] = Fingerprint(int(phash), rgb)
        return key in self._prints and (draft or self._prints[key].rgb is not None)


def _open_cache() -> sqlite3.Connection:
    try:
        path = user_cache_path("vps", ensure_exists=True) / "fingerprints-1.sqlite"
        cache = sqlite3.connect(path, isolation_level=None)
        cache.executescript(
            "PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS prints (sha256 TEXT PRIMARY KEY, phash TEXT, rgb TEXT)"
        )
    except (OSError, sqlite3.Error):
        return sqlite3.connect(":memory:")
    return cache
