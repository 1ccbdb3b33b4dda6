"""Groups from the present policy, with the prompts shared out between the processes."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from vps.models import seed_of
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.outcomes import Outcome, outcomes_of
from vps.training.grpo.processes import Processes
from vps.training.grpo.prompts import Deck
from vps.training.policy import Policy
from vps.training.rollouts.collector import Collector
from vps.training.rollouts.groups import Prompt

_AT_ONCE = 64  # validation episodes in one process, whose pictures are all open


class Sampling:
    def __init__(
        self, policy: Policy, config: GrpoConfig, processes: Processes, folder: Path
    ) -> None:
        self._config, self._processes = config, processes
        own, frozen = config.settings(), config.frozen_settings()
        self.collector = Collector(policy, own, config.rollouts, config.reward, folder, frozen)
        self._weights = nullcontext if config.rollouts.server else processes.unsharded

    def training(self, deck: Deck, step: int) -> tuple[list[Outcome], list[Outcome]]:
        """Every group that was drawn for an update, and those that it is to learn from."""
        batch, drawn = self._config.batch, list[Outcome]()
        wanted = {role: batch.tasks if role == "main" else batch.tiles for role in deck.dealt}
        for refill in range(1 + batch.refills):
            prompts = [prompt for role in wanted for prompt in deck.deal(role, wanted[role])]
            if not prompts:
                break
            seed = seed_of(self._config.seed, step, refill)
            with self._weights():
                groups = self.collector.collect(self._processes.share(prompts), batch.samples, seed)
                if self._config.rollouts.replay:
                    tiles = self.collector.replayed(groups, seed)
                    groups += self.collector.collect(tiles, batch.samples, seed)
            outcomes = outcomes_of(groups, self._processes)
            for role, count in wanted.items():
                wanted[role] = max(0, count - sum(o.varies for o in outcomes if o.role == role))
            drawn += outcomes
        return drawn, [outcome for outcome in drawn if outcome.varies or not batch.drop_uniform]

    def validation(self, prompts: Sequence[Prompt]) -> list[Outcome]:
        """With the same seeds each time, so that two policies differ by their weights alone."""
        chosen, outcomes = self._config.validation, []
        temperature = chosen.temperature or (0.0 if chosen.samples == 1 else None)
        size = max(1, _AT_ONCE // chosen.samples) * self._processes.count
        with self._weights():
            for start in range(0, len(prompts), size):
                own = self._processes.share(prompts[start : start + size])
                groups = self.collector.collect(
                    own, chosen.samples, self._config.seed, temperature, validation=True
                )
                outcomes += [o._replace(samples=()) for o in outcomes_of(groups, self._processes)]
        return outcomes
