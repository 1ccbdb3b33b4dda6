"""Prompts as a tree of tokens, and how a pass lays out its new ones for attention."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vps.models.local.tuned.weights import Floats

Token = int | tuple[str, int]  # an id, or a row of a view's features
HIDDEN = -1e9

_SPARE = 2**14  # pairs of tokens whose attention costs less than a pass of their own
_STEP = 16  # kernels are made for each new shape, so a lane's width is a multiple of this


@dataclass(eq=False, slots=True)
class Node:
    """A token at the end of one particular prefix."""

    parent: "Node | None"
    token: Token
    position: int
    slot: int = 0  # of its keys and values; 0 until it is computed
    hidden: Floats = field(init=False)  # this and `queries` are for words only
    queries: NDArray[Any] = field(init=False)  # in the pointing layers


@dataclass
class Lane:
    """New tokens, parents first, and the slots of all that any of them follows."""

    past: list[int]
    new: list[Node]


def lineage(ends: Iterable[Node], *, pending: bool = False) -> list[Node]:
    """`ends` and their ancestors, each once, parents first. `pending` leaves out computed ones."""
    found: dict[Node, None] = {}
    for end in ends:
        branch = []
        node: Node | None = end
        while node and node not in found and not (pending and node.slot):
            branch.append(node)
            node = node.parent
        found |= dict.fromkeys(reversed(branch))
    return list(found)


def passes(new: Sequence[Node]) -> list[list[Lane]]:
    """Lanes of like size together, since all in a pass are padded to the largest."""
    groups: list[list[Lane]] = []
    for lane in sorted(_lanes(new), key=lambda lane: -len(lane.past)):
        if not groups or _work([*groups[-1], lane]) > _SPARE + 4 * sum(
            _work([own]) for own in (*groups[-1], lane)
        ):
            groups.append([])
        groups[-1].append(lane)
    return groups


def arrange(lanes: Sequence[Lane]) -> list[NDArray[Any]]:
    """The text graph's mask, slots, rows and places, for the new tokens of each lane in turn."""
    count = max(len(lane.new) for lane in lanes)
    width = max(len(lane.past) for lane in lanes) + 1  # OpenVINO takes no empty past
    width += -(width + count) % _STEP
    mask = np.full((len(lanes), count, width + count), HIDDEN, np.float32)
    slots = np.zeros((len(lanes), width), np.int32)
    rows = np.zeros((len(lanes), count), np.int32)
    places: list[int] = []
    for index, lane in enumerate(lanes):
        slots[index, : len(lane.past)] = lane.past
        rows[index, : len(lane.new)] = range(len(places), len(places) + len(lane.new))
        places += range(index * count, index * count + len(lane.new))
        own, seen = {node: row for row, node in enumerate(lane.new)}, mask[index]
        for node, row in own.items():
            if node.parent in own:
                seen[row] = seen[own[node.parent]]
            else:
                seen[row, : len(lane.past)] = 0
            seen[row, width + row] = 0
    return [mask, slots, rows, np.array(places, np.int32)]


def _lanes(new: Sequence[Node]) -> list[Lane]:
    """One for each branch, so that tokens attend to little that they must not see."""
    lanes: list[Lane] = []
    homes: dict[Node | None, Lane] = {}
    for node in new:
        if (lane := homes.get(node.parent)) is None:
            lanes.append(lane := Lane(_past(node), []))
            if len(lane.past) > 256:  # branches share a lane rather than each read a long past
                homes[node.parent] = lane
        homes[node] = lane
        lane.new.append(node)
    return lanes


def _past(node: Node) -> list[int]:
    slots = []
    while node.parent:
        node = node.parent
        slots.append(node.slot)
    return slots[::-1]


def _work(lanes: Sequence[Lane]) -> int:
    """Pairs of tokens in padded attention. Fetching a key costs as much as eight of them."""
    count = max(len(lane.new) for lane in lanes)
    return len(lanes) * (count + 8) * (count + max(len(lane.past) for lane in lanes))
