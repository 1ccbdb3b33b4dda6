"""What an engine is asked to do, and what it must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from vps.errors import ContextOverflow
from vps.images import Picture, View
from vps.images.pixels import Pixels
from vps.models.chat import Chat

_HOPELESS = 25  # a token that is this far below the best, in log-probability, is never drawn


@dataclass(frozen=True)
class Shown:
    """A view, and where to cut it from if the engine has not seen it yet."""

    view: View
    picture: Picture

    @property
    def key(self) -> str:
        return self.view.model_dump_json()


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0
    top_p: float = 1
    seed: int | None = None


@dataclass(frozen=True)
class Outcome:
    input_tokens: int
    scores: Sequence[float] = ()
    text: str = ""
    truncated: bool = False
    attention: Sequence[list[float]] = ()
    ids: Sequence[int] = ()  # as they were drawn
    log_probabilities: Sequence[float] = ()


@dataclass(eq=False)
class Job:
    """Continue `text` if there is `sampling`; otherwise score `continuations` after it."""

    text: str  # the chat template's output, with one placeholder for each of `shown`
    shown: Sequence[Shown]
    context: int
    owner: str = ""
    sampling: Sampling | None = None
    continuations: Sequence[str] = ()
    about: str = ""
    future: Future[Outcome] = field(default_factory=Future)

    @property
    def wanted(self) -> bool:
        """False once it has ended or its caller has gone."""
        return not self.future.done()

    def end(self, result: Outcome | BaseException) -> None:
        with suppress(InvalidStateError):  # cancelled meanwhile
            if isinstance(result, Outcome):
                self.future.set_result(result)
            else:
                self.future.set_exception(result)

    def check_fit(self, prompt_tokens: int, continuations: Iterable[Sequence[int]]) -> None:
        tokens = prompt_tokens + max(map(len, continuations), default=1) - 1
        if tokens >= self.context:
            message = (
                f"The prompt takes {tokens:,} tokens and the model's context holds"
                f" {self.context:,}; shorten it or lower the pixels setting."
            )
            self.end(ContextOverflow(message, self.context))


class Chances:
    """The next token's distribution, worked out once for all replies that have come this far."""

    def __init__(self, logits: NDArray[np.float32], sampling: Sampling) -> None:
        if sampling.temperature:
            (ids,) = (logits >= logits.max() - _HOPELESS * sampling.temperature).nonzero()
        else:
            ids = logits.argmax(0, keepdims=True)
        scaled = (logits[ids].astype(float) - logits.max()) / (sampling.temperature or 1)
        weights = np.exp(scaled)
        self._ids, self._logs = ids, scaled - np.log(weights.sum())
        if sampling.top_p < 1:
            falling = np.sort(weights)[::-1]
            totals = falling.cumsum()
            weights[weights < falling[totals.searchsorted(sampling.top_p * totals[-1])]] = 0
        self._totals = weights.cumsum()

    def draw(self, random: np.random.Generator) -> tuple[int, float]:
        """A token, and its log-probability before the top-p cut."""
        index = self._totals.searchsorted(random.random() * self._totals[-1], side="right")
        return int(self._ids[index]), float(self._logs[index])


class Draft:
    """A reply as it is being written. It ends its job when it is complete."""

    def __init__(
        self,
        job: Job,
        prompt_tokens: int,
        ends: Collection[int],
        decode: Callable[[list[int]], str],
    ) -> None:
        assert job.sampling
        self.job, self.sampling = job, job.sampling
        self.most = min(job.sampling.max_tokens, job.context - prompt_tokens)
        self._prompt_tokens, self._ends, self._decode = prompt_tokens, ends, decode
        seed = job.sampling.seed and job.sampling.seed % 2**64  # numpy takes no negative one
        self.random = np.random.default_rng(seed)  # its own, whatever the batch
        self.ids: list[int] = []
        self._log_probabilities: list[float] = []

    def draw(self, chances: Chances) -> int:
        """Pick the next token and add it."""
        return self.add(*chances.draw(self.random))

    def add(self, token: int, log_probability: float) -> int:
        self._log_probabilities.append(log_probability)
        self.ids.append(token)
        if (ended := token in self._ends) or len(self.ids) >= self.most:
            outcome = Outcome(
                self._prompt_tokens,
                text=self._decode(self.ids[:-1] if ended else self.ids),
                truncated=not ended,
                ids=self.ids,
                log_probabilities=self._log_probabilities,
            )
            self.job.end(outcome)
        return token


class Engine(ABC):
    """One set of weights, ready to run. `knows` and `run` are only ever called from one thread."""

    model_type: str
    context: int
    batch: int  # the most jobs that `run` should get
    special_tokens: Collection[str]

    @abstractmethod
    def render(self, chat: Chat, thinking: bool | None) -> str:
        """The chat template's text, up to where the reply starts."""

    @abstractmethod
    def knows(self, key: str) -> bool:
        """Whether the next `run` can do without this view's pixels."""

    @abstractmethod
    def run(self, jobs: Sequence[Job], pixels: Mapping[str, Pixels]) -> None:
        """End every job. All of them score, or all of them sample."""
