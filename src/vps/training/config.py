"""The keys that SFT and GRPO share, and a run's TOML file with `key=value` assignments on top."""

import os
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import (
    BaseModel,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    ValidationError,
    field_validator,
)

from vps.errors import InputError
from vps.settings import Section, explain, merge, read_assignment, read_toml
from vps.training.logs import Tracker
from vps.training.policy import PolicyConfig


class AdamConfig(Section):
    beta2: ClassVar[float] = 0.999
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    max_norm: PositiveFloat = 1.0


class RunConfig(Section):
    stage: ClassVar[str]
    page: ClassVar[str]  # that lists the keys
    # Between two sittings of one run. Data and weights may move, as their content is compared.
    may_change: ClassVar[tuple[str, ...]] = (
        "out",
        "report_to",
        "policy.model",
        "policy.checkpointing",
        "validation.every",
    )

    out: Path
    seed: NonNegativeInt = 0
    report_to: tuple[Tracker, ...] = ()
    policy: PolicyConfig
    optimiser: AdamConfig

    @classmethod
    def load(cls, path: Path, assignments: Iterable[str] = ()) -> Self:
        """Paths come out absolute: the file's lie relative to it, and assigned ones to here."""
        assigned: dict[str, Any] = {}
        for assignment in assignments:
            assigned = merge(assigned, read_assignment(assignment))
        try:
            config = cls.model_validate(merge(read_toml(path), assigned))
        except ValidationError as error:
            raise InputError(explain(error, cls.page)) from None
        anchored: Self = _anchored(config, "", assigned, path.parent)
        return anchored

    @field_validator("report_to")
    @classmethod
    def _installed(cls, trackers: tuple[Tracker, ...]) -> tuple[Tracker, ...]:
        if missing := [name for name in trackers if not find_spec(name)]:
            raise InputError(f"report_to needs a package: pip install {' '.join(missing)}.")
        return trackers


def _anchored(value: Any, key: str, assigned: Any, folder: Path) -> Any:
    inner = assigned if isinstance(assigned, Mapping) else {}
    if isinstance(value, BaseModel):
        own = {k: _anchored(v, k, inner.get(k), folder) for k, v in value}
        return value.model_copy(update={k: own[k] for k, v in value if own[k] != v})
    if isinstance(value, dict):  # reward functions are named by their keys
        return {
            _anchored(k, key, inner.get(k), folder): _anchored(v, "", inner.get(k), folder)
            for k, v in value.items()
        }
    if isinstance(value, list):
        return [_anchored(item, key, assigned, folder) for item in value]
    home = folder if assigned is None else Path()
    if isinstance(value, Path):
        return (home / value.expanduser()).resolve()
    if isinstance(value, str):
        # Any other model is a hub's or a server's. Path would raise on a long address.
        local = key in ("model", "name") and (value[:1] == "." or os.path.isdir(home / value))  # noqa: PTH112
        if local or key in ("tools", "functions"):
            return str((home / value).resolve())
    return value
