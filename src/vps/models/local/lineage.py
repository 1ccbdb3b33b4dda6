"""Where a trained checkpoint came from: its `vps.json`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from vps.errors import InputError
from vps.images import Source
from vps.settings import TRAINED, model_folder, read_trained

Role = Literal["main", "reader"]


class Pool(BaseModel):
    """A file of training data, and the pictures that one role saw in it."""

    path: str
    role: Role
    sources: list[Source]
    phashes: dict[str, str] = {}  # in hex, by SHA-256: what is left of a picture once it has moved


class Lineage(BaseModel):
    version: Literal[1] = 1
    base: str
    stage: str
    config: dict[str, Any] = {}  # of the training run
    settings: dict[str, Any] = {}  # of the search; its prompts are the files in prompts/
    per_role: bool = False  # whether the reader's weights lie apart, in reader/
    pools: list[Pool] = []
    parents: list["Lineage"] = []

    def all_pools(self) -> list[Pool]:
        return [*self.pools, *(pool for parent in self.parents for pool in parent.all_pools())]


def role_folders(folder: Path) -> list[Path]:
    """Where a checkpoint's weights lie: the shared ones, or the main role's and the reader's."""
    lineage = read_lineage(folder)
    return [folder, folder / "reader"] if lineage and lineage.per_role else [folder]


def read_lineage(folder: str | Path) -> Lineage | None:
    """None for a model that was not trained by vps."""
    record = read_trained(model_folder(folder))
    try:
        return Lineage.model_validate(record) if record else None
    except ValidationError:
        raise InputError(
            f"{Path(folder, TRAINED)} is damaged; copy the checkpoint again."
        ) from None
