"""Sampling on a vLLM server, which is given each new adapter."""

import shutil
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from vps import background
from vps.errors import InputError, ModelFailure, Outage
from vps.models import Message, Request
from vps.models.chat import to_chat
from vps.models.local.engine import Outcome, Sampling
from vps.models.local.prompt import inert
from vps.models.served.vllm import Vllm
from vps.settings import Settings
from vps.training import processes
from vps.training.policy import ROLES, Policy
from vps.training.rollouts.actor import Actor, Sampler
from vps.training.rollouts.config import RolloutSettings
from vps.training.rows import Role, Row

_PROBE = Request([Message(role="user", parts=("Describe a busy street.",))])


class ServedSampler(Sampler):
    def __init__(
        self, policy: Policy, settings: Settings, config: RolloutSettings, folder: Path
    ) -> None:
        """The server must see `folder` at the same path."""
        super().__init__()
        if not policy.sight.frozen:
            raise InputError(
                "vLLM ignores LoRA weights in the vision tower and the aligner; leave both frozen"
                " and start from a model merged by `vps train merge`, or sample in process."
            )
        if config.temperature != 1:
            raise InputError(
                "vLLM gives log-probabilities before the temperature; set rollouts.temperature = 1."
            )
        own = settings.role("model").model_copy(update={"name": config.server})
        self._server = Vllm(own, main=config.server)
        self._policy, self._folder = policy, folder.resolve()
        self._names: dict[Role, str] = {}  # what the server calls each role's adapter

    def refresh(self, version: int) -> None:
        super().refresh(version)
        self._names = processes.from_leader(self._replace_adapters)

    def close(self) -> None:
        if processes.leads():
            with suppress(Outage):
                self._unload()

    async def sample(self, actor: Actor, request: Request, row: Row, how: Sampling) -> Outcome:
        encoder, name = self._policy.encoder, self._names[actor.role]
        native = encoder.calls_natively(actor.settings)
        chat = inert(to_chat(request, actor.family, native=native), encoder)
        drawn = await self._server.draw(name, request, chat, how, actor.settings.thinking)
        if tuple(drawn.prompt) != row.ids:
            pairs = enumerate(zip(drawn.prompt, row.ids, strict=False))
            at = next((i for i, (a, b) in pairs if a != b), min(len(drawn.prompt), len(row.ids)))
            raise InputError(
                f"The server read {len(drawn.prompt)} tokens where the trainer reads"
                f" {len(row.ids)}, and they part at token {at}; serve {self._policy.base_name}"
                " with --chat-template-content-format openai, and its own chat template and image"
                " settings."
            )
        return Outcome(
            len(row.ids),
            truncated=drawn.truncated,
            ids=drawn.sampled,
            log_probabilities=drawn.log_probabilities,
        )

    def _replace_adapters(self) -> dict[Role, str]:
        """A name is never used twice, since the server would keep its old prefix cache."""
        first = not self._names
        self._unload()
        for role in ROLES if self._policy.per_role else ROLES[:1]:
            name = f"vps-{role}-{self.version}-{uuid4().hex[:8]}"
            self._policy.save_adapter(self._folder / name, role)
            background.wait(self._server.load(name, self._folder / name))
            self._names[role] = name
            if first:
                self._check_effect(role, name)
        return {role: self._names.get(role, self._names["main"]) for role in ROLES}

    def _unload(self) -> None:
        """Those that a killed run left on the server too."""
        for folder in self._folder.glob("vps-*"):
            with suppress(ModelFailure):  # a server that has restarted knows it no more
                background.wait(self._server.unload(folder.name))
            shutil.rmtree(folder)
        self._names = {}

    def _check_effect(self, role: Role, name: str) -> None:
        """vLLM loads an adapter whose layers it does not know, and then runs without it."""
        weights = self._policy.weights(role)
        if not any(matrix.any() for key, matrix in weights.items() if "lora_B" in key):
            return
        chat = to_chat(_PROBE, self._server.family, native=False)
        adapted, plain = (
            background.wait(self._server.draw(model, _PROBE, chat, Sampling(8), None))
            for model in (name, None)
        )
        if adapted.log_probabilities == plain.log_probabilities:
            raise InputError(
                f"The adapter changes nothing on {self._server.name}; serve"
                f" {self._policy.base_name} itself, with a vLLM that supports LoRA for it."
            )
