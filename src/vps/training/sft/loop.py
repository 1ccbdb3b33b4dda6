"""`vps train sft`: score passes, step, validate and save, until the epochs are done."""

import logging
import math
import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import torch

from vps.training import processes
from vps.training.policy import ROLES, Policy
from vps.training.rows import IDLE, Role
from vps.training.run import Run
from vps.training.sft.batches import Batcher, Pass, prepare
from vps.training.sft.config import OptimiserConfig, SftConfig
from vps.training.sft.corpus import Pictures, check_student, read_corpus

log = logging.getLogger(__name__)


def train(config: SftConfig) -> Path | None:
    """Gives the checkpoint, in the process that wrote it. The same call resumes a run."""
    with processes.joined() as device:
        corpus = read_corpus(config.data, config.policy.model)
        policy = Policy(config.policy, device, seed=config.seed)
        check_student(corpus.student, policy)
        with (
            closing(Run(config, policy, corpus.material)) as run,
            closing(Pictures([*corpus.train, *corpus.validation])) as pictures,
        ):
            batcher = Batcher(policy, corpus.material.settings, pictures)
            _learn(run, batcher, *prepare(batcher, corpus, config), config)
        return config.out / "checkpoint" if processes.leads() else None


def _learn(
    run: Run,
    batcher: Batcher,
    training: Sequence[Pass],
    validation: Sequence[Pass],
    config: SftConfig,
) -> None:
    steps = _steps(training, config)
    last, done = len(steps), run.saved.get("step", 0)
    log.info(f"The run takes {last:,} steps.")
    shown, since = done, time.monotonic()
    losses, seen = Counter[Role](), list[Pass]()  # since the figures were last shown
    for step, passes in enumerate(steps[done:], done + 1):
        # Each adapter's loss is a mean over the targets that it is to learn.
        targets = _targets(passes)
        counts = targets if batcher.policy.per_role else dict.fromkeys(ROLES, targets.total())
        losses.update(_losses(batcher, passes, counts))
        rate = _learning_rate(config.optimiser, step, last)
        norms = run.optimiser.step(targets, rate)
        seen += passes
        figures: dict[str, float] = {}
        if step % config.log_every == 0 or step == last:
            seconds = time.monotonic() - since
            figures |= {f"{role}/loss": losses[role] / n for role, n in _targets(seen).items()}
            figures |= {f"{role}/gradient": norms[role] for role in targets}
            figures["learning rate"] = rate
            figures["tokens a second"] = sum(one.tokens for one in seen) / seconds
            figures["minutes left"] = (last - step) * seconds / (step - shown) / 60
            shown, since, losses, seen = step, time.monotonic(), Counter(), []
        if validation and (step % config.validation.every == 0 or step == last):
            with torch.no_grad():
                held = _losses(batcher, validation)
            for role, n in _targets(validation).items():
                figures[f"validation/{role}/loss"] = held[role] / n
        run.log(step, figures)
        if step % config.save_every == 0 or step == last:
            run.save(step)
            if step < last:
                run.publish("checkpoint", step)
    run.publish("checkpoint", last)  # also where a kill came just before this


def _losses(
    batcher: Batcher, passes: Sequence[Pass], counts: Mapping[Role, int] | None = None
) -> dict[Role, float]:
    """Each role's summed loss, over all processes. With `counts`, it also adds the gradient of
    each loss divided by its role's count."""
    policy, own = batcher.policy, processes.share(passes)
    idle = processes.idle_passes(len(own))
    sums = torch.zeros(len(ROLES), device=policy.model.device)
    for one in own:
        rows = [row for example in one.examples for row in batcher.rows(example)]
        loss = -policy(rows, entropy=False).log_probs.sum()
        sums[ROLES.index(one.role)] += loss.detach()
        if counts:
            (loss / counts[one.role]).backward()
    for _ in idle:
        nothing = 0 * policy([IDLE], entropy=False).log_probs.sum()
        if counts:
            nothing.backward()
    return dict(zip(ROLES, processes.total(sums).tolist(), strict=True))


def _targets(passes: Sequence[Pass]) -> Counter[Role]:
    return +Counter({r: sum(one.targets for one in passes if one.role == r) for r in ROLES})


def _steps(passes: Sequence[Pass], config: SftConfig) -> list[list[Pass]]:
    """The passes of each step, shuffled anew for each epoch."""
    size, shuffler = config.optimiser.passes, random.Random(config.seed)
    starts = range(0, len(passes), size)
    epochs = (shuffler.sample(passes, len(passes)) for _ in count())
    steps = (epoch[start : start + size] for epoch in epochs for start in starts)
    return list(islice(steps, math.ceil(config.epochs * len(starts))))


def _learning_rate(config: OptimiserConfig, step: int, last: int) -> float:
    """For a step from 1 to `last`."""
    warm = math.ceil(config.warmup * last)
    if step <= warm:
        return config.learning_rate * step / warm
    past = (step - warm - 1) / (last - warm)
    shares = {"cosine": (1 + math.cos(math.pi * past)) / 2, "linear": 1 - past, "constant": 1}
    return config.learning_rate * shares[config.schedule]
