"""config.json: what a run is, and whether two runs are the same one."""

import json
import platform
import re
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from vps.errors import InputError
from vps.evaluation.rows import read_names

# These change how much is run, how fast or at what price, but not what is asked.
_LIMITS = re.compile(
    r"^(version|versions|tasks|planned|plan\.(limit|replicates|exclude))\b"
    r"|\b(limits|budget|concurrency|timeout|retries|api_key_env|input_price|output_price)\b"
    r"|^agent\.prompts\.judge$"  # it is in `judge` too, where it counts
)
_USERS_OWN = re.compile(r"\.(extra|fields)\.")  # names within these mean nothing to us
_PACKAGES = ("visual-parallel-search", "openai", "pyvips", "torch", "transformers", "openvino")


def _shard(given: Any) -> Any:
    """Part i of n, as a pair or as the text i/n."""
    if not isinstance(given, str):
        return given
    if not (found := re.fullmatch(r"\s*([1-9]\d{0,8})\s*/\s*([1-9]\d{0,8})\s*", given)):
        raise InputError(f"--shard takes i/n, from 1/4 to 4/4 for four parts, not {given!r}.")
    return found.groups()


class Plan(BaseModel):
    """Which episodes to run."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    replicates: PositiveInt = 1
    limit: PositiveInt | None = None
    seed: int | None = None  # replicate 1 samples with it, replicate 2 with the next, and so on
    shuffle_seed: int = 0
    shard: Annotated[tuple[PositiveInt, PositiveInt] | None, BeforeValidator(_shard)] = None
    circular: bool = False
    exclude: Annotated[list[str], BeforeValidator(read_names)] = []


class TaskSource(BaseModel):
    name: str
    format: str
    count: int
    digest: str  # of the ids and questions within the limit, in order


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions


class Config(BaseModel):
    version: Literal[1] = 1
    tasks: TaskSource
    plan: Plan
    planned: int  # episodes
    scorer: str | None  # "rules" or the judge's name; None in a batch
    judge: dict[str, Any] | None = None
    agent: dict[str, Any]
    versions: dict[str, str] = Field(default_factory=_versions)


def differences(first: BaseModel, second: BaseModel) -> dict[str, tuple[Any, Any]]:
    """The settings in which two configs differ, limits aside, by their dotted names."""
    ours, theirs = (dict(_flat(config.model_dump(mode="json"))) for config in (first, second))
    return {
        key: (ours.get(key), theirs.get(key))
        for key in ours | theirs
        if ours.get(key) != theirs.get(key) and (_USERS_OWN.search(key) or not _LIMITS.search(key))
    }


def explain(differences: dict[str, tuple[Any, Any]]) -> str:
    """Such as `strategy is "grid" there and "zoom" here`."""
    named = {re.sub(r"^(plan|agent)\.", "", k): v for k, v in differences.items()}
    # Prompts follow from other settings, so those come first.
    order = sorted(named, key=lambda key: ("prompt" in key, key.count(".")))
    clauses = []
    for key in order[:3]:
        there, here = ("unset" if value is None else json.dumps(value) for value in named[key])
        long = max(len(there), len(here)) > 100
        clauses.append(f"{key} differs" if long else f"{key} is {there} there and {here} here")
    return "; ".join(clauses) + (f"; and {len(order) - 3} more" if len(order) > 3 else "")


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flat(inner, f"{key}.{name}" if key else name)
    else:
        yield key, value
