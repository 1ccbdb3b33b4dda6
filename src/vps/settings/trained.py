"""The settings that a checkpoint was trained with."""

import json
import os
from pathlib import Path
from typing import Any

from vps.errors import InputError
from vps.settings.keys import OF_THE_MODEL, Settings

TRAINED = "vps.json"  # in a checkpoint's folder
_READER_PROMPTS = {"reader", "reader_again", "reader_score", "tile"}


def model_folder(name: str | Path) -> Path:
    """Where a named model's files would be. A training run's folder stands for its checkpoint."""
    # os.path, since Path raises on a name that no file can have, such as a long address.
    folder = Path(os.path.expanduser(name))  # noqa: PTH111
    return folder / "checkpoint" if os.path.isfile(folder / "checkpoint" / TRAINED) else folder  # noqa: PTH113


def read_trained(folder: Path) -> dict[str, Any] | None:
    """The record of a checkpoint that vps trained, or None for anything else."""
    if not os.path.isfile(file := folder / TRAINED):  # noqa: PTH113
        return None
    try:
        record = dict(json.loads(file.read_bytes()))
    except (OSError, TypeError, ValueError):
        raise InputError(f"{file} is damaged; copy the checkpoint again.") from None
    if record.get("version") != 1:
        raise InputError(f"{file} is of another version; upgrade vps.")
    return record


def as_trained(given: Settings) -> tuple[dict[str, Any], str | None]:
    """What the named checkpoints were trained with, and the reader's own adapter if it has one."""
    main, reads = given.model.name, given.reader.name or given.model.name
    layer: dict[str, Any] = {"prompts": {}}
    if main and (found := _trained(main)):
        settings, prompts, _ = found
        layer |= {k: v for k, v in settings.items() if k not in ("reader", "reading")}
        layer["prompts"] = {k: v for k, v in prompts.items() if k not in _READER_PROMPTS}
    if not (reads and (found := _trained(reads))):
        return layer, None
    settings, prompts, apart = found
    layer |= {k: v for k, v in settings.items() if k in ("reader", "reading")}
    layer["prompts"] |= {k: v for k, v in prompts.items() if k in _READER_PROMPTS}
    if apart or reads != main:  # under a name of its own, the reader inherits nothing by itself
        users = (
            given.model.model_dump(exclude_unset=True, exclude_none=True) if reads == main else {}
        )
        shared = {k: v for k, v in (settings["model"] | users).items() if k in OF_THE_MODEL}
        layer["reader"] = shared | {"name": None} | layer["reader"]
    return layer, str(model_folder(reads) / "reader") if apart else None


def _trained(name: str) -> tuple[dict[str, Any], dict[str, Path], bool] | None:
    """A checkpoint's settings and prompts, and whether its reader has weights of its own."""
    if not (record := read_trained(model_folder(name))):
        return None
    stored = Settings.model_validate(record.get("settings", {}))
    files = model_folder(name).resolve().glob("prompts/*.md")
    return stored.shaping(), {file.stem: file for file in files}, bool(record.get("per_role"))
