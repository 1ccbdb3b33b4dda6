"""Rows as a prefix tree, so that what they have in common is computed once."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from vps.errors import ModelFailure
from vps.images import View
from vps.training.encoder import Encoder
from vps.training.rows import Row


class Seen(NamedTuple):
    """What an image token stands for."""

    view: int  # its place in `Tree.views`
    row: int  # of that view's features


class Tree:
    """Each node is a token after one exact history. Parents come before their children."""

    def __init__(self, rows: Sequence[Row], encoder: Encoder) -> None:
        self.views: dict[View, int] = {}
        self.tokens: list[int | Seen] = []
        self.paths: list[list[int]] = []  # each row's nodes, as far as a target needs them
        nodes: dict[tuple[int, int | Seen], int] = {}
        for row in rows:
            path, node = [], -1
            for token in self._tokens(row, encoder)[: max(row.targets, default=1)]:
                node = nodes.setdefault((node, token), len(nodes))
                if node == len(self.tokens):
                    self.tokens.append(token)
                path.append(node)
            self.paths.append(path)
        parents = {parent for parent, _ in nodes}
        ends = {path[-1]: at for at, path in enumerate(self.paths) if path[-1] not in parents}
        self.leaves = list(ends.values())  # the rows that no other row extends

    def blocks(self, size: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """For each `size` nodes in turn: the nodes that any of them sees, and which each sees."""
        for start in range(0, len(self.tokens), size):
            end = min(start + size, len(self.tokens))
            sees = torch.zeros(end - start, end, dtype=torch.bool)
            done = 0
            for path in self.paths:  # the nodes that a row added are one run at its end
                if max(done, start) <= path[-1] and done < end:
                    ancestors = path[: bisect_left(path, end)]
                    sees[max(done - start, 0) : path[-1] + 1 - start, ancestors] = True
                done = max(done, path[-1] + 1)
            keys = sees.tril_(start).any(0).nonzero()[:, 0]
            yield keys, sees[:, keys]

    def _tokens(self, row: Row, encoder: Encoder) -> list[int | Seen]:
        seen = [
            Seen(index, at)
            for view in row.views
            for index in [self.views.setdefault(view, len(self.views))]
            for at in range(encoder.placeholder(view.size).tokens)
        ]
        written = set(row.targets)  # a model can sample the image token, which then shows nothing
        places = [
            at for at, id in enumerate(row.ids) if id == encoder.image_token and at not in written
        ]
        if len(places) < len(seen):
            raise ModelFailure(
                f"A row has {len(places)} image tokens where its views take {len(seen)};"
                " the sampler and the trainer must use the same processor settings."
            )
        tokens: list[int | Seen] = list(row.ids)
        for place, token in zip(places, seen, strict=False):
            tokens[place] = token
        return tokens


def first_places(nodes: torch.Tensor, count: int) -> torch.Tensor:
    """Where each of the first `count` nodes first stands in `nodes`."""
    places = torch.arange(len(nodes), device=nodes.device)
    unseen = nodes.new_full((count + 1,), len(nodes))
    return unseen.scatter_reduce(0, nodes, places, "amin")[:count]
