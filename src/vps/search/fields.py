"""The user's own fields (`schema`), and how a model fills them in."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vps.errors import InputError
from vps.images import View
from vps.models import Message
from vps.models.messages import whole_characters
from vps.search.answers import letter, read_choice
from vps.search.episode import Outcome
from vps.search.finding.scale import crop_around
from vps.search.state import Search
from vps.search.tools import plain_schema
from vps.search.wording import words
from vps.search.writing import REPLY_TOKENS, last_object, write_json

_EXAMPLE = '{"properties": {"rusty": {"type": "boolean"}}}'


class Fields:
    def __init__(self, given: Mapping[str, Any] | str) -> None:
        """`given` is a JSON Schema of an object: itself, its text, or its file."""
        from jsonschema import Draft202012Validator, SchemaError
        from referencing import Registry

        schema = dict(given) if isinstance(given, Mapping) else _read(given)
        if not isinstance(schema, dict) or not schema.get("properties"):
            raise InputError(f"The schema names no fields; write a JSON Schema such as {_EXAMPLE}.")
        try:
            Draft202012Validator.check_schema(schema)
        except SchemaError as error:
            where = ".".join(map(str, error.path))
            raise InputError(f"The schema is wrong at {where}: {error.message}.") from None
        definitions = schema.get("definitions", {}) | schema.get("$defs", {})
        known = {f"#/{key}/{n}" for key in ("definitions", "$defs") for n in schema.get(key, ())}
        for target in re.findall(r'"\$ref": "(.*?)"', json.dumps(schema, ensure_ascii=False)):
            if target not in known:
                raise InputError(f"The schema refers to {target}; define it under $defs.")
        if lacking := set(schema.get("required", ())) - schema["properties"].keys():
            raise InputError(f"The schema requires {min(lacking)}; add it to its properties.")
        self.schema: dict[str, Any] = {"type": "object"} | schema
        self.properties: dict[str, dict[str, Any]] = {
            name: plain_schema(field, definitions, nullable=True) if isinstance(field, dict) else {}
            for name, field in schema["properties"].items()
        }
        self._validator = Draft202012Validator(self.schema, registry=Registry())

    @property
    def asked(self) -> dict[str, Any]:
        """The schema as a model is shown it."""
        return {"type": "object", "properties": self.properties}

    def read(self, written: Any) -> dict[str, Any]:
        """Every field, None where an optional one is left out. Raises ValueError."""
        if not isinstance(written, dict) or not written.keys() & self.properties:
            raise ValueError(f"it lacks the fields {', '.join(self.properties)}")
        required = self.schema.get("required", [])
        values = {
            name: value
            for name, value in written.items()
            if name in self.properties and (value is not None or name in required)
        }
        for error in self._validator.iter_errors(values):
            raise ValueError(": ".join([*map(str, error.path), error.message[:200]]))
        text = whole_characters(json.dumps(values, ensure_ascii=False))
        return {**dict.fromkeys(self.properties), **json.loads(text)}

    async def write(self, search: Search, outcome: Outcome) -> dict[str, Any]:
        """The fields of an answer, from the main model's reply and a look at its evidence."""
        view = _evidence_view(search, outcome)
        if not search.models["main"].family.writes_json:
            return await self.ask_each(search, view)
        prompt = search.prompt("fields", reply=outcome.reply, schema=json.dumps(self.asked))
        return await write_json(
            search,
            "main",
            view,
            lambda view, _: [view, prompt],
            self.asked,
            lambda text, _: last_object(text, self.read),
            4 * REPLY_TOKENS,
        )

    async def ask_each(self, search: Search, view: View) -> dict[str, Any]:
        """For a model that writes no JSON: a question for each field. A misfit is None."""
        values = {}
        for name, field in self.properties.items():
            value = await _ask(search, view, name.replace("_", " "), field)
            fits = self._validator.evolve(schema=field).is_valid(value)
            values[name] = value if fits else None
        return values


def _evidence_view(search: Search, outcome: Outcome) -> View:
    if not outcome.evidence:
        return search.overview(next(iter(search.pages.values())))
    best = outcome.evidence[0]
    page = search.pictures[best.source].source.whole(best.page)
    return search.detail("main", page.at(crop_around(best.box, page.box)), search.crop_pixels)


async def _ask(search: Search, view: View, name: str, field: dict[str, Any]) -> Any:
    field = next((own for own in field.get("anyOf", []) if own.get("type") != "null"), {}) | field
    kinds = field.get("type", "string")
    yes_or_no = "boolean" in kinds
    choices = [choice for choice in field.get("enum", []) if choice is not None]
    question = field.get("description") or f"{'Is it' if yes_or_no else 'What is the'} {name}?"
    if yes_or_no:
        choices, starts, text = [True, False], ["Yes", "No"], f"{question} Answer yes or no."
    else:
        starts = [letter(index) for index in range(len(choices))]
        text = search.prompt("short_answer", question=question, options=choices)
    messages = [Message(role="user", parts=(view, text))]
    if choices and search.models["main"].can_score:
        scores = (await search.call("main", messages, starts)).scores
        return choices[scores.index(max(scores))]
    said = (await search.call("main", messages, max_tokens=32, temperature=0)).message.text.strip()
    if yes_or_no:
        return {"yes": True, "no": False}.get("".join(words(said)[:1]))
    if choices:
        chosen = read_choice(said, list(map(str, choices)))
        return choices[starts.index(chosen)] if chosen else None
    if "string" in kinds:
        return said.removesuffix(".")
    number = re.search(r"-?\d+(\.\d+)?", " ".join(words(said)).replace(",", ""))
    return number and (float if number[1] else int)(number[0])


def _read(given: str) -> Any:
    try:
        inline = given.lstrip().startswith("{")
        return json.loads(given if inline else Path(given).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the schema {given}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"The schema is not JSON: {error}.") from None
