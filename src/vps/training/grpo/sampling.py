"""Groups from the present policy, with the prompts shared out between the processes."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from vps.models import seed_of
from vps.training import processes
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.prompts import Deck
from vps.training.policy import Policy
from vps.training.rollouts.collector import Collector
from vps.training.rollouts.groups import Group, Prompt

_AT_ONCE = 64  # validation episodes in one process, whose pictures are all open


class Sampling:
    def __init__(self, policy: Policy, config: GrpoConfig, folder: Path) -> None:
        self._policy, self._config = policy, config
        own, frozen = config.settings(), config.frozen_settings()
        self.collector = Collector(policy, own, config.rollouts, config.reward, folder, frozen)
        self.close = self.collector.close
        self._whole = nullcontext if config.rollouts.server else processes.unsharded

    def training(self, deck: Deck, step: int) -> tuple[list[Group], list[Group]]:
        """Every group that was drawn for an update, and those that it is to learn from."""
        batch, drawn = self._config.batch, list[Group]()
        wanted = {role: batch.tasks if role == "main" else batch.tiles for role in deck.dealt}
        for refill in range(1 + batch.refills):
            prompts = [prompt for role in wanted for prompt in deck.deal(role, wanted[role])]
            if not prompts:
                break
            k, seed = batch.samples, seed_of(self._config.seed, step, refill)
            with self._whole(self._policy):
                own = self.collector.collect(processes.share(prompts), k, seed)
                own += self.collector.collect(self.collector.replayed(own, seed), k, seed)
            groups = _everyones(own)
            for role, count in wanted.items():
                wanted[role] = max(0, count - sum(g.varies for g in groups if g.role == role))
            drawn += groups
        return drawn, [group for group in drawn if group.varies or not batch.drop_uniform]

    def validation(self, prompts: Sequence[Prompt]) -> list[Group]:
        """With the same seeds each time, so that two policies differ by their weights alone."""
        chosen, groups = self._config.validation, list[Group]()
        temperature = chosen.temperature or (0.0 if chosen.samples == 1 else None)
        size = max(1, _AT_ONCE // chosen.samples) * processes.count()
        with self._whole(self._policy):
            for start in range(0, len(prompts), size):
                own = processes.share(prompts[start : start + size])
                found = self.collector.collect(
                    own, chosen.samples, self._config.seed, temperature, validation=True
                )
                groups += map(Group.bare, found)
        return _everyones(groups)


def _everyones(own: Sequence[Group]) -> list[Group]:
    """With the bare groups of the other processes, in an order that is the same for any number."""
    shares: list[Sequence[Group]] = processes.gather([group.bare() for group in own])
    shares[processes.rank()] = own
    return sorted((g for share in shares for g in share), key=lambda g: (g.role, g.id))
