"""One job: open its picture, run the agent, and save what came of it."""

import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vps.errors import InputError
from vps.evaluation.folder import RunFolder
from vps.evaluation.judging import Judge, Scorer
from vps.evaluation.lines import Line, Setback, tokens_of
from vps.evaluation.pacing import follower, runner_for
from vps.evaluation.planning import Job
from vps.evaluation.runner import Load
from vps.evaluation.unfinished import Calls
from vps.images import Picture, open_picture
from vps.images.shelf import Shelf
from vps.search import Agent
from vps.search.episode import Episode, Event, ModelCall
from vps.search.spending import Spending
from vps.tasks import Score


@dataclass(frozen=True)
class Progress:
    """Counts include what earlier sittings of the run saved."""

    run: Path
    planned: int
    done: int = 0  # set-aside episodes too
    scored: int = 0
    correct: int = 0
    tokens: int = 0

    def after(self, score: Score | None, tokens: int = 0) -> "Progress":
        return replace(
            self,
            done=self.done + 1,
            scored=self.scored + (score is not None),
            correct=self.correct + bool(score and score.correct),
            tokens=self.tokens + tokens,
        )


OnProgress = Callable[[Progress], None]


def silently(_: Progress) -> None:
    """Where nobody watches."""


class Answering:
    def __init__(
        self,
        agent: Agent,
        folder: RunFolder,
        seed: int | None,
        scorer: Scorer,
        judge: Judge | None,
        spending: Spending,
        progress: Progress,
        on_progress: OnProgress,
    ) -> None:
        self._agent, self._folder, self._seed = agent, folder, seed
        self._scorer, self._judge = scorer, judge
        self._spending = spending
        self._progress, self._on_progress = progress, on_progress
        self._last_reply = time.monotonic()
        # What a search counts as until its first tool call. Counted as one request, dozens would
        # start in every lull, and then all ask for grids with their pictures open.
        self._usual_load = 3.0 if agent.has_readers and not agent.main.in_process else 1.0
        self.runner = runner_for(agent)
        # A picture's questions and replicates are mostly neighbours, and then share its views.
        self._shelf = Shelf(self._open, most=1)

    async def run(self, jobs: Iterable[Job]) -> None:
        try:
            await self.runner.run(jobs, self._answer)
        finally:
            self._shelf.clear()

    async def _open(self, image: Path | bytes) -> Picture:
        settings = self._agent.settings
        return await open_picture(image, pages=settings.pages, dpi=settings.dpi)

    async def _answer(self, job: Job, load: Load) -> bool | None:
        """Whether the servers were up, or None if none was tried."""
        task = job.task
        load.requests = self._usual_load
        seed = None if self._seed is None else self._seed + job.replicate - 1
        async with AsyncExitStack() as held:
            try:
                picture = await held.enter_async_context(self._shelf.use(task.image))
            except InputError as error:
                self._set_aside(job, "input", str(error))
                return None
            load.hold(picture)
            self.runner.look_again()
            path = await picture.save(self._folder.images)
            calls = self._folder.unfinished.of(*job.key)
            try:
                # Nothing else of the task goes to the agent.
                episode = await self._agent.run(
                    task.question,
                    [picture],
                    options=task.options,
                    seed=seed,
                    on_event=self._watcher(load, calls),
                    spending=self._spending,
                    earlier=calls.earlier,
                )
            except InputError as error:
                self._set_aside(job, "input", str(error))
                return False
        if episode.outcome.stop == "budget":
            self.runner.stopped = True
            return None
        self._learn_load(episode)
        load.requests, load.memory = 1, 0
        self.runner.look_again()
        if outage := self._outage(episode):
            self._set_aside(job, "outage", outage, episode)
            return False
        calls.forget()
        return await self._save(job, episode, task.image if isinstance(task.image, Path) else path)

    async def _save(self, job: Job, episode: Episode, image: Path) -> bool:
        line = Line(
            id=job.task.id,
            replicate=job.replicate,
            answer=episode.outcome.answer,
            status=episode.outcome.status,
            position=job.position,
            ended=time.time(),
            task=job.task,
            episode=episode,
        )
        line.point_at(image)
        score = line.score = self._scorer(line.task, line.reply)
        self._folder.episodes.append(line)  # before the judge, who may be slow or out
        if self._judge:
            score = await self._judge.judge(line.task, line.reply)
        self._count(episode, score)
        return not self._judge or score is not None

    def _set_aside(
        self,
        job: Job,
        cause: Literal["outage", "input"],
        reason: str,
        episode: Episode | None = None,
    ) -> None:
        self._folder.setbacks.append(
            Setback(
                id=job.task.id, replicate=job.replicate, cause=cause, reason=reason, episode=episode
            )
        )
        self._count(episode, None)

    def _count(self, episode: Episode | None, score: Score | None) -> None:
        self._progress = self._progress.after(score, tokens_of(episode) if episode else 0)
        self._on_progress(self._progress)

    def _outage(self, episode: Episode) -> str | None:
        """Why this episode says nothing about the model, if that is so.

        One that lost a tile is set aside even if it ended well: keeping only the lucky ones
        would bias the score.
        """
        if episode.outcome.stop == "outage":
            return episode.outcome.reason
        silence = time.monotonic() - self._last_reply
        stalled = silence > episode.seconds / 2 and not self._agent.main.in_process
        if episode.outcome.stop == "time_limit" and stalled:
            return "The server stopped replying; if it is only slow, raise limits.seconds."
        return next((call.error for call in episode.calls if call.outage), None)

    def _watcher(self, load: Load, calls: Calls) -> Callable[[Event], None]:
        follow = follower(self._agent, self.runner, load, calls)

        def watch(event: Event) -> None:
            follow(event)
            if isinstance(event, ModelCall) and event.reply:
                self._last_reply = time.monotonic()

        return watch

    def _learn_load(self, episode: Episode) -> None:
        if episode.seconds and not self._agent.main.in_process:
            at_once = sum(call.seconds for call in episode.calls) / episode.seconds
            self._usual_load = max(1, (self._usual_load + at_once) / 2)
