"""What the update learns from: K scored responses to one identical prompt."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, stdev

from vps.images import Picture
from vps.models import Message, Reply
from vps.search import Episode
from vps.supervision.examples import LabelledTile
from vps.tasks import Task
from vps.training.rows import Role, Row

Prompt = Task | LabelledTile  # for the main role, or for the reader


@dataclass(frozen=True)
class Sample:
    rows: list[Row]  # one for each call of this role; only what it drew is a target
    log_probabilities: list[float]  # of all the rows' targets in order, as they were drawn
    reward: float
    correct: bool
    tool_calls: int = 0
    unfinished: bool = False  # it ended without an answer, or without a well-formed record
    truncated: bool = False  # a reply ran into its token limit, which it may have got over
    oracle: bool = False  # its task's crops were gold ones
    episode: Episode | None = field(default=None, repr=False, compare=False)  # the main role's

    @property
    def tokens(self) -> int:
        """How many get a loss."""
        return len(self.log_probabilities)


@dataclass(frozen=True)
class Group:
    role: Role
    id: str  # of the task or the tile
    cluster: str  # shared by groups that are no independent evidence, such as one image's
    samples: list[Sample]
    lost: int = 0  # responses that an outage left without a reward
    prompt: Prompt | None = field(default=None, repr=False, compare=False)

    @cached_property
    def advantages(self) -> list[float]:
        """Equal rewards give exactly zero."""
        rewards = [sample.reward for sample in self.samples]
        if len(rewards) < 2 or max(rewards) - min(rewards) < 1e-9:
            return [0.0] * len(rewards)
        mean, deviation = fmean(rewards), stdev(rewards)
        return [(reward - mean) / (deviation + 1e-4) for reward in rewards]

    @property
    def varies(self) -> bool:
        return any(self.advantages)

    def bare(self) -> "Group":
        """Enough to count and log it. Rows stay with the process that sampled them."""
        samples = [replace(sample, rows=[], episode=None) for sample in self.samples]
        return replace(self, samples=samples, prompt=None)


def drawn_in(
    calls: Iterable[tuple[Sequence[Message], Reply]], role: Role, pictures: Mapping[str, Picture]
) -> tuple[list[Row], list[float]]:
    """A Sample's rows and log-probabilities, from what each call was shown and what it drew."""
    rows, log_probabilities = [], []
    for messages, reply in calls:
        assert reply.tokens
        views = tuple(view for message in messages for view in message.views)
        prompt = Row(tuple(reply.tokens.prompt), views=views, pictures=pictures, role=role)
        rows.append(prompt.then(reply.tokens.sampled))
        log_probabilities += reply.tokens.log_probabilities
    return rows, log_probabilities
