"""What a policy is trained on: one model call as token ids."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from vps.images import Picture, View
from vps.models.local.lineage import Role

__all__ = ["IDLE", "Role", "Row"]


@dataclass(frozen=True)
class Row:
    ids: tuple[int, ...]  # with one image token for each row of a view's features
    targets: tuple[int, ...] = ()  # the positions in `ids` that get a loss
    views: tuple[View, ...] = ()
    # By source id. Looked at only for views whose features are not cached.
    pictures: Mapping[str, Picture] = field(default_factory=dict, compare=False, repr=False)
    role: Role = "main"

    def then(self, ids: Iterable[int]) -> "Row":
        """This row, followed by `ids` as targets."""
        longer = (*self.ids, *ids)
        added = range(len(self.ids), len(longer))
        return replace(self, ids=longer, targets=(*self.targets, *added))


IDLE = Row((0, 0), targets=(1,))  # for a process that must run a pass, and has none left
