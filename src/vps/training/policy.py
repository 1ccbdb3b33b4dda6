"""The model that is trained: a frozen base, and a LoRA adapter for both roles or one for each."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from vps.errors import InputError
from vps.models.local.checkpoints import Checkpoint, find_checkpoint
from vps.models.local.general.pretrained import best_precision, load_pretrained
from vps.models.local.lineage import read_lineage, role_folders
from vps.settings import Section
from vps.training import lora
from vps.training.attention import use_block_attention
from vps.training.encoder import Encoder
from vps.training.features import Sight
from vps.training.head import score_targets
from vps.training.memory import keep_freed_memory
from vps.training.passes import run_pass
from vps.training.recurrence import use_branches
from vps.training.rows import Role, Row

ROLES: tuple[Role, Role] = ("main", "reader")
_LONG = 2048  # tokens in a row; on a CPU, what attention keeps grows with their square


class PolicyConfig(Section):
    """What is None comes from the checkpoint that training starts from, if there is one."""

    model: str  # a base model, or an earlier checkpoint
    rank: PositiveInt | None = None  # 32
    alpha: PositiveFloat | None = None  # twice the rank
    modules: list[str] | None = None  # the language model's layers by their last name; all
    tower: bool = False
    aligner: bool = False
    per_role: bool | None = None
    precision: Literal["float32", "bfloat16"] | None = None
    checkpointing: bool | None = None  # recompute activations; by default on a GPU, or if long


class Scores(NamedTuple):
    log_probs: torch.Tensor  # of every row's targets, one after another
    entropy: torch.Tensor


class Policy(nn.Module):
    def __init__(
        self,
        config: PolicyConfig,
        device: str | torch.device = "cpu",
        trains: Sequence[Role] = ROLES,
        seed: int = 0,
    ) -> None:
        """With an adapter for each role, those not in `trains` stay as they start."""
        super().__init__()
        self.start = start = find_checkpoint(config.model, threading.Event())
        self.base = replace(start, adapter=None)
        self.parent = read_lineage(start.adapter or start.folder)
        starts = _read_adapters(start)
        self.base_name = _base_name(start.name, start.adapter)
        self.per_role = len(starts) > 1 if config.per_role is None else config.per_role
        self.trains = [role for role in ROLES if role in trains]
        self._starts = len(starts)
        self.rank, self.alpha = _shape(config, starts, self.per_role)

        on_cpu = str(device) == "cpu"
        if on_cpu:
            keep_freed_memory()
        # Never float16, in which small gradients become zero.
        halved = best_precision(str(device)) == "bfloat16"
        precision = config.precision or ("bfloat16" if halved else "float32")
        self.model, processor = load_pretrained(self.base, str(device), precision)
        _require_plain_head(config.model, self.model.config.get_text_config())
        self.model.requires_grad_(False)
        use_block_attention(self.model)
        use_branches(self.model)
        self._switch = lora.Switch()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.layers, frozen = self._adapt(config, starts)
        if starts:
            self._fill(starts)
        tuned = on_cpu and not config.precision
        self.sight = Sight(self.model, processor, self.base, frozen=frozen, tuned=tuned)
        self.encoder = Encoder(processor, self.model.config)
        self._checkpointing = config.checkpointing
        self._recomputes = False
        self.train()

    def forward(
        self,
        rows: Sequence[Row],
        temperature: float = 1.0,
        reference: bool = False,
        entropy: bool = True,
    ) -> Scores:
        """Score the rows' targets; with `reference`, by the policy as it started.

        Each run of rows with the same adapter is one pass of the model.
        """
        parts = []
        for slots, run in groupby(rows, lambda row: self._slots(row.role, reference)):
            own = list(run)
            self._recompute_if_needed(own)
            with self._using(slots), torch.no_grad() if reference else nullcontext():
                hidden, places = run_pass(self.model, self.encoder, self.sight, own)
            wanted = [
                (node, row.ids[target])
                for row, reads in zip(own, places, strict=True)
                for node, target in zip(reads, row.targets, strict=True)
            ]
            pairs = torch.tensor(wanted, dtype=torch.long, device=hidden.device).view(-1, 2)
            distinct, back = pairs.unique(dim=0, return_inverse=True) if wanted else (pairs, [])
            head = self.model.get_output_embeddings().weight.to(hidden.dtype)
            nodes, ids = distinct.unbind(1)
            parts.append(score_targets(hidden[nodes], ids, head, temperature, entropy)[:, back])
        return Scores(*torch.cat(parts, 1))

    @contextmanager
    def acting(self, role: Role) -> Iterator[None]:
        """Have `model` answer as `role`, for sampling."""
        training = self.training
        self.eval()
        try:
            with self._using(self._slots(role, reference=False)), torch.no_grad():
                yield
        finally:
            self.train(training)

    def weights(self, role: Role = "main") -> lora.Weights:
        """A copy of a role's adapter."""
        weights: lora.Weights = {}
        with self._using(self._slots(role, reference=False)), torch.no_grad():
            for name, layer in self.layers.items():
                matrices = layer.chosen()
                if not matrices:  # a role that is not trained, and starts from the base model
                    assert layer.down is not None and layer.up is not None
                    matrices = 0 * layer.down[: self.rank], 0 * layer.up[:, : self.rank]
                for key, matrix in zip(lora.peft_names(name), matrices, strict=True):
                    weights[key] = matrix.cpu().clone(memory_format=torch.contiguous_format)
        return weights

    def save_adapter(self, folder: Path, role: Role = "main") -> None:
        """Write a bare PEFT folder."""
        adapter = lora.Adapter(self.rank, self.alpha, self.weights(role))
        lora.write_adapter(folder, adapter, self.base_name)

    def _recompute_if_needed(self, rows: Sequence[Row]) -> None:
        wanted = self._checkpointing
        if wanted is None:
            wanted = self.model.device.type != "cpu" or any(len(r.ids) > _LONG for r in rows)
        if wanted and not self._recomputes:
            self.model.activation_checkpointing_enable(
                {
                    "use_reentrant": False,
                    "context_fn": lambda: (nullcontext(), self._using(self._switch.slots)),
                }
            )
            self.model.disable_input_require_grads()
        elif self._recomputes and not wanted:
            self.model.activation_checkpointing_disable()
        self._recomputes = wanted

    def _slots(self, role: Role, reference: bool) -> lora.Slots:
        start = min(ROLES.index(role), self._starts - 1) if self._starts else None
        if reference or (self.per_role and role not in self.trains):
            return lora.Slots(None, start)
        return lora.Slots(self.trains.index(role) if self.per_role else 0, start)

    @contextmanager
    def _using(self, slots: lora.Slots) -> Iterator[None]:
        before, self._switch.slots = self._switch.slots, slots
        try:
            yield
        finally:
            self._switch.slots = before

    def _adapt(
        self, config: PolicyConfig, starts: Sequence[lora.Adapter]
    ) -> tuple[dict[str, lora.LoraLinear], bool]:
        """The adapted layers, and whether the vision side is left as the base model has it."""
        parts = lora.linear_layers(self.model, self.model.get_decoder())
        trained = _trained_layers(config, parts)
        inherited = {layer for adapter in starts for layer in adapter.layers}
        if foreign := inherited - parts.keys():
            raise InputError(
                f"{config.model} adapts {min(foreign)}, which is no linear layer of its base"
                " model; start from an adapter that was trained through the full vision model."
            )
        slots = len(self.trains) if self.per_role else 1
        layers = {}
        for name in filter((trained | inherited).__contains__, parts):
            base = self.model.get_submodule(name)
            count = slots if name in trained else 0
            layer = lora.LoraLinear(base, self.rank, self.alpha, count, self._switch)
            if name in inherited:
                down, up = ([a.weights[key] for a in starts] for key in lora.peft_names(name))
                layer.start_down = torch.cat(down).to(base.weight.device, torch.float32)
                layer.start_up = torch.cat(up, 1).to(base.weight.device, torch.float32)
            self.model.set_submodule(name, layer)
            layers[name] = layer
        return layers, all(parts[name] == "language" for name in layers)

    @torch.no_grad()
    def _fill(self, adapters: Sequence[lora.Adapter]) -> None:
        roles = self.trains if self.per_role else ROLES[:1]
        own = [adapters[min(ROLES.index(role), len(adapters) - 1)].weights for role in roles]
        for name, layer in self.layers.items():
            down, up = lora.peft_names(name)
            if layer.down is not None and layer.up is not None and down in own[0]:
                layer.down.copy_(torch.cat([weights[down] for weights in own]))
                layer.up.copy_(torch.cat([weights[up] for weights in own], 1))


