"""A Model on top of an engine in this process."""

import asyncio
import threading
from collections.abc import Sequence
from dataclasses import replace

from vps.models.calls import read_message
from vps.models.families import family_of
from vps.models.local.engine import Job, Sampling
from vps.models.local.loading import default_name, load
from vps.models.local.prompt import Prompt, as_text, takes_tools, write_prompt
from vps.models.local.worker import Worker
from vps.models.messages import Reply, Request, Usage
from vps.models.model import Model, seed_of
from vps.settings import ModelSettings

_MAX_TOKENS = 4096


class LocalModel(Model):
    """A hub name or a folder; without a name, the largest default that this machine can hold."""

    in_process = True
    can_score = True

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.name = settings.name or "the default model"
        self._worker: Worker | None = None
        self._native = False

    async def prepare(self) -> None:
        await self._ready()

    async def generate(self, request: Request) -> Reply:
        worker, own = await self._ready(), self.settings
        prompt, job = self._job(request, worker, own.thinking)
        keys = [shown.key for shown in prompt.shown]
        job.sampling = Sampling(
            max_tokens=own.max_tokens or request.max_tokens or _MAX_TOKENS,
            temperature=(request.temperature or 0) if own.temperature is None else own.temperature,
            top_p=own.top_p or 1,
            seed=None if request.seed is None else seed_of(request.seed, prompt.text, keys),
        )
        outcome = await worker.run(job)
        message = read_message(
            outcome.text,
            request,
            thinking_open=prompt.text.rstrip().endswith("<think>"),
            truncated=outcome.truncated,
        )
        used = Usage(calls=1, input_tokens=outcome.input_tokens, output_tokens=len(outcome.ids))
        return Reply(message=message, truncated=outcome.truncated, usage=used)

    async def score(self, request: Request, continuations: Sequence[str]) -> Reply:
        worker = await self._ready()
        prompt, job = self._job(request, worker, thinking=False)
        job.continuations = [
            text if text.startswith(" ") or not text else prompt.gap + text
            for text in as_text(list(continuations), worker.engine)
        ]
        job.about = request.about
        outcome = await worker.run(job)
        used = Usage(calls=1, input_tokens=outcome.input_tokens)
        return Reply(scores=list(outcome.scores), attention=list(outcome.attention), usage=used)

    def _job(self, request: Request, worker: Worker, thinking: bool | None) -> tuple[Prompt, Job]:
        engine = worker.engine
        prompt = write_prompt(request, engine, self.family, native=self._native, thinking=thinking)
        return prompt, Job(prompt.text, prompt.shown, self.context or engine.context, request.owner)

    async def _ready(self) -> Worker:
        if self._worker:
            return self._worker
        stop = threading.Event()
        try:
            return await asyncio.to_thread(self._load, stop)
        finally:
            stop.set()  # a download or a build ends with its caller

    def _load(self, stop: threading.Event) -> Worker:
        own = self.settings
        self.name = own.name or default_name(own)
        worker = load(self.name, own, stop)
        engine = worker.engine
        self.family = family_of(engine.model_type)
        self.context = min(own.context or engine.context, engine.context)
        self.concurrency = own.concurrency or max(engine.batch, Model.concurrency)
        self._native = own.tool_calls == "native" if own.tool_calls else takes_tools(engine)
        if not (self._native or own.tool_calls):
            self.family = replace(self.family, calls_tools=False)
        self._worker = worker
        return worker
