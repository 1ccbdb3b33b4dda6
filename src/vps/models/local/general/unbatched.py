"""Cross-attention and encoder-decoder models, which only their own `generate` can drive."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from vps.models.local.general.encoding import Inputs


def steer(model: Any, inputs: Inputs, choose: Callable[[torch.Tensor], int], steps: int) -> None:
    """Run the model, with `choose` taking each next token from the logits."""

    def force(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        forced = torch.full_like(logits, -torch.inf)
        forced[0, choose(logits[0])] = 0
        return forced

    placed = {
        name: value.to(model.device, model.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }
    plain = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0}
    model.generate(**placed, **plain, max_new_tokens=steps, logits_processor=[force])


def log_probability(model: Any, inputs: Inputs, ids: Sequence[int]) -> float:
    chances: list[float] = []

    def follow(logits: torch.Tensor) -> int:
        token = ids[len(chances)]
        chances.append(float(logits.log_softmax(-1)[token]))
        return token

    if ids:
        steer(model, inputs, follow, len(ids))
    return sum(chances)
