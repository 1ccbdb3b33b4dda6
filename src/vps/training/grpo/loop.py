"""`vps train grpo`: sample, update, refresh, validate and save, until the updates are done."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from vps.search.prompting import Prompts as Templates
from vps.training import processes
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.figures import Figures, mixture_figures, rollout_figures
from vps.training.grpo.prompts import Deck, Prompts, load_prompts
from vps.training.grpo.sampling import Sampling
from vps.training.grpo.update import update
from vps.training.policy import Policy
from vps.training.run import Run
from vps.training.setup import Material

log = logging.getLogger(__name__)


def train(config: GrpoConfig) -> Path | None:
    """Gives the best checkpoint, in the process that wrote it. The same call resumes a run."""
    with processes.joined() as device:
        prompts, settings = load_prompts(config), config.trained_settings()
        material = Material(
            prompts.digest(),
            prompts.pools,
            settings,
            Templates(settings.prompts).texts,
            functions=[*config.reward.functions, *settings.tools],
            pictures=prompts.pictures,
            frozen=config.frozen_settings(),
        )
        policy = Policy(config.policy, device, config.roles, config.seed)
        with (
            closing(Run(config, policy, material)) as run,
            closing(Sampling(policy, config, config.out)) as sampling,
        ):
            _learn(run, policy, sampling, prompts, config)
        return config.out / "checkpoint" if processes.leads() else None


def _learn(
    run: Run, policy: Policy, sampling: Sampling, prompts: Prompts, config: GrpoConfig
) -> None:
    """The best policy has the most main reward + λ·reader reward; a tie goes to the later."""
    deck, collector = Deck(prompts.training, config.seed), sampling.collector
    done, best, most = -1, 0, -math.inf
    if saved := run.saved:
        done, (best, most), deck.dealt = saved["step"], saved["best"], saved["dealt"]
        collector.sampler.memory = saved["memory"][processes.rank() % len(saved["memory"])]
        if best == done:  # the kill may have come just before this
            run.publish("checkpoint", best)
    collector.refresh(max(0, done))
    every = config.validation.every
    for step in range(done + 1, config.updates + 1):
        figures: Figures = {}
        seconds: Figures = {}
        if step:  # step 0 only validates the starting policy
            with _timing(seconds, "rollouts"):
                drawn, kept = sampling.training(deck, step)
            figures |= rollout_figures(drawn) | mixture_figures(drawn)
            with _timing(seconds, "update"):
                figures |= update(policy, run.optimiser, kept, config)
            with _timing(seconds, "refresh"):
                collector.refresh(step)
        if not every:
            best = step
        elif step % every == 0 or step == config.updates:
            with _timing(seconds, "validation"):
                held = rollout_figures(sampling.validation(prompts.validation))
            figures |= {f"validation/{name}": value for name, value in held.items()}
            reward = sum(config.weight(r) * held.get(f"{r}/reward", 0) for r in config.roles)
            if reward >= most:
                best, most = step, reward
        run.log(step, figures | seconds)
        memory = processes.gather(collector.sampler.memory)
        run.save(step, best=(best, most), dealt=deck.dealt, memory=memory)
        if best == step:
            run.publish("checkpoint", step)
    run.publish("last", max(done, config.updates))
    if best:
        log.info("The checkpoint is that of update %d.", best)
    else:
        log.warning("No update beat the starting policy, so the checkpoint is a copy of it.")


@contextmanager
def _timing(seconds: Figures, stage: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds[f"{stage}/seconds"] = time.monotonic() - started
