"""What every process knows of a group. Its tokens stay with the process that sampled them."""

from collections.abc import Sequence
from typing import NamedTuple

from vps.training.grpo.objective import advantages
from vps.training.grpo.processes import Processes
from vps.training.rollouts.groups import Group, Sample
from vps.training.rows import Role


class Result(NamedTuple):
    reward: float
    advantage: float
    correct: bool
    tokens: int  # that get a loss
    tool_calls: int
    unfinished: bool
    truncated: bool


class Outcome(NamedTuple):
    role: Role
    id: str
    cluster: str
    oracle: bool
    lost: int
    results: list[Result]
    samples: Sequence[Sample] = ()  # empty in other processes

    @property
    def varies(self) -> bool:
        return any(result.advantage for result in self.results)


def outcomes_of(groups: Sequence[Group], processes: Processes) -> list[Outcome]:
    """The groups of all processes, in an order that does not depend on how many there are."""
    own = [(processes.rank, index, _outcome(group)) for index, group in enumerate(groups)]
    everyone = [
        outcome._replace(samples=groups[index].samples) if rank == processes.rank else outcome
        for rank, index, outcome in processes.gather(own)
    ]
    return sorted(everyone, key=lambda outcome: (outcome.role, outcome.id))


def _outcome(group: Group) -> Outcome:
    samples = group.samples
    results = [
        Result(
            sample.reward,
            advantage,
            sample.correct,
            sum(len(row.targets) for row in sample.rows),
            sample.tool_calls,
            sample.unfinished,
            sample.truncated,
        )
        for sample, advantage in zip(samples, advantages([s.reward for s in samples]), strict=True)
    ]
    oracle = any(sample.oracle for sample in samples)
    return Outcome(group.role, group.id, group.cluster, oracle, group.lost, results)
