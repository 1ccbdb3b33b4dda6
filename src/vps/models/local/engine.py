"""What an engine is asked to do, and what it must offer."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from vps.errors import ContextOverflow
from vps.images import Picture, View
from vps.models.chat import Chat

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Shown:
    """A view, and where to cut it from if the engine has not seen it yet."""

    view: View
    picture: Picture

    @property
    def key(self) -> str:
        # A document's boxes mean other pixels at another dpi.
        return f"{self.view.model_dump_json()}@{self.picture.source.dpi}"


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0
    top_p: float = 1
    seed: int | None = None

    def pick(self, logits: NDArray[np.float32], random: np.random.Generator) -> int:
        if not self.temperature:
            return int(logits.argmax())
        chances = np.exp((logits.astype(float) - logits.max()) / self.temperature)
        if self.top_p < 1:
            falling = np.sort(chances)[::-1]
            last = np.searchsorted(falling.cumsum(), self.top_p * falling.sum())
            chances[chances < falling[min(int(last), len(falling) - 1)]] = 0
        return int(random.choice(len(chances), p=chances / chances.sum()))


@dataclass(frozen=True)
class Outcome:
    input_tokens: int
    scores: Sequence[float] = ()
    text: str = ""
    output_tokens: int = 0
    truncated: bool = False


@dataclass(eq=False)
class Job:
    """Continue `text` if there is `sampling`; otherwise score `continuations` after it."""

    text: str  # the chat template's output, with one placeholder for each of `shown`
    shown: Sequence[Shown]
    context: int
    owner: str = ""
    sampling: Sampling | None = None
    continuations: Sequence[str] = ()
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

    def check_fit(self, tokens: int) -> None:
        if tokens >= self.context:
            message = (
                f"The prompt takes {tokens:,} tokens and the model's context holds"
                f" {self.context:,}; shorten it or lower the pixels setting."
            )
            self.end(ContextOverflow(message, self.context))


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
