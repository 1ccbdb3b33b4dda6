"""A model that is only a function, for testing code that uses the agent."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

from vps.models.families import Family
from vps.models.messages import Message, Reply, Request
from vps.models.model import Model
from vps.settings import ModelSettings

Said = str | Message | Reply
Scorer = Callable[[Request, Sequence[str]], list[float] | Awaitable[list[float]]]


class FunctionModel(Model):
    """Replies with whatever `reply(request)` returns. Both functions may be plain or async."""

    def __init__(
        self,
        reply: Callable[[Request], Said | Awaitable[Said]],
        score: Scorer | None = None,
        *,
        name: str = "function",
        family: Family | None = None,
    ) -> None:
        self.name = name
        self.settings = ModelSettings(name=name)
        self.family = family or Family()
        self.can_score = score is not None
        self._reply, self._score = reply, score

    async def generate(self, request: Request) -> Reply:
        said = self._reply(request)
        if inspect.isawaitable(said):
            said = await said
        if isinstance(said, str):
            said = Message(role="assistant", parts=(said,))
        return said if isinstance(said, Reply) else Reply(message=said)

    async def score(self, request: Request, continuations: Sequence[str]) -> Reply:
        if self._score is None:
            return await super().score(request, continuations)
        scores = self._score(request, continuations)
        return Reply(scores=await scores if inspect.isawaitable(scores) else scores)
