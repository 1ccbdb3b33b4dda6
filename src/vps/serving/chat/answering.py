"""A conversation's next reply: from a search if it holds pictures, else from the main model."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from vps.api import Result
from vps.images import Picture
from vps.models import Message, Request, ToolCall, ToolSpec, Usage
from vps.search import Agent
from vps.search.conclusion import without_evidence
from vps.search.state import PAGES_SHOWN
from vps.serving.chat.intake import Said
from vps.serving.chat.request import ChatRequest
from vps.serving.refusals import Refusal, model_refusal

CHARACTERS_PER_TOKEN = 4
NO_QUESTION = "What does the image show?"
FINDINGS = "(You have inspected the images closely, and this is what you found: {})"

_ANSWER_MARK = re.compile(r"^[ \t>#-]*([*_]*)(?:final )?answer(?:(\1:|:\1)|:)\s*", re.I | re.M)


@dataclass(frozen=True)
class Answer:
    text: str
    usage: Usage
    calls: Sequence[ToolCall] = ()
    truncated: bool = False
    extra: dict[str, Any] = field(default_factory=dict)  # our own fields of the response


class Answerer:
    def __init__(self, agent: Agent) -> None:
        self._base = agent
        self._variant = lru_cache(32)(self._make_variant)

    def check(self, chat: ChatRequest) -> None:
        for name in chat.passed_on | chat.reply_form if self._base.main.in_process else ():
            advice = f"A model that runs in this process cannot honour {name}; leave it out."
            raise Refusal(400, advice, "unsupported_parameter", param=name)

    async def answer(self, chat: ChatRequest, conversation: Sequence[Said]) -> Answer:
        await self._base.main.prepare()  # settles the strategy, if it was away at the start
        pictures = self._pictures(conversation)
        messages = [said.message(pictures) for said in conversation]
        if not pictures:
            return _stopped(await self._generate(chat, messages), chat)
        found = await self._search(chat, conversation, pictures)
        if not (chat.response_format or (chat.tools and chat.tool_choice != "none")):
            return _within_budget(_stopped(found, chat), chat)
        # The client's tools and format are for the reply, and would derail the search.
        # The findings follow any tool result, which may be what brought the picture.
        last = max(i for i, message in enumerate(messages) if message.role in ("user", "tool"))
        parts = (*messages[last].parts, FINDINGS.format(found.text))
        messages[last] = messages[last].model_copy(update={"parts": parts})
        written = _stopped(await self._generate(chat, messages), chat)
        return replace(written, usage=found.usage + written.usage, extra=found.extra)

    def _pictures(self, conversation: Sequence[Said]) -> list[Picture]:
        groups = [said.pictures for said in conversation if said.pictures]
        if self._base.strategy == "guided":  # a fixed procedure cannot tell which one is meant
            groups = groups[-1:]
        if sum(len(p.source.pages) for group in groups for p in group) > PAGES_SHOWN:
            groups.reverse()  # only the first few get an overview
        return list({p.source.id: p for group in groups for p in group}.values())

    async def _search(
        self, chat: ChatRequest, conversation: Sequence[Said], pictures: list[Picture]
    ) -> Answer:
        history = [said.message(pictures) for said in conversation]
        last = max(i for i, message in enumerate(history) if message.role == "user")
        question = _question(conversation[: last + 1])
        if len(pictures) > 1 and self._base.strategy != "guided":
            marked = history[last].text  # its marks tell which images it is about
            question = marked if conversation[last].words else f"{marked}\n{question}"
        if last == len(history) - 1:
            history.pop()
        agent = self._agent(chat, chat.passed_on)
        episode = await agent.run(question, pictures, history=history, seed=chat.seed)
        outcome = episode.outcome
        if outcome.stop == "context_limit":
            raise Refusal(400, outcome.reason or "", "context_length_exceeded")
        if outcome.stop != "answered":
            raise model_refusal(outcome.reason or "", outcome.stop)
        sent = [picture.source.id for said in conversation for picture in said.pictures]
        evidence = [
            {"image": sent.index(item.source) + 1} | item.model_dump(exclude={"source"})
            for item in outcome.evidence
        ]
        search = Result(episode, pictures, agent.settings).to_dict()
        search = {k: v for k, v in search.items() if k not in ("answer", "choice", "evidence")}
        usage = sum(episode.usage.values(), Usage())
        extra = {"evidence": evidence, "search": search}
        text = _for_the_user(outcome.reply) or outcome.answer or ""
        ending = [call.reply for call in episode.calls if call.role == "main"][-1:]
        cut_off = any(reply and reply.truncated for reply in ending)
        return Answer(text, usage, truncated=cut_off, extra=extra)

    async def _generate(self, chat: ChatRequest, messages: Sequence[Message]) -> Answer:
        model = self._agent(chat, chat.passed_on | chat.reply_form, chat.budget).main
        await model.prepare()
        tools = [ToolSpec.model_validate(tool.function.model_dump()) for tool in chat.tools]
        may_call = chat.tool_choice != "none"
        reply = await model.generate(
            Request(messages, tools=tools, may_call=may_call, seed=chat.seed, owner=uuid4().hex)
        )
        calls = reply.message.calls[: None if chat.parallel_tool_calls else 1]
        return Answer(reply.message.text, reply.usage, calls, reply.truncated)

    def _agent(self, chat: ChatRequest, extra: dict[str, Any], budget: int | None = None) -> Agent:
        own = self._base.settings.model
        asked = {
            "temperature": chat.temperature,
            "top_p": 1e-6 if chat.top_p == 0 else chat.top_p,  # some servers refuse 0
            "max_tokens": budget and min(budget, own.max_tokens or budget),
            "extra": own.extra | extra,
        }
        return self._variant(json.dumps({k: v for k, v in asked.items() if v is not None}))

    def _make_variant(self, asked: str) -> Agent:
        """The same model under a client's settings. What its server refuses of them is then
        learnt for those settings alone, while weights and request limits stay shared."""
        settings = self._base.settings
        changes = {
            "model": settings.model.model_copy(update=json.loads(asked)),
            "prompts": {"answer": Path(__file__).with_name("answer.md")} | settings.prompts,
        }
        return Agent(settings.model_copy(update=changes), reader=self._base.reader)


def _question(conversation: Sequence[Said]) -> str:
    """A picture sent without a word is asked the question before it."""
    asked = (said.words for said in reversed(conversation) if said.turn.role == "user")
    return next(filter(None, asked), NO_QUESTION)


def _for_the_user(reply: str) -> str:
    """What follows the first "Answer:", with its Markdown, which `Outcome.answer` has lost."""
    before = reply[: mark.start()] if (mark := _ANSWER_MARK.search(reply)) else ""
    # Once the evidence has been given, a line like it belongs to the reply, as in a transcript.
    text = reply.strip() if without_evidence(before) != before.strip() else without_evidence(reply)
    if not (mark := _ANSWER_MARK.search(text)):
        return text
    still_open = "" if mark[2] else mark[1]  # as in "**Answer: two**"
    return still_open + text[mark.end() :]


def _stopped(answer: Answer, chat: ChatRequest) -> Answer:
    places = [answer.text.index(stop) for stop in chat.stop if stop and stop in answer.text]
    return replace(answer, text=answer.text[: min(places)], truncated=False) if places else answer


def _within_budget(answer: Answer, chat: ChatRequest) -> Answer:
    """A budget meant for the reply would cut off the search's tool calls, so it applies after."""
    if chat.budget and len(answer.text) > (most := chat.budget * CHARACTERS_PER_TOKEN):
        return replace(answer, text=answer.text[:most], truncated=True)
    return answer
