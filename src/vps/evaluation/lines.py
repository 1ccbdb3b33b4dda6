"""What a run stores about each episode."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, computed_field

from vps.models import Usage
from vps.search.episode import Episode, Status
from vps.storage import digest
from vps.tasks.task import Score, Task


class Line(BaseModel):
    """A line of episodes.jsonl: enough to score, summarise and show an episode by itself."""

    version: Literal[1] = 1
    id: str
    replicate: int  # from 1
    answer: str | None
    status: Status
    score: Score | None = None
    position: int  # of its task in the source
    ended: float  # Unix time
    task: Task  # its image is always a path
    episode: Episode

    @computed_field  # type: ignore[prop-decorator]
    @property
    def correct(self) -> bool | None:
        return self.score.correct if self.score else None

    @property
    def reply(self) -> str | None:
        """What is scored. None if the episode ended without an answer."""
        return self.episode.outcome.reply if self.status == "answered" else None

    @property
    def content(self) -> str:
        return content_of(self.task, self.episode.sources[0].sha256)

    @property
    def attempt(self) -> tuple[str, int, float]:
        """Tells it from other episodes of the same task and replicate."""
        return self.id, self.replicate, self.ended

    def point_at(self, image: Path) -> None:
        """Say where the image's file is now."""
        self.task = self.task.model_copy(update={"image": image})
        self.episode.sources = [self.episode.sources[0].model_copy(update={"path": str(image)})]


def content_of(task: Task, image_sha256: str) -> str:
    """A digest of all that the model is shown. While it holds, an episode need not be run again."""
    return digest(task.question, task.options, image_sha256)


def tokens_of(episode: Episode) -> int:
    return sum(usage.tokens for usage in episode.usage.values())


class Setback(BaseModel):
    """An episode that was lost through no fault of the model's. The next run tries it again."""

    version: Literal[1] = 1
    id: str
    replicate: int
    cause: Literal["outage", "input"]
    reason: str
    episode: Episode | None = None  # as far as it got


class Verdict(BaseModel):
    """What a judge said, kept so that it is never asked the same thing twice."""

    version: Literal[1] = 1
    case: str  # a digest of the judge and of all that it was shown
    correct: bool
    said: str
    usage: Usage = Usage()
    cost: float | None = None  # where prices are set; 0 in this process
