"""What a PEFT LoRA adapter does to its base model's weights."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]

# Settings that are honoured below, or that only say how the saved tensors came about.
# Any other that is set, such as one from a later PEFT, may change what the adapter computes.
_UNDERSTOOD = re.compile(
    "alpha_pattern|auto_mapping|base_model_name_or_path|bias|exclude_modules|inference_mode"
    "|init_lora_weights|layers_pattern|layers_to_transform|lora_alpha|lora_dropout|megatron_core"
    "|modules_to_save|peft_type|peft_version|qalora_group_size|r|rank_pattern|revision"
    "|target_modules|task_type|use_rslora"
)
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # others rewrite the base's weights


class Change(NamedTuple):
    """A tensor becomes `start + scale × up @ down`."""

    start: NDArray[Any] | None = None  # None for the base's own
    factors: tuple[NDArray[Any], ...] = ()  # up and down
    scale: float = 0


def read_changes(folder: Path, saved: Tensors, base: Tensors) -> dict[str, Change] | None:
    """By the name of the base's tensor. None if merging them would not give PEFT's model."""
    config = json.loads((folder / "adapter_config.json").read_bytes())
    if (
        config.get("peft_type") != "LORA"
        or config.get("init_lora_weights", True) not in _PLAIN_STARTS
        or any(value and not _UNDERSTOOD.fullmatch(key) for key, value in config.items())
    ):
        return None
    left = {name.removeprefix("base_model.model."): tensor for name, tensor in saved.items()}
    changes = {}
    for module in [n.removesuffix(".lora_A.weight") for n in left if n.endswith(".lora_A.weight")]:
        down, up = left.pop(f"{module}.lora_A.weight"), left.pop(f"{module}.lora_B.weight", None)
        rank = _setting(config.get("rank_pattern"), module, config.get("r", 8))
        alpha = _setting(config.get("alpha_pattern"), module, config.get("lora_alpha", 8))
        own = base.get(f"{module}.weight")
        if own is None or up is None or own.ndim != 2:
            return None
        if (up.shape, down.shape) != ((len(own), rank), (rank, own.shape[1])):
            return None
        scale = alpha / (rank**0.5 if config.get("use_rslora") else rank)
        changes[f"{module}.weight"] = Change(None, (up, down), scale)
    for saved_name, tensor in left.items():
        name = saved_name.replace(".base_layer.", ".")
        if name not in base or base[name].shape != tensor.shape:
            return None
        changes[name] = changes.get(name, Change())._replace(start=tensor)
    # Where the output layer is tied to the embeddings, PEFT changes only the embeddings.
    tied = "lm_head.weight" not in base and any("embed_tokens" in name for name in changes)
    return changes if changes and not tied else None


def _setting(patterns: Mapping[str, float] | None, module: str, otherwise: float) -> float:
    found = (v for key, v in (patterns or {}).items() if re.match(rf"(.*\.)?({key})$", module))
    return next(found, otherwise)
