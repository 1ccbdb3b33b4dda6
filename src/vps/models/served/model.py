"""A model on a server, and what is learnt about it from its replies."""

import asyncio
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from uuid import uuid4

from pybase64 import b64encode_as_string
from pydantic import ValidationError
from pydantic_core import to_json

from vps.background import shared
from vps.errors import InputError, ModelFailure, Outage, PromptCut
from vps.images import View
from vps.models.chat import Chat, to_chat
from vps.models.families import Family, family_of
from vps.models.messages import Message, Reply, Request
from vps.models.model import Model
from vps.models.served import wire
from vps.models.served.address import Address, locate
from vps.models.served.explain import explain
from vps.models.served.faults import Fault, Kind
from vps.models.served.listing import UNLISTED, Listed, look_up
from vps.models.served.pace import Pace
from vps.models.served.providers import OLLAMA
from vps.models.served.quirks import BUDGET_FIELDS, TOOLS_AS_TEXT, quirk_behind, remark_on
from vps.models.served.replies import Completion, score_starts
from vps.models.served.server import Terms, Write, server_at
from vps.settings import ModelSettings

log = logging.getLogger(__name__)

_TIMEOUT = 600  # seconds
_SHORT_REPLY = 1024  # tokens
_ROOM_TO_THINK = 8192


