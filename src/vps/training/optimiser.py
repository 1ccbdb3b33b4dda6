"""AdamW with each adapter as one vector, so that no clipping, momentum or decay links two roles."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import nn

from vps.errors import VpsError
from vps.training import processes
from vps.training.config import AdamConfig
from vps.training.policy import Policy
from vps.training.rows import Role


class Optimiser:
    def __init__(self, policy: Policy, config: AdamConfig) -> None:
        self._policy, self._config = policy, config
        self._owners = [[role] for role in policy.trains] if policy.per_role else [policy.trains]
        # Each matrix holds the adapters side by side, along this dimension.
        self._matrices = [
            (matrix, dimension)
            for layer in policy.layers.values()
            for dimension, matrix in enumerate((layer.down, layer.up))
            if matrix is not None
        ]
        self.vectors = [self._joined(slot, _value) for slot in range(len(self._owners))]
        self._adam = torch.optim.AdamW(
            self.vectors, betas=(0.9, config.beta2), weight_decay=config.weight_decay, fused=True
        )

    def step(self, roles: Collection[Role], learning_rate: float) -> dict[Role, float]:
        """Move these roles' adapters by the gradient of all processes, and give its norms."""
        norms: dict[Role, float] = {}
        for slot, (owners, vector) in enumerate(zip(self._owners, self.vectors, strict=True)):
            if any(role in roles for role in owners):
                vector.grad = processes.total(self._joined(slot, _gradient))
                norm = nn.utils.clip_grad_norm_(vector, self._config.max_norm)
                if not norm.isfinite():
                    raise VpsError("Training has diverged; lower optimiser.learning_rate.")
                norms |= dict.fromkeys(owners, float(norm))
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()
        self._adam.zero_grad()
        self._policy.zero_grad()
        self._write_back()
        return norms

    def state(self) -> dict[str, Any]:
        return {"weights": self.vectors, "adam": self._adam.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        for vector, saved in zip(self.vectors, state["weights"], strict=True):
            vector.copy_(saved)
        self._adam.load_state_dict(state["adam"])
        self._write_back()

    def _parts(
        self, slot: int, of: Callable[[nn.Parameter], torch.Tensor]
    ) -> Iterator[torch.Tensor]:
        for matrix, dimension in self._matrices:
            yield of(matrix).chunk(len(self._owners), dimension)[slot]

    def _joined(self, slot: int, of: Callable[[nn.Parameter], torch.Tensor]) -> torch.Tensor:
        return torch.cat([part.flatten() for part in self._parts(slot, of)])

    def _write_back(self) -> None:
        for slot, vector in enumerate(self.vectors):
            parts = list(self._parts(slot, _value))
            for part, values in zip(parts, vector.split([p.numel() for p in parts]), strict=True):
                part.copy_(values.view_as(part))


def _value(matrix: nn.Parameter) -> torch.Tensor:
    return matrix.detach()


def _gradient(matrix: nn.Parameter) -> torch.Tensor:
    return torch.zeros_like(matrix) if matrix.grad is None else matrix.grad
