"""Cutting an update's samples into mini-batches, and a mini-batch's rows into passes."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from vps.training.rollouts.groups import Group, Sample
from vps.training.rows import Role, Row


class Member(NamedTuple):
    """One sample of a group."""

    role: Role
    prompt: str
    place: int
    sample: Sample
    advantage: float


class Item(NamedTuple):
    """One model call of a sample, with what its loss needs."""

    prompt: str
    row: Row
    sampled: Sequence[float]
    advantage: float


def mini_batches(groups: Sequence[Group], size: int | None) -> list[list[Member]]:
    """Of nearly equal size, and with the roles spread evenly over them.

    A group stays together, so that its prompt is computed once. Where none would fit, groups take
    turns instead, so that a mini-batch has work for several processes.
    """
    by_role: dict[Role, list[Member]] = defaultdict(list)
    for group in groups:
        for at, pair in enumerate(zip(group.samples, group.advantages, strict=True)):
            by_role[group.role].append(Member(group.role, group.id, at, *pair))
    if size and any(len(group.samples) > size for group in groups):
        for own in by_role.values():
            own.sort(key=lambda member: member.place)
    spread = [((at + 0.5) / len(own), m) for own in by_role.values() for at, m in enumerate(own)]
    members = [member for _, member in sorted(spread, key=lambda pair: pair[0])]
    total = len(members)
    count = math.ceil(total / (size or max(1, total)))
    return [members[at * total // count : (at + 1) * total // count] for at in range(count)]


def items_of(members: Sequence[Member]) -> list[Item]:
    """The rows of those members that this process sampled."""
    items = []
    for member in members:
        drawn = iter(member.sample.log_probabilities)
        for row in (row for row in member.sample.rows if row.targets):
            sampled = list(islice(drawn, len(row.targets)))
            items.append(Item(member.prompt, row, sampled, member.advantage))
    return items


def passes(items: Sequence[Item], tokens: int, trees: bool) -> list[list[Item]]:
    """Runs of about `tokens` distinct tokens. Without `trees`, only an episode's turns share any.

    A run grows up to threefold where a cut would mean computing a long prefix again.
    """
    runs: list[list[Item]] = []
    size = 0
    for item in sorted(items, key=lambda item: (item.prompt, item.row.ids)):
        row, last = item.row, runs[-1][-1].row if runs else Row(())
        alike = takewhile(bool, map(operator.eq, row.ids, last.ids))
        common = sum(alike) if row.views[:1] == last.views[:1] else 0
        extends = 0 < common == len(last.ids)
        shared = common if trees or extends else 0
        size += len(row.ids) - shared
        if not runs or (not extends and size > tokens + 2 * min(shared, tokens)):
            runs.append([])
            size = len(row.ids)
        runs[-1].append(item)
    return runs