def _read_adapters(start: Checkpoint) -> list[lora.Adapter]:
    if start.adapter:
        return list(map(lora.read_adapter, role_folders(start.adapter)))
    if len(role_folders(start.folder)) > 1:
        raise InputError(
            f"{start.name} is a full model for each role, and training takes one base; start from"
            " the checkpoint that it was merged from."
        )
    return []


def _require_plain_head(name: str, config: Any) -> None:
    """`score_targets` takes the head's output for the logits."""
    for key in ("final_logit_softcapping", "logit_scale", "logits_scaling"):
        if getattr(config, key, None) not in (None, 1):
            raise InputError(f"{name} sets {key}, which training does not apply; name another.")


def _base_name(name: str, adapter: Path | None) -> str:
    """A hub name as it is, and a folder so that it is found from anywhere."""
    if adapter:
        name = json.loads((adapter / "adapter_config.json").read_bytes())["base_model_name_or_path"]
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def _shape(
    config: PolicyConfig, starts: Sequence[lora.Adapter], per_role: bool
) -> tuple[int, float]:
    if not starts:
        rank = config.rank or 32
        return rank, config.alpha or 2 * rank
    rank, alpha, _ = starts[0]
    if (config.rank or rank, config.alpha or alpha) != (rank, alpha):
        raise InputError(
            f"{config.model} has rank {rank} and alpha {alpha:g}; leave both unset, or run"
            " `vps train merge` on it and start from the merged model."
        )
    if len(starts) > 1 and not per_role:
        raise InputError(f"{config.model} has an adapter for each role; leave per_role unset.")
    return rank, alpha


def _trained_layers(config: PolicyConfig, parts: dict[str, lora.Part]) -> set[str]:
    kinds = {name.rpartition(".")[2] for name, part in parts.items() if part == "language"}
    if config.modules == [] or not kinds.issuperset(config.modules or ()):
        raise InputError(f"policy.modules must name some of {', '.join(sorted(kinds))}.")
    wanted = {"tower": config.tower, "aligner": config.aligner}
    return {
        name
        for name, part in parts.items()
        if wanted.get(part, name.rpartition(".")[2] in (config.modules or kinds))
    }
