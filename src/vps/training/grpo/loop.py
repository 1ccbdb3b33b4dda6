"""`vps train grpo`: sample, update, refresh, validate and save, until the updates are done."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vps.training.checkpoints import save_checkpoint
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.figures import Figures, mixture_figures, rollout_figures
from vps.training.grpo.optimiser import Optimiser
from vps.training.grpo.processes import Processes
from vps.training.grpo.progress import Setup, claimed, load_progress, save_progress
from vps.training.grpo.prompts import Deck, load_prompts
from vps.training.grpo.sampling import Sampling
from vps.training.grpo.update import update
from vps.training.logs import Log, require_trackers
from vps.training.policy import Policy

log = logging.getLogger(__name__)


def train(config: GrpoConfig) -> Path | None:
    """Gives the best checkpoint, in the process that wrote it. The same call resumes a run."""
    require_trackers(config.report_to)
    processes = Processes()
    with ExitStack() as stack:
        if processes.leads:
            stack.enter_context(claimed(config.out))
        else:
            logging.getLogger("vps").setLevel(logging.ERROR)
        run = Run(config, processes)
        stack.callback(run.close)
        for step in range(run.step + 1, config.updates + 1):
            figures = run.learn(step) if step else {}  # step 0 validates the starting policy
            figures |= run.validate(step)
            run.record(step, figures)
        run.finish()
    return config.out / "checkpoint" if processes.leads else None


class Run:
    def __init__(self, config: GrpoConfig, processes: Processes) -> None:
        self.config, self.processes = config, processes
        self.prompts = load_prompts(config)
        self.policy = Policy(config.policy, processes.device, config.roles, config.seed)
        self.optimiser = Optimiser(self.policy, config.roles, config.optimiser, processes)
        self.sampling = Sampling(self.policy, config, processes, self.config.out)
        self.collector = self.sampling.collector
        self.deck = Deck(self.prompts.training, config.seed)
        self.step, self.best_step, self.best_reward = -1, 0, -math.inf
        self._seconds = defaultdict[str, float](float)

        self._setup = Setup.of(config, self.prompts, self.policy.base_name, self.optimiser)
        if saved := load_progress(self.config.out, self._setup):
            self.step, (self.best_step, self.best_reward) = saved["step"], saved["best"]
            self.optimiser.restore(saved["optimiser"])
            self.deck.dealt = saved["dealt"]
            self.collector.memory = saved["memory"][processes.rank % len(saved["memory"])]
            self._keep_if_best()  # the kill may have come just before that
        processes.shard(self.policy)
        self.collector.refresh(max(0, self.step))
        self._log = None
        if processes.leads:
            self._log = Log(self.config.out, config.report_to, self.step if saved else None)
            if saved:
                log.info("Going on after update %d.", self.step)

    def learn(self, step: int) -> Figures:
        with self._timing("rollouts"):
            drawn, kept = self.sampling.training(self.deck, step)
        with self._timing("update"):
            figures = update(self.policy, self.optimiser, kept, self.config, self.processes)
        with self._timing("refresh"):
            self.collector.refresh(step)
        return rollout_figures(drawn) | mixture_figures(drawn) | figures

    def validate(self, step: int) -> Figures:
        """The best policy has the most main reward + λ·reader reward; a tie goes to the later."""
        config, every = self.config, self.config.validation.every
        if not every:
            self.best_step = step
        if not every or (step % every and step < config.updates):
            return {}
        with self._timing("validation"):
            figures = rollout_figures(self.sampling.validation(self.prompts.validation))
        reward = sum(config.weight(r) * figures.get(f"{r}/reward", 0) for r in config.roles)
        if reward >= self.best_reward:
            self.best_step, self.best_reward = step, reward
        return {f"validation/{name}": value for name, value in figures.items()}

    def record(self, step: int, figures: Figures) -> None:
        self.step, seconds = step, {f"{k}/seconds": value for k, value in self._seconds.items()}
        self._seconds.clear()
        memory = self.processes.gather([self.collector.memory])
        if self._log:
            self._log.write(step, figures | seconds, show=bool(figures))
            progress = {
                "step": step,
                "best": (self.best_step, self.best_reward),
                "optimiser": self.optimiser.state(),
                "dealt": self.deck.dealt,
                "memory": memory,
            }
            save_progress(self.config.out, self._setup, progress)
        self._keep_if_best()

    def finish(self) -> None:
        self._save("last")
        if self.best_step:
            log.info("The checkpoint is that of update %d.", self.best_step)
        else:
            log.warning("No update beat the starting policy, so the checkpoint is a copy of it.")

    def close(self) -> None:
        self.collector.close()
        if self._log:
            self._log.close()

    def _keep_if_best(self) -> None:
        if self.best_step == self.step:
            self._save("checkpoint")

    def _save(self, name: str) -> None:
        if self.processes.leads:
            # A server's address can hold a password.
            config = self.config.model_dump(mode="json", exclude={"rollouts": {"server"}})
            save_checkpoint(
                self.policy,
                self.config.out / name,
                stage="grpo",
                config=config | {"update": self.step},
                settings=self.config.settings(),
                pools=self.prompts.pools,
            )

    @contextmanager
    def _timing(self, stage: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._seconds[stage] += time.monotonic() - started
