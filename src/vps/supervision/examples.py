"""The rows of a corpus: examples for SFT, and labelled tiles for RL. None has pixels."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar, get_args

from pydantic import BaseModel

from vps.errors import InputError
from vps.geometry import Box
from vps.images import Picture, Source, View, open_picture
from vps.models import Message, ToolSpec
from vps.search.episode import Record, Role
from vps.storage import relative_path
from vps.supervision.manifest import MANIFEST
from vps.supervision.tables import read_table, write_table

Split = Literal["train", "validation"]
SPLITS: tuple[Split, ...] = get_args(Split)
Candidate = Literal["most-overlap", "overlap", "edge", "zero-overlap"]
TILES = "tiles.parquet"


class Sourced(BaseModel):
    """On disk a source's path is relative to the file, so a corpus moves with its images."""

    version: Literal[1] = 1
    id: str
    task: str  # the id of the task that it came from
    split: Split
    sources: list[Source]

    def seen_from(self, folder: Path) -> Self:
        return self.model_copy(update={"sources": [_relative(s, folder) for s in self.sources]})

    def found_from(self, folder: Path) -> Self:
        sources = [
            source.model_copy(update={"path": os.path.normpath(folder.resolve() / source.path)})
            for source in self.sources
            if source.path
        ]
        return self.model_copy(update={"sources": sources})


class Example(Sourced):
    """One conversation. Its assistant messages are what the student learns to write."""

    role: Role
    messages: list[Message]
    tools: list[ToolSpec] = []


class LabelledTile(Sourced):
    """Only the question, options, query, tile id and view may reach a reader."""

    question: str
    options: list[str] = []
    query: str | None = None
    tile_id: str  # as the grid names it, such as r2c3
    view: View
    grid: int  # the n of its grid
    candidate: Candidate  # why it was picked, which is not its label
    boxes: list[Box] = []  # the task's gold boxes, wherever they lie
    targets: list[Box] = []  # what a reader is to find: the subjects if known, else `boxes`
    answer: str | None = None  # the gold answer, in words
    record: Record  # the label
    labeller: str  # "geometry", or the name of the model whose record this is
    checks: list[str] = []  # what the verifier and the rewrite did


Row = TypeVar("Row", bound=Sourced)


def write_examples(folder: Path, examples: Sequence[Example]) -> None:
    """Writes train.parquet and validation.parquet."""
    for split in SPLITS:
        own = (example.seen_from(folder) for example in examples if example.split == split)
        write_table(folder / f"{split}.parquet", Example, own)


def write_tiles(folder: Path, tiles: Iterable[LabelledTile]) -> None:
    write_table(folder / TILES, LabelledTile, (tile.seen_from(folder) for tile in tiles))


def read_examples(path: str | Path, split: Split | None = None) -> Iterator[Example]:
    """From a step's folder, or one file of it."""
    return _read(Path(path), [f"{name}.parquet" for name in SPLITS], Example, split)


def read_tiles(path: str | Path, split: Split | None = None) -> Iterator[LabelledTile]:
    return _read(Path(path), [TILES], LabelledTile, split)


async def keep_source(picture: Picture, folder: Path) -> Source:
    """The picture as rows in `folder` name it. One that has no file is saved there."""
    path = await picture.save(folder.resolve() / "images")
    return _relative(picture.source.model_copy(update={"path": str(path)}), folder)


async def open_source(source: Source, decode: bool = True) -> Picture:
    """The picture of a row that was read from disk. The caller closes it."""
    assert source.path
    pages = ",".join(map(str, source.pages))
    picture = await open_picture(
        Path(source.path), pages=pages, dpi=source.dpi or 300, decode=decode
    )
    if picture.source.id != source.id:
        picture.close()
        raise InputError(f"{source.path} has changed since it was labelled; make the data again.")
    return picture


def _read(path: Path, names: list[str], kind: type[Row], split: Split | None) -> Iterator[Row]:
    path = path.expanduser()
    files = [path] if path.is_file() else [path / name for name in names if (path / name).exists()]
    if not files and (path / MANIFEST).exists():
        raise InputError(f"{path} holds no {names[0]}; its {MANIFEST} says what its step kept.")
    if not files:
        raise InputError(f"{path} holds no {names[0]}; name a folder that vps data wrote.")
    return (
        row.found_from(file.parent)
        for file in files
        for row in read_table(file, kind)
        if split in (None, row.split)
    )


def _relative(source: Source, folder: Path) -> Source:
    if source.path is None:
        raise ValueError(f"{source.name} has no file; name it with keep_source")
    if not Path(source.path).is_absolute():
        return source
    return source.model_copy(update={"path": relative_path(Path(source.path), folder)})
