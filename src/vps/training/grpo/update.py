"""One paired update: L = L_main + λ·L_reader, each a mean over its role's sampled tokens."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

import torch

from vps.errors import InputError
from vps.training import processes
from vps.training.attention import takes_trees
from vps.training.grpo.batching import Item, items_of, mini_batches, passes
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.figures import Figures
from vps.training.grpo.objective import Terms, token_terms
from vps.training.optimiser import Optimiser
from vps.training.policy import Policy
from vps.training.rollouts.groups import Group
from vps.training.rows import IDLE, Role

_Sums = Counter[str]  # of each of the Terms, and of "tokens"


def update(
    policy: Policy, optimiser: Optimiser, groups: Sequence[Group], config: GrpoConfig
) -> Figures:
    """Takes one optimiser step for each mini-batch. The mean of their losses is L."""
    batches = mini_batches(groups, config.optimiser.mini_batch)
    tokens = Counter[Role]()
    for group in groups:
        tokens[group.role] += sum(sample.tokens for sample in group.samples)
    regularised = config.loss.kl or config.loss.entropy
    totals, norms = defaultdict[Role, _Sums](Counter), defaultdict[Role, list[float]](list)
    figures: Figures = {}
    for batch in batches:
        moving = [m for m in batch if m.sample.tokens and (m.advantage or regularised)]
        roles = [role for role in config.roles if any(m.role == role for m in moving)]
        for role in roles:
            items = items_of([member for member in moving if member.role == role])
            scale = config.weight(role) * len(batches) / tokens[role]
            sums = _backward(policy, items, scale, config)
            if not norms:  # the weights are still those that sampled
                figures[f"{role}/drift"] = _checked_drift(sums, config.optimiser.max_drift)
            totals[role].update(sums)
        if roles:
            for role, norm in optimiser.step(roles, config.optimiser.learning_rate).items():
                norms[role].append(norm)
    for role, sums in totals.items():
        names = ("entropy", "clipped", "kl") if config.loss.kl else ("entropy", "clipped")
        figures |= {f"{role}/{name}": sums[name] / sums["tokens"] for name in names}
        figures[f"{role}/loss"] = sums["loss"] / tokens[role]
        figures[f"{role}/gradient"] = fmean(norms[role])
    return figures


def _backward(policy: Policy, items: Sequence[Item], scale: float, config: GrpoConfig) -> _Sums:
    """Adds the gradient of these items' summed loss, times `scale`. The sums are all processes'."""
    device = policy.model.device
    size = config.optimiser.pass_tokens or (1024 if device.type == "cpu" else 8192)
    runs = passes(items, size, takes_trees(policy.model.config))
    idle = processes.idle_passes(len(runs))
    sums = torch.zeros(len(Terms._fields) + 1, device=device)
    for run in runs:
        terms = _terms(policy, run, config)
        (scale * terms.loss.sum()).backward()
        sums += torch.stack([*terms, torch.ones_like(terms.loss)]).detach().sum(1)
    for _ in idle:
        (0 * _terms(policy, [Item("", IDLE, [0.0], 0.0)], config).loss.sum()).backward()
    totals = processes.total(sums).tolist()
    return Counter(dict(zip((*Terms._fields, "tokens"), totals, strict=True)))


def _terms(policy: Policy, items: Sequence[Item], config: GrpoConfig) -> Terms:
    rows, temperature = [item.row for item in items], config.rollouts.temperature
    start = policy(rows, temperature, reference=True, entropy=False) if config.loss.kl else None
    now = policy(rows, temperature)
    return token_terms(
        now.log_probs,
        now.entropy if config.loss.entropy else now.entropy.detach(),
        now.log_probs.new_tensor([value for item in items for value in item.sampled]),
        start.log_probs if start else now.log_probs.detach(),
        now.log_probs.new_tensor([item.advantage for item in items for _ in item.sampled]),
        config.loss,
    )


def _checked_drift(sums: _Sums, limit: float) -> float:
    drift = sums["drift"] / sums["tokens"]
    if drift > limit:
        raise InputError(
            f"The sampler's log-probabilities differ from the trainer's by {drift:.2g} a token"
            f" (optimiser.max_drift is {limit:g}); sample with the same base model, precision"
            " and image settings."
        )
    return drift