class ServedModel(Model):
    def __init__(self, settings: ModelSettings, main: str | None) -> None:
        """`main` names the main model, whose server alone is given VPS_API_KEY."""
        address = locate(settings, main)
        self.settings = settings.model_copy(update={"name": address.name})
        self._settle(address, UNLISTED)
        self._preparing: asyncio.Task[None] | None = None
        self._offered: list[str] = []
        self._quirks: set[str] = set()
        self._paces = {scoring: Pace() for scoring in (False, True)}
        self._thinking_field: str | None = None
        self._most_images: int | None = None
        self._room_to_think = 0
        self._has_generated = self._counts_only_uncached = False
        self._scoring_known = self._told_of_shortfall = self._calls_when_told_not_to = False

    def _settle(self, address: Address, listed: Listed) -> None:
        self._address, self.name = address, address.name
        self.concurrency = self.settings.concurrency or address.provider.concurrency
        told = self.settings.context or listed.context
        self.context_assumed = not told
        self.context = told or address.provider.context
        if not told and address.provider is OLLAMA:
            length = os.environ.get("OLLAMA_CONTEXT_LENGTH", "")
            self.context = (int(length) if length.isdecimal() else 0) or self.context
        self.family = family_of(f"{address.model} {listed.id} {listed.root}")
        self._may_drop_images = listed.on_transformers_serve
        self._may_drop_tools = listed.on_transformers_serve or listed.on_llama_server

    @property
    def calls_natively(self) -> bool:
        """Whether tools go in the request's own field, by all that is known so far."""
        return self._calls_natively(self._quirks)

    async def prepare(self) -> None:
        await shared(self._prepare_once())

    async def generate(self, request: Request) -> Reply:
        return await shared(self._generate(request))

    async def score(self, request: Request, continuations: Sequence[str]) -> Reply:
        completion = await shared(self._complete(request, scoring=True))
        if not completion.first_tokens:
            if self.can_score:
                raise ModelFailure(f"{self.name} gave no token probabilities this time.")
            return await super().score(request, continuations)
        scores = score_starts(completion.first_tokens, continuations)
        if scores is None:
            raise ModelFailure(f"{self.name} would begin with none of the expected replies.")
        self.can_score = self._scoring_known = True
        return Reply(scores=scores, usage=completion.spent)

    async def check_scoring(self) -> bool:
        """Settle `can_score` with one tiny request, since many servers ignore `logprobs`."""
        if not self._scoring_known:
            question = Message(role="user", parts=("Is snow white? Answer Yes or No.",))
            try:
                await self.score(Request([question]), ["Yes", "No"])
            except (InputError, ModelFailure):
                self._scoring_known = True
        return self.can_score

    async def _prepare_once(self) -> None:
        task = self._preparing
        if task is None or (task.done() and task.exception()):
            task = self._preparing = asyncio.create_task(self._look_up())
        await asyncio.shield(task)

    async def _look_up(self) -> None:
        await asyncio.to_thread(import_module, "vps.models.served.connection")
        address, listed, self._offered = await look_up(self._address, self.settings)
        self._settle(address, listed)

    async def _generate(self, request: Request) -> Reply:
        await self._prepare_once()
        unsettled = self._may_drop_tools and not self.settings.tool_calls
        if request.tools and unsettled and self.calls_natively:
            await self._check_tools(request)
        if request.max_tokens:
            request = replace(request, max_tokens=request.max_tokens + self._room_to_think)
        completion = await self._complete(request, scoring=False)
        self._has_generated = True
        self._thinking_field = completion.thinking_field or self._thinking_field
        reply = completion.reply_to(request)
        self._calls_when_told_not_to |= bool(reply.message.calls) and not request.may_call
        if reply.truncated and not (reply.message.parts or reply.message.calls):
            # Some models think whatever they are told.
            self._room_to_think = min(_ROOM_TO_THINK, (self.context or 2**20) // 8)
        if (start := request.messages[-1]).role == "assistant":  # some servers repeat it
            text = reply.message.text.removeprefix(start.text.strip())
            reply.message = reply.message.model_copy(update={"parts": (text,) if text else ()})
        return reply

    async def _complete(
        self, request: Request, *, scoring: bool, checked: bool = True
    ) -> Completion:
        """Send `request`, changing it for as long as the server's refusals say how."""
        await self._prepare_once()
        quirks, unbounded = set(self._quirks), False
        while True:
            if self._calls_when_told_not_to and not request.may_call:
                # As text, since some servers refuse a history of calls to tools not on offer.
                chat = to_chat(replace(request, tools=()), self.family, native=False)
            else:
                chat = to_chat(request, self.family, native=self._calls_natively(quirks))
            fields = wire.write_fields(
                self._address.model,
                request,
                self.settings,
                self._address.provider,
                quirks.union(BUDGET_FIELDS) if unbounded else quirks,
                tools=chat.tools,
                scoring=scoring,
            )
            try:
                completion = await self._send(request, chat, fields, quirks, scoring)
                break
            except Fault as fault:
                self._learn_limits(fault)
                generous = wire.budget_in(fields) > (fault.limit or 16_384) / 4
                if fault.kind is Kind.OVERFLOW and generous:
                    unbounded = True  # the reply's budget counts too, and may be all that is amiss
                    continue
                refused = fault.kind is Kind.REFUSED
                quirk = quirk_behind(fault.words, fields, request) if refused else None
                insists = quirk == TOOLS_AS_TEXT and self.settings.tool_calls == "native"
                if quirk is None or quirk in quirks or insists:
                    failure = explain(fault, self._address, self._offered, len(chat.views))
                    if refused and not (scoring or self._has_generated):
                        failure = Outage(str(failure))  # it may refuse everything: no model's fault
                    raise failure from None
                quirks.add(quirk)
        for quirk in sorted(quirks - self._quirks):  # only now are they known to be the cause
            self._quirks.add(quirk)
            remark_on(quirk, self.name, self.settings)
        if checked and (counted := completion.spent.input_tokens):
            await self._check_count(request, chat, counted)
        return completion

    def _calls_natively(self, quirks: set[str]) -> bool:
        if self.settings.tool_calls:
            return self.settings.tool_calls == "native"
        return self.family.calls_tools and TOOLS_AS_TEXT not in quirks

    async def _send(
        self,
        request: Request,
        chat: Chat,
        fields: dict[str, object],
        quirks: set[str],
        scoring: bool,
    ) -> Completion:
        if self._most_images is not None and len(chat.views) > self._most_images:
            raise Fault(Kind.TOO_MANY_IMAGES, f"at most {self._most_images}", self._most_images)

        async def image_url(view: View) -> str:
            jpeg = await request.pictures[view.region.source].jpeg(view)
            return f"data:image/jpeg;base64,{b64encode_as_string(jpeg)}"

        async def write() -> bytes:
            urls = [await image_url(view) for view in chat.views]
            messages = wire.write_messages(chat, urls, self._thinking_field, quirks)
            return to_json(fields | {"messages": messages})

        brief = request.schema is not None or 0 < wire.budget_in(fields) <= _SHORT_REPLY
        may_ponder = request.tools or self.settings.thinking
        pace = self._paces[scoring] if scoring or (brief and not may_ponder) else None
        text = await self._post("/chat/completions", write, request.owner, pace)
        try:
            return Completion.model_validate_json(text)
        except ValidationError:
            raise ModelFailure(f"{self.name} sent a reply that is no chat completion.") from None

    async def _post(
        self,
        path: str,
        write: Write,
        owner: str = "",
        pace: Pace | None = None,
        plain: bool = False,
    ) -> str:
        access, own = self._address.access, self.settings
        terms = Terms(owner, self.concurrency, own.retries, own.timeout or _TIMEOUT, pace)
        return await server_at(access.url).send(access, path, write, terms, plain=plain)

    def _learn_limits(self, fault: Fault) -> None:
        if fault.limit and fault.kind is Kind.OVERFLOW:
            self.context, self.context_assumed = fault.limit, False
        if fault.limit and fault.kind is Kind.TOO_MANY_IMAGES:
            self._most_images = fault.limit

    async def _check_tools(self, request: Request) -> None:
        """A chat template that knows no tools leaves them out, and the prompt grows no longer."""
        bare = Request([Message(role="user", parts=("Hello.",))], owner=request.owner)
        probes = bare, replace(bare, tools=request.tools)
        without, offered = [(await self._complete(probe, scoring=True)).spent for probe in probes]
        if self._may_drop_tools and 0 < offered.input_tokens <= without.input_tokens:
            self._quirks.add(TOOLS_AS_TEXT)
            remark_on(TOOLS_AS_TEXT, self.name, self.settings)
        self._may_drop_tools = False

    async def _check_count(self, request: Request, chat: Chat, counted: int) -> None:
        """Some servers drop images or old messages unasked, and only their count shows it."""
        # Not for every server: Ollama counts a whole image as one token for some models.
        if self._may_drop_images and chat.views:
            blind = [m.model_copy(update={"parts": (m.text,)}) for m in request.messages]
            without = await self._complete(replace(request, messages=blind), scoring=True)
            if counted - without.spent.input_tokens < 8:
                raise explain(Fault(Kind.NO_VISION, "the server drops them"), self._address, ())
            self._may_drop_images = False
        if not self._counts_only_uncached and counted < _fewest_text_tokens(request):
            await self._check_cut(request, counted)
        if self._counts_only_uncached:
            return
        expected = _least_tokens(request, self.family)
        if counted < 0.6 * expected - 200 and not self._told_of_shortfall:
            self._told_of_shortfall = True
            log.warning(
                "%s counted %d tokens where at least %d were expected, so it may be dropping "
                "part of each request; raise %s, and give the same number as the setting context.",
                *(self.name, counted, expected, self._address.provider.more_context),
            )

    async def _check_cut(self, request: Request, counted: int) -> None:
        """Some servers leave cached tokens out of the count. A new start misses every cache."""
        first, *rest = request.messages
        fresh = first.model_copy(update={"parts": (f"{uuid4().hex[:8]}\n", *first.parts)})
        probe = replace(request, messages=[fresh, *rest])
        again = (await self._complete(probe, scoring=True, checked=False)).spent.input_tokens
        if again < counted + 200:
            raise PromptCut(
                f"{self.name} read only {counted:,} tokens of a far longer request; raise "
                f"{self._address.provider.more_context}, or set context to what it holds.",
                counted,
            )
        self._counts_only_uncached = True


def _fewest_text_tokens(request: Request) -> int:
    """Half a token a word, less a margin, is below what any tokenizer needs."""
    return sum(len(re.findall(r"\w{1,8}", message.text)) for message in request.messages) // 2 - 200


def _least_tokens(request: Request, family: Family) -> int:
    """A low estimate, as servers shrink images by rules of their own."""
    most = 2048 if family.step > 1 else 256
    return sum(
        len(message.text) // 4
        + sum(min(view.size.area // family.pixels_per_token, most) for view in message.views)
        for message in request.messages
    )
