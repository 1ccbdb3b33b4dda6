"""A training run's TOML file, with `key=value` assignments on top."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from vps.errors import InputError
from vps.settings import explain, merge, read_assignment, read_toml

Config = TypeVar("Config", bound=BaseModel)


def load_config(
    kind: type[Config], path: Path, assignments: Iterable[str] = (), page: str = "docs/training.md"
) -> Config:
    """Paths come out absolute: those of the file lie relative to it, and assigned ones to here."""
    assigned: dict[str, Any] = {}
    for assignment in assignments:
        assigned = merge(assigned, read_assignment(assignment))
    try:
        config = kind.model_validate(merge(read_toml(path), assigned))
    except ValidationError as error:
        raise InputError(explain(error, page)) from None
    anchored: Config = _anchored(config, "", assigned, path.parent)
    return anchored


def _anchored(value: Any, key: str, assigned: Any, folder: Path) -> Any:
    if isinstance(value, BaseModel | dict):
        inner = assigned if isinstance(assigned, Mapping) else {}
        items = dict(value)
        own = {k: _anchored(v, k, inner.get(k), folder) for k, v in items.items()}
        if isinstance(value, dict):
            return own
        return value.model_copy(update={k: v for k, v in own.items() if v != items[k]})
    if isinstance(value, list):
        return [_anchored(item, key, assigned, folder) for item in value]
    home = folder if assigned is None else Path()
    if isinstance(value, Path):
        return (home / value.expanduser()).resolve()
    if key == "model" and isinstance(value, str) and ((home / value).is_dir() or value[:1] == "."):
        return str((home / value).resolve())  # else it is a hub name
    return value
