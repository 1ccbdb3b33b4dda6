"""What the agent needs of a model, wherever it runs."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

from vps.errors import InputError
from vps.geometry import Frame
from vps.models.families import Family
from vps.models.messages import Reply, Request
from vps.settings import ModelSettings


class Model(ABC):
    """One role's model. Calls may come from any event loop, many at once, and may be cancelled.

    They raise Outage or ModelFailure, after whatever retries make sense: callers add none.
    """

    name: str  # safe to show and to store
    settings: ModelSettings
    family = Family()
    in_process = False
    can_score = False
    concurrency = 16  # how many requests it works on at once
    context: int | None = None  # in tokens, where known

    @property
    def frame(self) -> Frame:
        """How it writes boxes."""
        return self.settings.frame or self.family.frame

    async def prepare(self) -> None:  # noqa: B027
        """Load or look up the model, and settle the attributes above. Cheap when repeated."""

    async def check_scoring(self) -> bool:
        """Whether `score` works. Finding out may cost one tiny request."""
        return self.can_score

    @abstractmethod
    async def generate(self, request: Request) -> Reply: ...

    async def score(self, request: Request, continuations: Sequence[str]) -> Reply:
        """Fill `Reply.scores` with the log-probability that the reply starts with each text."""
        raise InputError(f"{self.name} gives no token probabilities; set reading = 'json'.")


def seed_of(*parts: object) -> int:
    """A seed for one of many draws, which would share their luck if they shared a seed.

    It is the same in every process, and fits a signed 64-bit integer.
    """
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 2
