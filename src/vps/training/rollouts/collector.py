"""Runs the agent on tasks and the reader on tiles, K times each, and scores what comes back."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal
from uuid import uuid4

from vps.errors import InputError, ModelFailure, Outage
from vps.evaluation.records import PASS
from vps.images import Picture, open_picture
from vps.models import Model, open_model, seed_of
from vps.search import Agent
from vps.search.state import together
from vps.settings import ModelSettings, Settings
from vps.supervision.examples import LabelledTile, open_source
from vps.supervision.reading import reader_request
from vps.tasks import Task
from vps.training import processes
from vps.training.policy import Policy
from vps.training.rollouts.actor import Actor, Sampler
from vps.training.rollouts.config import STRATEGY, RewardSettings, RolloutSettings
from vps.training.rollouts.groups import Group, Prompt, Sample, drawn_in
from vps.training.rollouts.local import LocalSampler
from vps.training.rollouts.replay import replayed_tiles
from vps.training.rollouts.rewards import Rewards, tool_calls
from vps.training.rollouts.served import ServedSampler
from vps.training.rollouts.sharing import SharedReader
from vps.training.rows import Role

log = logging.getLogger(__name__)

_AT_ONCE = 32  # prompts; their pictures are all open
_NO_DEADLINE = 1e9


class Collector:
    """What a prompt gets depends on the weights and the seed, and not on the other prompts."""

    def __init__(
        self,
        policy: Policy,
        settings: Settings,
        rollouts: RolloutSettings,
        reward: RewardSettings,
        folder: Path,
        frozen: Settings | None = None,
    ) -> None:
        """Searches run with `frozen` and the reader that it names; without, the policy reads."""
        self._config, self._folder = rollouts, folder
        self._settings = settings = _for_training(settings)
        verdicts = folder / f"verdicts-{processes.rank()}.jsonl"
        device = str(policy.model.device)
        self._rewards = Rewards(reward, on_device(settings, "judge", device), verdicts)
        self.sampler: Sampler = (
            ServedSampler(policy, settings, rollouts, folder / "served")
            if rollouts.server
            else LocalSampler(policy)
        )
        actor = partial(Actor, policy, self.sampler, most=rollouts.max_tokens)
        self._main = actor("main", settings.role("model"))
        self._reader = actor("reader", settings.role("reader"))  # on tiles of its own
        self._nested = actor("reader", settings.role("reader"))  # within a search
        self._shares = rollouts.shared_grids or settings.forced_grid
        nested: Model = self._nested
        if frozen:
            nested = open_model(on_device(frozen, "reader", device), "reader")
        self._shared = None
        # In process, a tree decodes the policy's identical greedy replies once in any case.
        if self._shares and (frozen or rollouts.server):
            nested = self._shared = SharedReader(nested, frozen=bool(frozen))
        self._agent = Agent(_for_training(frozen or settings), main=self._main, reader=nested)
        self._tile_agent = Agent(settings, main=self._main, reader=self._reader)
        self._open = ExitStack()

    def refresh(self, version: int) -> None:
        """Sample from the policy as it is now. Every process calls this after each update."""
        self._open.close()
        self.sampler.refresh(version)

    def close(self) -> None:
        self._open.close()
        self.sampler.close()

    def collect(
        self,
        prompts: Sequence[Prompt],
        k: int,
        seed: int,
        temperature: float | None = None,
        validation: bool = False,
    ) -> list[Group]:
        """A group for each prompt. Validation has no oracle, no shaping and no top-p cut.

        The pictures of training rows stay open until the next `refresh`.
        """
        for actor in (self._main, self._reader, self._nested):
            actor.temperature = self._config.temperature if temperature is None else temperature
            actor.top_p = 1 if validation else self._config.top_p
        if self._shares:
            self._nested.temperature = 0
        groups: list[Group] = []
        for start in range(0, len(prompts), _AT_ONCE):
            with ExitStack() as passing:
                wave, pictures = prompts[start:][:_AT_ONCE], passing if validation else self._open
                groups += asyncio.run(self._collect(wave, k, seed, validation, pictures))
        return groups

    def replayed(self, groups: Sequence[Group], seed: int) -> list[LabelledTile]:
        """Tile prompts from the grids that the main groups' own searches made."""
        count = self._config.replay
        return [tile for group in groups for tile in replayed_tiles(group, count, seed)]

    async def _collect(
        self, prompts: Sequence[Prompt], k: int, seed: int, validation: bool, opened: ExitStack
    ) -> list[Group]:
        self.sampler.begin()
        if self._shared:
            self._shared.begin()
        if any(isinstance(prompt, Task) for prompt in prompts):
            await self._agent.prepare()
        pictures = await together(self._picture(prompt, opened) for prompt in prompts)
        results = await together(
            _unless_out(
                self._search(prompt, picture, seed_of(seed, prompt.id, index), validation)
                if isinstance(prompt, Task)
                else self._read(prompt, picture, seed_of(seed, prompt.id, index))
            )
            for prompt, picture in zip(prompts, pictures, strict=True)
            for index in range(k)
        )
        if outages := [result for result in results if isinstance(result, Outage)]:
            each = [(type(prompts[at // k]), result) for at, result in enumerate(results)]
            # An unfinished response asks no judge, so its zero proves nothing about the outage.
            scored = {kind for kind, r in each if isinstance(r, Sample) and not r.unfinished}
            if any(isinstance(r, Outage) and kind not in scored for kind, r in each):
                raise outages[0]
            log.warning("%d of %d responses are left out. %s", len(outages), len(each), outages[0])
        groups = []
        for at, (prompt, picture) in enumerate(zip(prompts, pictures, strict=True)):
            samples = [result for result in results[at * k :][:k] if isinstance(result, Sample)]
            role: Role = "main" if isinstance(prompt, Task) else "reader"
            cluster = (isinstance(prompt, Task) and prompt.group) or picture.source.id
            groups.append(Group(role, prompt.id, cluster, samples, k - len(samples), prompt))
        return groups

    async def _picture(self, prompt: Prompt, opened: ExitStack) -> Picture:
        if not isinstance(prompt, Task):
            (source,) = (s for s in prompt.sources if s.id == prompt.view.region.source)
            return opened.enter_context(await open_source(source, decode=False))
        own = self._settings
        picture = await open_picture(prompt.image, pages=own.pages, dpi=own.dpi, decode=False)
        opened.enter_context(picture)  # it is never decoded if its views' features are cached
        if self._config.replay:  # a tile names its picture by a file
            path = await picture.save(self._folder.resolve() / "images")
            picture.source = picture.source.model_copy(update={"path": str(path)})
        return picture

    async def _search(self, task: Task, picture: Picture, seed: int, validation: bool) -> Sample:
        oracle = not validation and task.id in self._config.oracle
        with self.sampler.playing():
            episode = await self._agent.run(
                task.question,
                [picture],
                options=task.options,
                seed=seed,
                oracle=task.boxes if oracle else (),
            )
        # Even one that ended well: keeping only the lucky ones would bias the group.
        troubles = [call.error for call in episode.calls if call.outage]
        if troubles or episode.outcome.stop == "outage":
            raise Outage(next(iter(troubles), episode.outcome.reason))
        reward, correct = await self._rewards.of_episode(episode, task, shaped=not validation)
        calls = [(c.messages, c.reply) for c in episode.calls if c.role == "main" and c.reply]
        return Sample(
            *drawn_in(calls, "main", {picture.source.id: picture}),
            reward=reward,
            correct=correct,
            tool_calls=tool_calls(episode),
            unfinished=episode.outcome.status != "answered",
            truncated=any(reply.truncated for _, reply in calls),
            oracle=oracle,
            episode=episode,
        )

    async def _read(self, tile: LabelledTile, picture: Picture, seed: int) -> Sample:
        pictures = {picture.source.id: picture}
        request = reader_request(self._tile_agent, tile, pictures)
        request = replace(request, seed=seed, owner=uuid4().hex)
        with self.sampler.playing():
            try:
                reply = await self._reader.generate(request)
            except ModelFailure as error:  # it would fail for each response, in every epoch
                raise InputError(f"The tile {tile.id!r} cannot be read. {error}") from None
        reward = await self._rewards.of_record(reply, self._tile_agent, tile, request)
        return Sample(
            *drawn_in([(request.messages, reply)], "reader", pictures),
            reward=reward,
            correct=reward >= PASS,
            unfinished=not reward,
            truncated=reply.truncated,
        )


async def _unless_out(sampling: Awaitable[Sample]) -> Sample | Outage:
    try:
        return await sampling
    except Outage as error:
        return error


def on_device(settings: Settings, role: Literal["reader", "judge"], device: str) -> Settings:
    """A helper takes this process's own GPU, or every process would load it on the first."""
    helper: ModelSettings = getattr(settings, role)
    if helper.device or not device.startswith("cuda"):
        return settings
    return settings.model_copy(update={role: helper.model_copy(update={"device": device})})


def _for_training(settings: Settings) -> Settings:
    if settings.strategy not in (None, "grid", "zoom", "direct"):
        raise InputError(f"Under {settings.strategy} no model steers; train with grid or zoom.")
    limits = settings.limits
    if "seconds" not in limits.model_fields_set:  # a search waits for all the others
        limits = limits.model_copy(update={"seconds": _NO_DEADLINE})
    return settings.model_copy(update={"strategy": settings.strategy or STRATEGY, "limits": limits})
