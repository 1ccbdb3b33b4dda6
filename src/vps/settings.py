"""Every setting, and how flags, the environment and a TOML file combine into them."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_serializer,
)

from vps.errors import InputError
from vps.geometry import Frame

Strategy = Literal["grid", "zoom", "direct", "guided", "find"]
ROLES = ("model", "reader", "judge")

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "overlap": 0,
        "margins": False,
        "regions": False,
        "queries": False,
        "strips": False,
        "compaction": False,
        "loop_breaking": False,
    }
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSettings(Section):
    """One role's model. None leaves a value to the model's family, its provider or its server."""

    name: str | None = None
    api_key_env: str | None = None
    temperature: NonNegativeFloat | None = None
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: PositiveInt | None = None
    thinking: bool | None = None
    pixels: int | None = Field(None, ge=64 * 64)
    frame: Frame | None = None
    context: PositiveInt | None = None
    tool_calls: Literal["native", "text"] | None = None
    concurrency: PositiveInt | None = None
    timeout: PositiveFloat | None = None
    retries: NonNegativeInt = 4
    input_price: NonNegativeFloat | None = None  # for a million tokens
    output_price: NonNegativeFloat | None = None
    extra: dict[str, Any] = {}
    device: str | None = None
    precision: Literal["float32", "bfloat16", "float16", "int8"] | None = None

    @field_serializer("name", when_used="json-unless-none")
    def _without_credentials(self, name: str) -> str:
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", name)


# These go with a model, and the rest with a role.
_OF_THE_MODEL = set(ModelSettings.model_fields) - {
    "temperature",
    "top_p",
    "max_tokens",
    "thinking",
    "pixels",
}

TRAINED = "vps.json"  # in a checkpoint's folder

# What shapes a model's prompts and views, unlike where it runs. A checkpoint brings only these.
_SHAPE_A_ROLE = {"pixels", "frame", "tool_calls", "thinking"}
_SHAPE_A_SEARCH = {"strategy", "reading", "report", "overlap", "margins", "regions", "queries"}
_SHAPE_A_SEARCH |= {"strips", "compaction", "loop_breaking", "dpi"}
_READER_PROMPTS = {"reader", "reader_again", "reader_score", "tile"}


class Limits(Section):
    """Caps for one question."""

    turns: PositiveInt | None = None  # None: the strategy's own
    reader_calls: NonNegativeInt = 400
    tokens: PositiveInt = 1_000_000
    seconds: PositiveFloat = 1800


class Caps(Section):
    """Caps for a whole run of find, batch or eval, counted over all of its sittings."""

    cost: NonNegativeFloat | None = None
    tokens: NonNegativeInt | None = None


class FindSettings(Section):
    size: PositiveInt | None = None  # the longer side of the thing sought, in pixels
    check: bool = True


class Settings(Section):
    model: ModelSettings = ModelSettings()
    reader: ModelSettings = ModelSettings()
    judge: ModelSettings = ModelSettings()
    strategy: Strategy | None = None
    preset: Literal["paper"] | None = None
    concurrency: PositiveInt | None = None
    limits: Limits = Limits()
    budget: Caps = Caps()
    find: FindSettings = FindSettings()
    # Its usual name is taken by pydantic.
    fields: dict[str, Any] | str | None = Field(None, validation_alias="schema")
    reading: Literal["json", "score"] | None = None
    report: Literal["full", "dense"] = "full"
    thorough: bool = False
    forced_grid: bool = False
    overlap: float = Field(0.1, ge=0, le=0.5)
    margins: bool = True
    regions: bool = True
    queries: bool = True
    strips: bool = True
    compaction: bool = True
    loop_breaking: bool = True
    pages: str | None = Field(None, coerce_numbers_to_str=True)
    dpi: int = Field(300, ge=36, le=2400)
    prompts: dict[str, Path] = {}
    tools: list[str] = []

    def role(self, role: Literal["model", "reader", "judge"]) -> ModelSettings:
        """A role's settings, with what it inherits from the main model and the top level."""
        own: ModelSettings = getattr(self, role)
        values: dict[str, Any] = {"concurrency": self.concurrency}
        if role == "reader":
            values["thinking"] = False  # a thinking reader can spend its budget and say nothing
        if own.name in (None, self.model.name):
            values |= {k: v for k, v in self.model if k in _OF_THE_MODEL and v is not None}
        values |= {k: v for k, v in own if k in own.model_fields_set and v is not None}
        return ModelSettings(**values)

    def shaping(self) -> dict[str, Any]:
        """What a model must run with to see what it saw in training, as in a config file."""
        include: dict[str, Any] = dict.fromkeys(_SHAPE_A_SEARCH, True)
        include |= dict.fromkeys(("model", "reader"), _SHAPE_A_ROLE)
        return self.model_dump(mode="json", include=include, exclude_none=True)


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
        named = {role: {"name": layer[role]} for role in ROLES if isinstance(layer.get(role), str)}
        chosen = merge(chosen, {**layer, **named})
    chosen = PRESETS.get(str(chosen.get("preset")), {}) | chosen
    try:
        given = Settings.model_validate(chosen)
        trained, reader = _as_trained(given)
        chosen = merge(trained, chosen)
        if reader:
            chosen["reader"] = {**dict(chosen["reader"]), "name": reader}
        return Settings.model_validate(chosen)
    except ValidationError as error:
        raise InputError(explain(error, "docs/settings.md")) from None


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


def _as_trained(given: Settings) -> tuple[dict[str, Any], str | None]:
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
        shared = {k: v for k, v in (settings["model"] | users).items() if k in _OF_THE_MODEL}
        layer["reader"] = shared | {"name": None} | layer["reader"]
    return layer, str(model_folder(reads) / "reader") if apart else None


def _trained(name: str) -> tuple[dict[str, Any], dict[str, Path], bool] | None:
    """A checkpoint's settings and prompts, and whether its reader has weights of its own."""
    if not (record := read_trained(model_folder(name))):
        return None
    stored = Settings.model_validate(record.get("settings", {}))
    files = model_folder(name).resolve().glob("prompts/*.md")
    return stored.shaping(), {file.stem: file for file in files}, bool(record.get("per_role"))


def merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    if under.get("name") and over.get("name") not in (None, under["name"]):
        # Another model: the key, prices and quirks written for the first are not its own.
        merged = {key: value for key, value in under.items() if key not in _OF_THE_MODEL}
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
    config = read_toml(path)
    # The files that a config names lie relative to it.
    if isinstance(prompts := config.get("prompts"), dict):
        config["prompts"] = {name: path.parent / str(file) for name, file in prompts.items()}
    if isinstance(tools := config.get("tools"), list):
        config["tools"] = [str(path.parent / str(tool)) for tool in tools]
    if isinstance(schema := config.get("schema"), str) and not schema.lstrip().startswith("{"):
        config["schema"] = str(path.parent / schema)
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
