"""The loss of each token."""

from typing import NamedTuple

import torch

from vps.training.grpo.config import LossConfig


class Terms(NamedTuple):
    """One value for each token."""

    loss: torch.Tensor
    kl: torch.Tensor
    entropy: torch.Tensor
    clipped: torch.Tensor
    drift: torch.Tensor  # how far the trainer's log-probability is from the sampler's


def token_terms(
    log_probs: torch.Tensor,
    entropy: torch.Tensor,
    sampled: torch.Tensor,
    reference: torch.Tensor,
    advantage: torch.Tensor,
    config: LossConfig,
) -> Terms:
    """`sampled` and `reference` are the behaviour and starting policies' log-probabilities."""
    change = (log_probs - sampled).clamp(-20, 20)
    free = change.exp() * advantage
    held = change.exp().clamp(1 - config.clip, 1 + config.clip) * advantage
    gap = (reference - log_probs).clamp(-20, 20)
    kl = (gap.expm1() - gap).clamp(max=10)
    loss = -torch.minimum(free, held) + config.kl * kl - config.entropy * entropy
    return Terms(loss, kl, entropy, (held < free).float(), change.abs())
