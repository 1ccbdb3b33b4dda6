"""`vps train score`: each role's reward under two checkpoints, on the same prompts and seeds."""

import json
import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from vps.errors import InputError
from vps.evaluation.statistics import Interval, bootstrap, flip_test
from vps.evaluation.tables import Table, number, signed, span
from vps.storage import locked, replacing
from vps.training.grpo.config import GrpoConfig, ValidationConfig
from vps.training.grpo.outcomes import Outcome
from vps.training.grpo.processes import Processes
from vps.training.grpo.prompts import Entry, held_out, unseen
from vps.training.grpo.sampling import Sampling
from vps.training.policy import ROLES, Policy, PolicyConfig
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
    if not entries:
        raise InputError("There is nothing to score; name held-out data with --tasks or --tiles.")
    processes = Processes()
    if processes.count > 1:
        raise InputError("vps train score runs in one process; start it without accelerate.")
    with locked(out):
        sides = [_sample(config, model, entries, processes, out) for model in (a, b)]
        roles = {}
        for role in dict.fromkeys(outcome.role for outcome in sides[0]):
            first, second = ({o.id: o for o in side if o.role == role} for side in sides)
            pairs = [(o, second[id]) for id, o in first.items() if o.results and second[id].results]
            for side, name in enumerate("ab"):
                _write_rows(out / f"{role}-{name}.jsonl", [pair[side] for pair in pairs])
            roles[role] = _gain(pairs)
        gains = Gains(a=a, b=b, samples=config.validation.samples, roles=roles)
        with replacing(out / "score.json") as file:
            file.write(gains.model_dump_json(indent=2))
    return gains


def _sample(
    config: GrpoConfig, model: str, entries: Sequence[Entry], processes: Processes, out: Path
) -> list[Outcome]:
    own = PolicyConfig(model=model, precision=config.policy.precision)
    policy = Policy(own, processes.device)
    if seen := len(entries) - len(unseen(entries, model)):
        log.warning("%s was trained on the pictures of %d of these prompts.", model, seen)
    log.info("Sampling %d prompts from %s.", len(entries), model)
    sampling = Sampling(policy, config.model_copy(update={"policy": own}), processes, out)
    with closing(sampling.collector):
        sampling.collector.refresh(0)
        return sampling.validation([entry.prompt for entry in entries])


def _gain(pairs: Sequence[tuple[Outcome, Outcome]]) -> Gain:
    a, b = ([fmean(r.reward for r in pair[side].results) for pair in pairs] for side in (0, 1))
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


def _write_rows(path: Path, outcomes: Sequence[Outcome]) -> None:
    """In the form that `vps compare` reads."""
    with replacing(path) as file:
        for outcome in outcomes:
            for replicate, result in enumerate(outcome.results, 1):
                row = {"version": 1, "id": outcome.id, "replicate": replicate}
                row |= {"group": outcome.cluster, "correct": result.correct}
                file.write(json.dumps(row | {"reward": result.reward}) + "\n")
