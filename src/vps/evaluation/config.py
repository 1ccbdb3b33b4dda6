"""config.json: what a run is, and whether two runs are the same one."""

import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from vps.errors import InputError
from vps.evaluation.rows import read_names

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
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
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
