"""What a response earns: the main role for its final answer, a reader for its own record."""

import asyncio
import inspect
import math
from numbers import Real
from pathlib import Path

from vps.errors import InputError, Outage
from vps.evaluation.judging import Judge, by_rules
from vps.evaluation.lines import Verdict
from vps.evaluation.records import local_reward
from vps.models import Reply, Request, open_model
from vps.search import Agent, Episode
from vps.search.tools import load_function
from vps.settings import Settings
from vps.storage import Journal
from vps.supervision.examples import LabelledTile
from vps.supervision.reading import tile_case
from vps.tasks import Task
from vps.training.rollouts.config import RewardSettings


class Rewards:
    """Its methods raise Outage where a judge gave no verdict."""

    def __init__(self, config: RewardSettings, settings: Settings, verdicts: Path) -> None:
        self._config, self._judges_tiles = config, config.judges_tiles(settings)
        self._functions = {name: load_function(name, "reward") for name in config.functions}
        self._model = open_model(settings, "judge") if settings.judge.name else None
        self._judge = self._model and Judge(self._model, settings, Journal(verdicts, Verdict))
        if config.local == "judge" and not self._model:
            raise InputError("reward.local = 'judge' needs a judge; set judge.name.")

    async def of_episode(self, episode: Episode, task: Task, shaped: bool) -> tuple[float, bool]:
        """The reward, and whether the answer is right. An unfinished episode's never is."""
        config, finished = self._config, episode.outcome.status == "answered"
        counts = finished or (shaped and config.unfinished == "scored" and episode.outcome.reply)
        right = bool(counts) and task.answer is not None and await self._is_right(episode, task)
        reward = config.answer * right
        if shaped and not any(step.tiles and not step.failed for step in episode.steps):
            reward *= config.without_grid
        if finished or config.unfinished == "scored":
            for name, weight in config.functions.items():
                reward += weight * await self._call(name, episode, task)
        # An unfinished episode pays too, or never answering would beat a wrong answer.
        reward -= shaped * config.tool_cost * tool_calls(episode)
        return reward, right and finished

    async def of_record(
        self, reply: Reply, agent: Agent, tile: LabelledTile, request: Request
    ) -> float:
        judged = self._judges_tiles and (self._config.local == "judge" or not tile.boxes)
        case = tile_case(agent, tile, request, judged=judged)
        return await local_reward(reply, case, self._model)

    async def _is_right(self, episode: Episode, task: Task) -> bool:
        if not self._judge:
            return by_rules(task, episode.outcome.reply).correct
        await self._judge.model.prepare()
        if not (score := await self._judge.judge(task, episode.outcome.reply)):
            raise Outage(self._judge.trouble)
        return score.correct

    async def _call(self, name: str, episode: Episode, task: Task) -> float:
        function = self._functions[name]
        if inspect.iscoroutinefunction(function):
            value = await function(episode, task)
        else:
            value = await asyncio.to_thread(function, episode, task)
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"The reward {name} returned {value!r}; return a finite number.")
        return float(value)


def tool_calls(episode: Episode) -> int:
    """Those that the model chose, which a forced grid is not."""
    replies = (call.reply for call in episode.calls if call.role == "main" and call.reply)
    return sum(len(reply.message.calls) for reply in replies)
