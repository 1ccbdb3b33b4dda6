"""`vps train score`: each role's reward under two checkpoints, on the same prompts and seeds."""

import json
import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean
from typing import Literal

import torch
from pydantic import BaseModel

from vps.errors import InputError
from vps.evaluation.statistics import Interval, bootstrap, flip_test
from vps.evaluation.tables import Table, number, signed, span
from vps.models.local.checkpoints import find_checkpoint
from vps.storage import locked, replacing
from vps.training import processes
from vps.training.grpo.config import GrpoConfig, ValidationConfig
from vps.training.grpo.prompts import Entry, held_out, unseen
from vps.training.grpo.sampling import Sampling
from vps.training.policy import ROLES, Policy, PolicyConfig
from vps.training.rollouts.groups import Group
from vps.training.rows import Role

log = logging.getLogger(__name__)


class Gain(BaseModel):
    """Mean rewards, and B minus A with its 95% interval over whole pictures or groups."""

    prompts: int
    a: float
    b: float
    difference: float
    interval: Interval | None
    p: float


class Gains(BaseModel):
    version: Literal[1] = 1
    a: str
    b: str
    samples: int
    roles: dict[Role, Gain]

    def table(self) -> Table:
        rows = [
            [
                role,
                str(gain.prompts),
                *(number(value, ".3f") for value in (gain.a, gain.b)),
                signed(gain.difference, 3),
                span(gain.interval, 3, "+"),
                number(gain.p, ".3f"),
            ]
            for role, gain in self.roles.items()
        ]
        return Table(["Reward", "Prompts", "A", "B", "B − A", "95% interval", "p"], rows)


def score(config: GrpoConfig, data: ValidationConfig, a: str, b: str, out: Path) -> Gains:
    """Validates both on `data` by `config`'s rewards, and writes rows and score.json to `out`."""
    config = config.model_copy(update={"validation": data, "tasks": None, "tiles": None})
    entries = [entry for role in ROLES for entry in held_out(config, role)]
    if not (entries := unseen(unseen(entries, a), b)):
        raise InputError(
            "There is nothing to score; name data that neither checkpoint was trained on with"
            " --tasks or --tiles."
        )
    if config.rollouts.server and not _share_a_base(a, b, config.policy.model):
        log.info("Sampling in process, since the rollout server holds one base model only.")
        local = config.rollouts.model_copy(update={"server": None})
        config = config.model_copy(update={"rollouts": local})
    with processes.joined() as device, ExitStack() as held:
        if processes.count() > 1:
            raise InputError("vps train score runs in one process; start it without accelerate.")
        held.enter_context(locked(out))
        sides = [_sample(config, model, entries, device, out) for model in (a, b)]
        roles = {}
        for role in dict.fromkeys(group.role for group in sides[0]):
            first, second = ({g.id: g for g in side if g.role == role} for side in sides)
            pairs = [(g, second[id]) for id, g in first.items() if g.samples and second[id].samples]
            for side, name in enumerate("ab"):
                _write_rows(out / f"{role}-{name}.jsonl", [pair[side] for pair in pairs])
            roles[role] = _gain(pairs)
        gains = Gains(a=a, b=b, samples=config.validation.samples, roles=roles)
        with replacing(out / "score.json") as file:
            file.write(gains.model_dump_json(indent=2))
    return gains


def _share_a_base(*models: str) -> bool:
    return len({find_checkpoint(model, threading.Event()).folder for model in models}) == 1


def _sample(
    config: GrpoConfig, model: str, entries: Sequence[Entry], device: torch.device, out: Path
) -> list[Group]:
    own = PolicyConfig(model=model, precision=config.policy.precision)
    config = config.model_copy(update={"policy": own})
    log.info("Sampling %d prompts from %s.", len(entries), model)
    with closing(Sampling(Policy(own, device), config, out)) as sampling:
        sampling.collector.refresh(0)
        return sampling.validation([entry.prompt for entry in entries])


def _gain(pairs: Sequence[tuple[Group, Group]]) -> Gain:
    a, b = ([fmean(s.reward for s in pair[side].samples) for pair in pairs] for side in (0, 1))
    differences = [second - first for first, second in zip(a, b, strict=True)]
    clusters = [first.cluster for first, _ in pairs]
    return Gain(
        prompts=len(pairs),
        a=fmean(a),
        b=fmean(b),
        difference=fmean(differences),
        interval=bootstrap(differences, clusters),
        p=flip_test(differences, clusters),
    )


def _write_rows(path: Path, groups: Sequence[Group]) -> None:
    """In the form that `vps compare` reads."""
    with replacing(path) as file:
        for group in groups:
            for replicate, sample in enumerate(group.samples, 1):
                row = {"version": 1, "id": group.id, "replicate": replicate}
                row |= {"group": group.cluster, "correct": sample.correct}
                file.write(json.dumps(row | {"reward": sample.reward}) + "\n")
