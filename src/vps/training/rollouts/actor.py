"""The policy as a Model that the agent can call, and what draws its tokens."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from vps.errors import ContextOverflow
from vps.models import Model, Reply, Request, Usage, family_of, seed_of
from vps.models.calls import read_message
from vps.models.local.engine import Outcome, Sampling
from vps.models.messages import Tokens
from vps.settings import ModelSettings
from vps.training.policy import Policy
from vps.training.rows import Role, Row


class Sampler(ABC):
    def __init__(self) -> None:
        self.version = 0  # how many updates its weights have had
        # Recent replies. Guesses from them change no draw, but they do change the rounding.
        self.memory: list[tuple[Role, list[int]]] = []

    def refresh(self, version: int) -> None:
        """Take up the policy's present weights."""
        self.version = version

    @abstractmethod
    async def sample(self, actor: "Actor", request: Request, row: Row, how: Sampling) -> Outcome:
        """The ids that follow `row`, which is `request` as the trainer reads it."""

    def begin(self) -> None:  # noqa: B027
        """Forget what earlier prompts left behind, but for `memory`."""

    @contextmanager
    def playing(self) -> Iterator[None]:
        """Each owner of requests stays inside for as long as it may make more."""
        yield

    def close(self) -> None:  # noqa: B027
        """Give back what it holds."""


class Actor(Model):
    """One role of the policy. Its replies carry their Tokens, and no schema constrains them."""

    in_process = True

    def __init__(
        self, policy: Policy, sampler: Sampler, role: Role, settings: ModelSettings, most: int
    ) -> None:
        """`most` caps a reply's tokens unless `settings` do."""
        self.name, self.role, self.settings = policy.base_name, role, settings
        self.family = family_of(policy.model.config.model_type)
        self.context: int = min(settings.context or policy.encoder.context, policy.encoder.context)
        self.temperature, self.top_p = 0.0, 1.0
        self._encoder, self._sampler, self._most = policy.encoder, sampler, most

    async def generate(self, request: Request) -> Reply:
        row = self._encoder.prompt(request, self.settings, self.role)
        if (room := self.context - len(row.ids)) <= 0:
            raise ContextOverflow(
                f"The prompt takes {len(row.ids):,} tokens and the context holds {self.context:,};"
                " shorten it or lower the pixels setting.",
                self.context,
            )
        most = self.settings.max_tokens or min(self._most, request.max_tokens or self._most)
        # A search has one seed, and its calls must not all draw the same numbers.
        seed = seed_of(request.seed, row.ids, row.views)
        how = Sampling(min(most, room), self.temperature, self.top_p, seed)
        drawn = await self._sampler.sample(self, request, row, how)
        decode = self._encoder.tokenizer.decode
        message = read_message(
            decode(drawn.ids if drawn.truncated else drawn.ids[:-1], skip_special_tokens=True),
            request,
            thinking_open=decode(row.ids[-16:]).rstrip().endswith("<think>"),
            truncated=drawn.truncated,
        )
        # Some templates show a call's id, so a random one would change the next prompt.
        calls = [
            call.model_copy(update={"id": f"{seed_of(seed, at):09}"[:9]})
            for at, call in enumerate(message.calls)
        ]
        return Reply(
            message=message.model_copy(update={"calls": tuple(calls)}),
            truncated=drawn.truncated,
            usage=Usage(calls=1, input_tokens=len(row.ids), output_tokens=len(drawn.ids)),
            tokens=Tokens(
                policy=self._sampler.version,
                prompt=list(row.ids),
                sampled=list(drawn.ids),
                log_probabilities=list(drawn.log_probabilities),
            ),
        )
