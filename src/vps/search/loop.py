"""The agent loop. Asking, evaluating and training all run this one."""

import asyncio
import re
from collections.abc import Sequence

from vps.errors import ContextOverflow, ModelFailure, Outage, TooManyImages
from vps.models import Message, Reply, ToolCall
from vps.search.budget import LIMIT_BEHIND
from vps.search.conclusion import read_answer
from vps.search.controller import Controller
from vps.search.episode import Outcome, Step, Stop
from vps.search.report import dense_report, full_report
from vps.search.spending import CapReached
from vps.search.state import Search, together
from vps.search.tools import Tool, use_tool

PATIENCE = 3  # turns in a row that bring nothing new
CALLS_PER_TURN = 16

# Small models end on such a sentence, and leave out the call.
_PROMISE = re.compile(
    r"\b(?:I will|I'll|I need to|let me)\b[^.\n]{0,80}(?:grid_search|zoom[_ ]in)[^.\n]{0,200}\.?$",
    re.I,
)
_UNFINISHED: dict[Stop, str] = {
    "turn_limit": "The model gave no answer within its turns; raise limits.turns.",
    "token_limit": "The model gave no answer within its tokens; raise limits.tokens.",
    "time_limit": "The model gave no answer in time; raise limits.seconds.",
    "looping": "The model kept repeating itself and gave no answer; try a stronger one.",
}


async def run_search(search: Search, controller: Controller, tools: Sequence[Tool]) -> Outcome:
    try:
        async with search.budget.deadline:
            outcome = await _take_turns(search, controller, tools)
            if search.fields and outcome.status == "answered":
                outcome.fields = await search.fields.write(search, outcome)
            return outcome
    except CapReached as error:
        return Outcome(stop="budget", reason=str(error))
    except TimeoutError:
        search.budget.note_cut("seconds")
        return Outcome(stop="time_limit", reason=_UNFINISHED["time_limit"])
    except (ContextOverflow, TooManyImages) as error:
        return Outcome(stop="context_limit", reason=str(error))
    except ModelFailure as error:
        return Outcome(stop="model_failure", reason=str(error))
    except Outage as error:
        return Outcome(stop="outage", reason=str(error))


async def _take_turns(search: Search, controller: Controller, tools: Sequence[Tool]) -> Outcome:
    wasted = 0
    while True:
        search.turn += 1
        limit = search.budget.reached(search.turn)
        if wasted >= PATIENCE and search.settings.loop_breaking:
            limit = "looping"
        if limit and tools:
            _tell(search, "last_turn", limit=limit)
            if limit in LIMIT_BEHIND:
                search.budget.note_cut(LIMIT_BEHIND[limit])

        reply = await controller.act(may_call=not limit)
        search.emit(reply.message)
        if limit:
            return await _last_words(search, controller, reply, limit)

        if reply.message.calls:
            steps = await _run_calls(search, tools, reply.message.calls)
            wasted = wasted + 1 if all(step.failed or step.remembered for step in steps) else 0
            continue
        outcome, problem = _conclude(search, controller, reply)
        if not problem:
            return outcome
        wasted += 1
        _tell(search, "no_answer", problem=problem, may_call=True)


async def _run_calls(
    search: Search, tools: Sequence[Tool], calls: Sequence[ToolCall]
) -> list[Step]:
    steps = [Step(turn=search.turn, call=call) for call in calls]
    try:
        async with asyncio.timeout(search.budget.seconds_to_search):
            await together(use_tool(search, tools, step) for step in steps[:CALLS_PER_TURN])
    except TimeoutError:
        pass  # the next turn is the last
    finally:
        for step in steps:
            if not step.text and any(tile.record for tile in step.tiles):  # what was read counts
                step.text = full_report(search, step.tiles)
                step.brief = dense_report(search, step.tiles)
            elif not step.text and step.tiles:
                step.failed, step.text = True, "No tile was read."
            elif not step.text and not step.views:
                step.failed, step.text = True, "Not run: too many calls at once, or no time left."
            elif step.remembered and search.settings.loop_breaking:
                step.text = f"You have seen this before; look elsewhere, or answer.\n{step.text}"
            search.emit(step)
    for step in steps:
        search.emit(Message(role="tool", call_id=step.call.id, parts=(step.text, *step.views)))
    return steps


async def _last_words(search: Search, controller: Controller, reply: Reply, limit: Stop) -> Outcome:
    """No tool runs any more. A model that still has not answered is asked once again."""
    outcome, problem = _conclude(search, controller, reply)
    direct = search.episode.strategy == "direct"
    if problem and search.settings.loop_breaking and not direct and limit != "token_limit":
        for call in reply.message.calls:
            search.emit(Message(role="tool", call_id=call.id, parts=("Not run.",)))
        _tell(search, "no_answer", problem=problem, may_call=False)
        reply = await controller.act(may_call=False)
        search.emit(reply.message)
        outcome, problem = _conclude(search, controller, reply)
    if not problem:
        return outcome
    if direct or not reply.message.calls:
        fix = "try a stronger model" if outcome.reply else "check it with `vps doctor`"
        reason = f"The reply of {search.models['main'].name} {problem}; {fix}."
        return Outcome(stop="model_failure", reason=reason, reply=outcome.reply)
    return Outcome(stop=limit, reason=_UNFINISHED[limit], reply=outcome.reply)


def _conclude(search: Search, controller: Controller, reply: Reply) -> tuple[Outcome, str | None]:
    words = _words(reply)
    outcome = read_answer(words, search.episode.options, controller.evidence(words))
    return outcome, _problem(reply, outcome)


def _words(reply: Reply) -> str:
    """A server with the wrong reasoning parser files the whole reply under thinking."""
    said = reply.message
    if said.text or said.calls or reply.truncated:
        return said.text
    ending = said.reasoning.rpartition("\n\n")[2]
    return ending if _is_marked(ending) else ""


def _is_marked(words: str) -> bool:
    return "answer:" in words.lower().replace("*", "")


def _problem(reply: Reply, outcome: Outcome) -> str | None:
    """Why a reply is no answer. Words before a call or a cut count only if they state one."""
    stated = bool(outcome.answer) and _is_marked(outcome.reply)
    if reply.message.calls and not stated:
        return "called a tool, and no tool may run"
    if reply.truncated and not stated:
        return "was cut off at the token limit"
    if _PROMISE.search(outcome.reply) and not stated:
        return "spoke of a tool, and did not call it"
    return None if outcome.answer else "held no answer"


def _tell(search: Search, prompt: str, **values: object) -> None:
    search.emit(Message(role="user", parts=(search.prompt(prompt, **values),)))
