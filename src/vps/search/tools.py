"""Tools: one pydantic model both describes a tool's arguments and checks each call."""

import asyncio
import inspect
import json
import logging
import runpy
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, create_model
from pydantic_core import to_json

from vps.errors import InputError
from vps.geometry import enclosing
from vps.images import Region, View
from vps.models import ToolSpec
from vps.search.episode import Step
from vps.search.pages import ranges
from vps.search.state import Search

log = logging.getLogger(__name__)


class BadCall(Exception):
    """The model's mistake. The message tells it how to mend the call."""


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


def decoded(value: Any) -> Any:
    """Some servers deliver a list as the text of a list."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(value)
    return value


Numbers = Annotated[list[float], BeforeValidator(decoded)]


@dataclass(frozen=True)
class Tool:
    name: str
    arguments: type[Arguments]  # its docstring describes the tool
    run: Callable[[Search, Any, Step], Awaitable[None]]  # fills in the Step
    without: frozenset[str] = frozenset()  # arguments that this search does not offer

    @property
    def spec(self) -> ToolSpec:
        schema = self.arguments.model_json_schema()
        parameters = plain_schema(schema, schema.get("$defs", {}))
        description = " ".join(parameters.pop("description", self.name).split())
        for name in self.without:
            del parameters["properties"][name]
        return ToolSpec(name=self.name, description=description, parameters=parameters)

    def parse(self, text: str) -> Arguments:
        offered = [name for name in self.arguments.model_fields if name not in self.without]
        advice = f"{self.name} takes a JSON object with: {', '.join(offered)}"
        try:
            arguments = self.arguments.model_validate_json(text.strip() or "{}")
        except ValidationError as error:
            faults = (f"{e['loc'][0] if e['loc'] else 'JSON'}: {e['msg']}" for e in error.errors())
            raise BadCall(f"{'; '.join(dict.fromkeys(faults))}. {advice}") from None
        if refused := [name for name in self.without if getattr(arguments, name) is not None]:
            raise BadCall(f"there is no argument {refused[0]}. {advice}")
        return arguments


def plain_schema(
    schema: dict[str, Any], definitions: dict[str, Any], nullable: bool = False
) -> dict[str, Any]:
    """Without the references, constants and nullable unions that some providers refuse."""
    schema, inner = dict(schema), partial(plain_schema, definitions=definitions, nullable=nullable)
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        others = {key: value for key, value in definitions.items() if key != name}
        return inner(definitions.get(name, {"type": "object"}) | schema, definitions=others)
    if choices := [c for c in schema.pop("anyOf", ()) if nullable or c.get("type") != "null"]:
        if len(choices) == 1:
            return inner(choices[0] | schema)
        schema["anyOf"] = [inner(choice) for choice in choices]
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "items" in schema:
        schema["items"] = inner(schema["items"])
    if "properties" in schema:
        schema["properties"] = {k: inner(v) for k, v in schema["properties"].items()}
    dropped = ("title", "$defs", "additionalProperties")
    return {key: value for key, value in schema.items() if key not in dropped and value is not None}


async def use_tool(search: Search, tools: Sequence[Tool], step: Step) -> None:
    """Run one call. A mistake in it goes back to the model as the step's text."""
    call, started = step.call, time.monotonic()
    try:
        tool = next((tool for tool in tools if tool.name == call.name), None)
        if tool is None:
            names = ", ".join(tool.name for tool in tools)
            raise BadCall(f"there is no tool {call.name!r}; the tools are {names}")
        await tool.run(search, tool.parse(call.arguments), step)
    except BadCall as mistake:
        step.failed, step.text = True, f"Error: {mistake}."
    finally:
        step.seconds = time.monotonic() - started


def locate(search: Search, step: Step, number: int | None, boxes: Sequence[list[float]]) -> Region:
    """Point `step` at the region that encloses a call's boxes, and note where it came from."""
    earlier = [(i, s) for i, s in enumerate(search.episode.steps) if not s.failed]
    if number is None:  # models often leave it out, and mean the page that they are working on
        regions = [s.region for _, s in earlier if s.region]
        if len(search.pages) > 1 and not regions:
            raise BadCall(f"say which page, of {ranges(search.pages)}")
        number = search.page_of(regions[-1]).number if regions else next(iter(search.pages))
    if number not in search.pages:
        raise BadCall(f"there is no page {number}; the pages are {ranges(search.pages)}")
    page = search.pages[number]
    try:
        box = enclosing([*map(search.coordinates(page).read, boxes)] or [page.whole.box])
    except ValueError as error:
        raise BadCall(str(error)) from None
    region = step.region = page.whole.at(box)
    holders = [(r.box.area, -i) for i, s in earlier for r in s.seen if region.share_in(r) > 0.5]
    if holders and region != page.whole:
        step.parent = -min(holders)[1]
    return region


def function_tool(function: Callable[..., Any]) -> Tool:
    """A user's typed function as a tool. A parameter of type Search gets the running search."""
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in hints:
            raise InputError(f"Give the parameter {name} of the tool {function.__name__} a type.")
        if hints[name] is not Search:
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[name] = hints[name], default
    model = create_model(
        function.__name__, __base__=Arguments, __doc__=inspect.getdoc(function), **fields
    )

    async def run(search: Search, arguments: Arguments, step: Step) -> None:
        values = dict(arguments) | {name: search for name in hints if hints[name] is Search}
        try:
            if inspect.iscoroutinefunction(function):
                result = await function(**values)
            else:
                result = await asyncio.to_thread(function, **values)
        except Exception as error:  # the model may well get by without this tool
            log.warning("The tool %s raised %r.", function.__name__, error)
            raise BadCall(f"{function.__name__} raised {type(error).__name__}: {error}") from None
        if isinstance(result, View):
            step.views, step.region, step.text = [result], result.region, "Here is the picture."
        else:
            step.text = result if result and isinstance(result, str) else _as_json(result, function)

    return Tool(function.__name__, model, run)


def _as_json(result: Any, function: Callable[..., Any]) -> str:
    try:
        return to_json(result).decode()
    except ValueError:
        returned = f"The tool {function.__name__} returned a {type(result).__name__}"
        raise InputError(f"{returned}; return text, what JSON can hold, or a View.") from None


def function_file(reference: str, kind: str) -> Path:
    if not (file := Path(reference.rpartition(":")[0])).is_file():
        raise InputError(
            f"The {kind} {reference!r} should be 'file.py:function', in a file that exists."
        )
    return file


def load_function(reference: str, kind: str = "tool") -> Callable[..., Any]:
    file, name = function_file(reference, kind), reference.rpartition(":")[2]
    function: Callable[..., Any] | None = runpy.run_path(str(file)).get(name)
    if not callable(function):
        raise InputError(f"{file} defines no function {name!r}.")
    return function
