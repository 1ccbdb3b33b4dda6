"""Examples as rows, gathered by role into passes of about one size."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import Dataset

from vps.errors import InputError, ModelFailure
from vps.images import Picture
from vps.models import Request
from vps.settings import Settings
from vps.supervision.examples import Example
from vps.training.packing import Tree
from vps.training.passes import pass_size
from vps.training.policy import ROLES, Policy
from vps.training.rows import Row


class TooLong(NamedTuple):
    id: str
    role: str
    split: str
    tokens: int


class Passes(Dataset[dict[str, Any]]):
    """Token ids take far more room than examples do, so they are made when a pass is asked for."""

    def __init__(self, policy: Policy, settings: Settings, pictures: Mapping[str, Picture]) -> None:
        self._policy, self._pictures = policy, pictures
        self._settings = {"main": settings.role("model"), "reader": settings.role("reader")}
        self.groups: list[list[Example]] = []
        self.too_long: list[TooLong] = []
        self.tokens = self.targets = 0

    def fill(self, examples: Iterable[Example], pass_tokens: int, max_tokens: int) -> None:
        """Add examples of one role, in their order."""
        group: list[Example] = []
        rows: list[Row] = []
        size = 0
        for example in examples:
            own = self.rows(example)
            if (longest := max(len(row.ids) for row in own)) > max_tokens:
                self.too_long.append(TooLong(example.id, example.role, example.split, longest))
                continue
            if not group or (grown := self._size([*rows, *own])) > pass_tokens:
                self.groups.append(group := [])
                rows, size, grown = [], 0, self._size(own)
            group.append(example)
            rows += own
            self.tokens, size = self.tokens + grown - size, grown
            self.targets += sum(len(row.targets) for row in own)

    def rows(self, example: Example) -> list[Row]:
        """One for each of the assistant's turns, after the prompt that it has at inference."""
        messages, settings = example.messages, self._settings[example.role]
        turns = [at for at, message in enumerate(messages) if at and message.role == "assistant"]
        if not turns:
            raise InputError(f"The example {example.id} holds no reply to learn; remove it.")
        try:
            return [
                self._policy.encoder.reply(
                    Request(messages[:at], self._pictures, example.tools),
                    messages[at],
                    settings,
                    example.role,
                )
                for at in turns
            ]
        except ModelFailure as error:
            raise InputError(f"Cannot train on the example {example.id}. {error}") from None

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> dict[str, Any]:
        rows = [row for example in self.groups[index] for row in self.rows(example)]
        targets = [row.ids[target] for row in rows for target in row.targets]
        return {"rows": rows, "labels": torch.tensor([targets])}  # Trainer counts the labels

    def _size(self, rows: Sequence[Row]) -> int:
        return pass_size(self._policy.model.config, Tree(rows, self._policy.encoder))


def by_role(examples: Sequence[Example], seed: int) -> list[list[Example]]:
    """Each role's examples, shuffled by their first view: those with the same share the most."""
    firsts = [next((v for m in e.messages for v in m.views), e.task) for e in examples]
    distinct = sorted(set(firsts), key=repr)
    random.Random(seed).shuffle(distinct)
    places = {first: place for place, first in enumerate(distinct)}
    # A folder that is named twice must not meet itself in one pass.
    copies: dict[tuple[str, str], int] = {}
    keyed = []
    for example, first in zip(examples, firsts, strict=True):
        key = (example.role, example.id)
        copies[key] = copies.get(key, 0) + 1
        keyed.append(((copies[key], places[first]), example))
    ordered = [example for _, example in sorted(keyed, key=lambda pair: pair[0])]
    return [[example for example in ordered if example.role == role] for role in ROLES]
