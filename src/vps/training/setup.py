"""What must stay the same for a run to be resumed. Files count by their content, and may move."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import BaseModel, field_validator

from vps.models.local.lineage import Pool
from vps.models.naming import split_address
from vps.search.prompting import Prompts
from vps.search.tools import function_file
from vps.settings import Settings
from vps.settings.trained import model_folder
from vps.storage import differences, digest, sha256_of
from vps.training.config import RunConfig
from vps.training.policy import Policy


class Material(NamedTuple):
    """What a run learns from."""

    digest: str  # of the data, wherever it lies
    pools: list[Pool]
    settings: Settings  # of the search
    prompts: Mapping[str, str]
    functions: Sequence[str] = ()  # the user's rewards and tools, as FILE:NAME
    pictures: Sequence[str] = ()  # the SHA-256 of each prompt's, where `digest` leaves it out
    frozen: Settings | None = None  # of searches with a frozen reader


class Setup(BaseModel, extra="allow"):
    """The config's keys are its other fields. The validators leave their own output as it is."""

    base_weights: str
    starting_weights: str
    starting_adapters: str  # with that of a role that is not trained
    data: str
    pictures: str
    code: str
    prompts: Mapping[str, str]
    frozen_reader: dict[str, Any] | None
    search: dict[str, Any] | None = None
    reward: dict[str, Any] | None = None

    def changes_since(self, stored: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """What 0.1.0 did not store counts as unchanged."""
        later = self.model_dump(include={"starting_adapters", "pictures", "frozen_reader"})
        return differences(Setup(**later | dict(stored)), self)

    @field_validator("search")
    @classmethod
    def _search_anywhere(cls, search: dict[str, Any] | None) -> dict[str, Any] | None:
        if search is None:
            return None
        helpers = {
            role: search[role] | {"name": _identity(search[role]["name"])}
            for role in ("reader", "judge")
        }
        tools = [Path(tool).name for tool in search["tools"]]
        return search | helpers | {"tools": tools, "prompts": None}

    @field_validator("reward")
    @classmethod
    def _reward_anywhere(cls, reward: dict[str, Any] | None) -> dict[str, Any] | None:
        if reward is None:
            return None
        weights = reward["functions"]
        pairs = weights.items() if isinstance(weights, dict) else weights
        return reward | {"functions": sorted((Path(name).name, weight) for name, weight in pairs)}


def describe(
    config: RunConfig, policy: Policy, adapters: Sequence[torch.Tensor], material: Material
) -> Setup:
    weights = hashlib.sha256()
    for vector in adapters:
        weights.update(vector.cpu().numpy().data)
    start, frozen = policy.start.adapter, material.frozen
    return Setup(
        base_weights=_content_of(policy.base.folder.glob("*.safetensors")),
        starting_weights=weights.hexdigest(),
        starting_adapters=_content_of(start.rglob("*.safetensors") if start else ()),
        data=material.digest,
        pictures=digest(list(material.pictures)),
        code=_content_of(function_file(name, "function") for name in material.functions),
        prompts=material.prompts,
        frozen_reader=frozen and frozen.shaping() | {"prompts": Prompts(frozen.prompts).texts},
        **config.model_dump(mode="json", exclude={"data"}),
    )


def _identity(model: str | None) -> str | None:
    """Of a judge or a frozen reader: a folder's weights, or else its name without the address."""
    if model and os.path.isdir(folder := model_folder(model)):  # noqa: PTH112
        return f"weights {_content_of(folder.rglob('*.safetensors'))}"
    name, url = split_address(model or "")
    return f"{name}@server" if url else model


def _content_of(files: Iterable[Path]) -> str:
    return digest(sorted(map(sha256_of, files)))
