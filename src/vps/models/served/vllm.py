"""What training needs of vLLM beyond the OpenAI API: token ids, and adapters loaded as it runs."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from vps.background import shared
from vps.errors import InputError, ModelFailure, Outage
from vps.models.chat import Chat
from vps.models.local.engine import Sampling
from vps.models.messages import Request
from vps.models.served.explain import explain
from vps.models.served.faults import Fault, Kind
from vps.models.served.model import ServedModel
from vps.models.served.wire import KEEPS_EMPTY_TEXT

# vLLM takes what a request leaves out from the model's generation_config.json.
_UNSHAPED = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}


class Drawn(NamedTuple):
    prompt: list[int]
    sampled: list[int]
    log_probabilities: list[float]
    truncated: bool


class Vllm(ServedModel):
    async def draw(
        self,
        adapter: str | None,
        request: Request,
        chat: Chat,
        how: Sampling,
        thinking: bool | None,
    ) -> Drawn:
        """A plain sample from `adapter`, or from the base model."""
        await self.prepare()
        fields: dict[str, Any] = {"model": adapter or self._address.model, **_UNSHAPED}
        fields |= vars(how) | {"logprobs": True, "return_token_ids": True}
        if chat.tools:  # they are described, and the server neither parses nor constrains calls
            fields |= {"tools": chat.tools, "tool_choice": "none"}
        if thinking is not None:
            fields["chat_template_kwargs"] = {"enable_thinking": thinking}
        self._thinking_field = "reasoning"
        quirks = {KEEPS_EMPTY_TEXT}  # a turn that is cut off while it thinks has none
        try:
            completion = await shared(self._send(request, chat, fields, quirks, scoring=False))
        except Fault as fault:
            failure = explain(fault, self._address, self._offered, len(chat.views))
            # Only a prompt that is too long can be the policy's doing.
            raise (Outage(str(failure)) if type(failure) is ModelFailure else failure) from None
        choice = completion.choice
        chances = [token.logprob for token in choice.logprobs.content]
        if not (completion.prompt_token_ids and 0 < len(choice.token_ids) == len(chances)):
            raise InputError(f"{self.name} sent no token ids or log-probabilities; use vLLM.")
        if choice.finish_reason == "abort":
            raise Outage(f"{self.name} broke off a reply; check the server.")
        truncated = choice.finish_reason == "length"
        return Drawn(completion.prompt_token_ids, choice.token_ids, chances, truncated)

    async def load(self, name: str, folder: Path) -> None:
        try:
            await shared(self._manage("/load_lora_adapter", lora_name=name, lora_path=str(folder)))
        except ModelFailure as error:
            raise InputError(
                f"{self.name} did not load {folder} ({error}); it must see that folder, and run"
                " with --enable-lora, a --max-lora-rank that is high enough, and"
                " VLLM_ALLOW_RUNTIME_LORA_UPDATING=True."
            ) from None

    async def unload(self, name: str) -> None:
        """Raises ModelFailure if the server refuses."""
        await shared(self._manage("/unload_lora_adapter", lora_name=name))

    async def _manage(self, path: str, **fields: str) -> None:
        async def write() -> bytes:
            return to_json(fields)

        await self.prepare()
        try:
            await self._post(path, write, plain=True)
        except Fault as fault:
            if fault.kind in (Kind.UNREACHABLE, Kind.STALLED, Kind.NO_KEY):
                raise explain(fault, self._address, ()) from None
            raise ModelFailure(fault.words[:240].rstrip(".")) from None
