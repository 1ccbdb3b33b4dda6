"""Getting JSON from a model, which may take several attempts."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from vps.errors import ContextOverflow, ModelFailure
from vps.geometry import Coordinates
from vps.images import View
from vps.models import Message
from vps.search.budget import OverBudget, reading_tokens
from vps.search.episode import Role
from vps.search.state import Search

T = TypeVar("T")
ATTEMPTS = 3
REPLY_TOKENS = 400


async def write_json(
    search: Search,
    role: Role,
    view: View,
    parts: Callable[[View, Coordinates], list[str | View]],
    schema: dict[str, Any],
    parse: Callable[[str, Coordinates], T],
    tokens: int = REPLY_TOKENS,
) -> T:
    """Ask about `view` until `parse` raises no ValueError. Raises ModelFailure or Outage."""
    problem, seed, model = "", search.episode.seed, search.models[role]
    for attempt in range(ATTEMPTS):
        coordinates = Coordinates(search.frame(role), view.region.box, view.size)
        again = [search.prompt("reader_again", problem=problem)] if problem else []
        # A tile's first attempt was admitted with its grid.
        retries = [view] if attempt and role == "reader" else []
        try:
            with search.budget.reading(len(retries), reading_tokens(retries, model.family)):
                reply = await search.call(
                    role,
                    [Message(role="user", parts=(*parts(view, coordinates), *again))],
                    schema=schema,
                    max_tokens=tokens * 2**attempt,
                    seed=None if seed is None else seed + attempt,
                )
        except OverBudget:
            break
        except ContextOverflow:
            if attempt == ATTEMPTS - 1:
                raise
            view = search.detail(role, view.region, view.size.area // 3)
            continue
        try:
            return parse(reply.message.text, coordinates)
        except ValueError as error:
            problem = "it was cut off" if reply.truncated else str(error)
    who = "reader" if role == "reader" else "model"
    problem = problem or "no room to ask"
    raise ModelFailure(f"The {who} {model.name} gave no usable record: {problem}.")


def last_object(text: str, validate: Callable[[Any], T]) -> T:
    """The last valid JSON object in `text`, which may be fenced or wrapped in prose.

    A part of an object never stands in for it, nor does a draft for a later one that starts alike.
    """
    problem = "it held no JSON object" if text.strip() else "it was empty"
    decoder = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
    valid: dict[str, T] = {}  # by first key, the latest last
    end = 0
    for opening in re.finditer(r'\{\s*"(\w*)', text):
        if opening.start() < end:
            continue
        valid.pop(opening[1], None)
        try:
            found, stop = decoder.raw_decode(text, opening.start())
            is_wrapper = [type(value) for value in found.values()] == [dict]
            end = end if is_wrapper else stop
            valid[opening[1]], end = validate(found), stop
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
        except (json.JSONDecodeError, RecursionError) as error:
            problem, end = "its JSON was broken", getattr(error, "pos", len(text))
        except ValueError as error:
            problem = str(error)
    if not valid:
        raise ValueError(problem)
    return valid.popitem()[1]
