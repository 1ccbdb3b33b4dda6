"""Low-rank adapters on a frozen model, read and written in PEFT's format.

PEFT's own layers switch adapters by freezing the others, which FSDP and recomputed
activations do not survive. Here every role's adapter is a slice of the same two parameters.
"""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.functional import linear

from vps.errors import InputError
from vps.models.local.checkpoints import first_sentence

Part = Literal["language", "tower", "aligner"]
Weights = dict[str, torch.Tensor]  # by PEFT's names

_UNSUPPORTED = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "modules_to_save")


class Adapter(NamedTuple):
    rank: int
    alpha: float
    weights: Weights

    @property
    def layers(self) -> set[str]:
        return {
            key.removeprefix("base_model.model.").rpartition(".lora_")[0] for key in self.weights
        }


class Slots(NamedTuple):
    """Which slice of the trained weights to use, or else which of the starting ones."""

    trained: int | None
    start: int | None


@dataclass
class Switch:
    """One for all layers of a model."""

    slots: Slots = Slots(0, None)  # noqa: RUF009


class LoraLinear(nn.Module):
    start_down: torch.Tensor | None
    start_up: torch.Tensor | None

    def __init__(
        self, base: nn.Linear, rank: int, alpha: float, trained: int, switch: Switch
    ) -> None:
        super().__init__()
        self.weight, self.bias = base.weight, base.bias
        self._rank, self._scale, self._switch = rank, alpha / rank, switch
        self.register_buffer("start_down", None, persistent=False)
        self.register_buffer("start_up", None, persistent=False)
        self.down = self.up = None
        if trained:
            bound = 1 / math.sqrt(base.in_features)
            down = torch.empty(rank, base.in_features).uniform_(-bound, bound).repeat(trained, 1)
            up = torch.zeros(base.out_features, trained * rank)
            self.down, self.up = (nn.Parameter(w.to(base.weight.device)) for w in (down, up))

    def chosen(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """The matrices that the switch selects."""
        slot, start = self._switch.slots
        down: torch.Tensor | None = self.down
        up: torch.Tensor | None = self.up
        if slot is None or down is None:
            slot, down, up = start, self.start_down, self.start_up
        if slot is None or down is None or up is None:
            return None
        own = slice(slot * self._rank, (slot + 1) * self._rank)
        return (down, up) if len(down) == self._rank else (down[own], up[:, own])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        flat = x.reshape(-1, x.shape[-1])
        out = linear(flat, self.weight, self.bias)
        if matrices := self.chosen():
            down, up = (matrix.to(out.dtype) for matrix in matrices)
            out = out.addmm_(linear(flat, down), up.T, alpha=self._scale)
        return out.view(*x.shape[:-1], -1)


def linear_layers(model: nn.Module, language: nn.Module) -> dict[str, Part]:
    """Every linear layer but the head, and the part of the model that it belongs to."""
    inside = set(language.modules())
    parts: dict[str, Part] = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear) and not name.endswith("lm_head"):
            aligns = re.search("connector|merger|projector", name)
            parts[name] = "language" if module in inside else "aligner" if aligns else "tower"
    return parts


def peft_names(layer: str) -> tuple[str, str]:
    return f"base_model.model.{layer}.lora_A.weight", f"base_model.model.{layer}.lora_B.weight"


def read_adapter(folder: Path) -> Adapter:
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        weights = load_file(folder / "adapter_model.safetensors")
        adapter = Adapter(config["r"], config["lora_alpha"], weights)
    except (KeyError, OSError, SafetensorError, ValueError) as error:
        raise InputError(
            f"Cannot read the LoRA adapter {folder} ({first_sentence(error)}); save it again."
        ) from None
    plain = {name for layer in adapter.layers for name in peft_names(layer)} == weights.keys()
    if not plain or any(map(config.get, _UNSUPPORTED)):
        raise InputError(f"{folder} is no plain LoRA adapter; run `vps train merge` on it first.")
    return adapter


def write_adapter(folder: Path, adapter: Adapter, base: str) -> None:
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": base,
        "r": adapter.rank,
        "lora_alpha": adapter.alpha,
        "target_modules": sorted(adapter.layers),
        "bias": "none",
        "inference_mode": True,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    save_file(adapter.weights, folder / "adapter_model.safetensors", {"format": "pt"})
