"""How flags, the environment, a TOML file and a checkpoint combine into settings."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vps.errors import InputError
from vps.settings.keys import OF_THE_MODEL, PRESETS, ROLES, Settings
from vps.settings.trained import as_trained


def load_settings(
    config: str | Path | None = None, assignments: Iterable[str] = (), **flags: Any
) -> Settings:
    """Flags beat `key=value` assignments, then VPS_MODEL, the config file, the preset, and last
    what a checkpoint was trained with."""
    layers = [
        read_config(Path(config)) if config else {},
        {"model": os.environ.get("VPS_MODEL") or None},
        *map(read_assignment, assignments),
        flags,
    ]
    chosen: dict[str, Any] = {}
    for layer in layers:
        chosen = merge(chosen, _with_tables(layer))
    chosen = PRESETS.get(str(chosen.get("preset")), {}) | chosen
    try:
        given = Settings.model_validate(chosen)
        trained, reader = as_trained(given)
        chosen = merge(trained, chosen)
        if reader:
            chosen["reader"] = {**dict(chosen["reader"]), "name": reader}
        return Settings.model_validate(chosen)
    except ValidationError as error:
        raise InputError(explain(error, "docs/settings.md")) from None


def _with_tables(layer: Mapping[str, Any]) -> dict[str, Any]:
    """`model = "NAME"` is short for `model.name`."""
    return {k: {"name": v} if k in ROLES and isinstance(v, str) else v for k, v in layer.items()}


def merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    if under.get("name") and over.get("name") not in (None, under["name"]):
        # Another model: the key, prices and quirks written for the first are not its own.
        merged = {key: value for key, value in under.items() if key not in OF_THE_MODEL}
    for key, value in over.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), Mapping) and key != "schema":
            merged[key] = merge(merged[key], value)
        elif value is not None:
            merged[key] = value
    return merged


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"The config file {path} is not TOML in UTF-8: {error}.") from None


def read_config(path: Path) -> dict[str, Any]:
    """The files and folders that a config names lie relative to it."""

    def beside(file: object) -> Path:
        return path.parent / Path(str(file)).expanduser()

    config = _with_tables(read_toml(path))
    for role in (config[role] for role in ROLES if isinstance(config.get(role), dict)):
        if path.parent != Path() and str(role.get("name")).startswith("."):
            role["name"] = str(beside(role["name"]).resolve())
    if isinstance(prompts := config.get("prompts"), dict):
        config["prompts"] = {name: beside(file) for name, file in prompts.items()}
    if isinstance(tools := config.get("tools"), list):
        config["tools"] = [str(beside(tool)) for tool in tools]
    if isinstance(schema := config.get("schema"), str) and not schema.lstrip().startswith("{"):
        config["schema"] = str(beside(schema))
    return config


def read_assignment(assignment: str) -> dict[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set takes key=value, such as reader.pixels=500000, not {key!r}.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()  # the shell has taken the quotes off a string
    outer, *inner = key.strip().split(".")
    for part in reversed(inner):
        value = {part: value}
    return {outer: value}


def explain(error: ValidationError, page: str) -> str:
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        return f"There is no setting {key!r}; {page} lists them all."
    if first["type"] == "missing":
        return f"The setting {key} is missing; {page} describes it."
    return f"The setting {key} is wrong: {first['msg'].replace('Input', 'it', 1)}."
