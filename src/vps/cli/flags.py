"""The flags that several commands share. Each has the name of its setting or Python argument."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Flags = dict[str, Any]
Command = Callable[..., None]

JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
OutFlag = Annotated[Path, Option("--out", help="The run's folder. The same command resumes it.")]
DryRunFlag = Annotated[
    bool,
    Option(
        "--dry-run", help="Estimate calls, tokens and cost, and stop.", rich_help_panel="Budget"
    ),
]

CONFIG = ("config", "assignments")
MODELS = ("model", "reader", "concurrency", *CONFIG)
SEARCH = (*MODELS, "strategy", "preset")
BUDGET = ("max_cost", "max_tokens")


def _flag(kind: Any, text: str, panel: str | None = None, *names: str, **more: Any) -> Any:
    """Without `names`, Typer spells the flag from its key."""
    return Annotated[kind | None, Option(*names, help=text, rich_help_panel=panel, **more)]


_MODELS = "Models and search"
_MODEL = "The main model: a hub name, a folder, NAME@URL or provider:NAME."
_SHARED = {
    "model": _flag(str, _MODEL, _MODELS, "--model", "-m"),
    "reader": _flag(str, "The model that reads tiles, if another.", _MODELS),
    "strategy": _flag(str, "grid, zoom, direct, guided or find.", _MODELS),
    "preset": _flag(str, "paper: only what the paper's system has.", _MODELS),
    "concurrency": _flag(int, "Requests in flight for each server.", _MODELS),
    "config": _flag(Path, "A TOML file of settings.", _MODELS),
    "assignments": _flag(
        list[str], "One setting; repeatable.", _MODELS, "--set", metavar="KEY=VALUE"
    ),
    "pages": _flag(str, "Which pages, such as 3-7 or 1,4,9-."),
    "schema": _flag(str, "Fields of your own: a JSON Schema, or its file."),
    "thorough": _flag(bool, "Read every part at full resolution."),
    "size": _flag(int, "About how long the smaller ones are, in pixels.", min=1),
    "check": _flag(bool, "Have the main model check each candidate on a crop (default)."),
    "max_cost": _flag(float, "Stop the run at this cost.", "Budget"),
    "max_tokens": _flag(int, "Stop the run at this many tokens in all.", "Budget"),
    "judge": _flag(str, "A model that scores every answer, in place of the rules."),
    # What follows is no setting: these are arguments of vps.evaluation.
    "limit": _flag(int, "Only the first N tasks.", min=1),
    "replicates": _flag(int, "Episodes for each task (default 1).", min=1),
    "seed": _flag(int, "Sample replicate 1 with this seed, 2 with the next, …"),
    "shuffle_seed": _flag(int, "Orders options where the right one is always first."),
    "shard": _flag(str, "Run one of N parts; see vps merge.", metavar="I/N"),
    "circular": _flag(
        bool, "Ask with every rotation of the options (CircularEval).", None, "--circular"
    ),
    "exclude": _flag(Path, "A file of ids or image names to leave out, one a line."),
}


def with_flags(*keys: str) -> Callable[[Command], Command]:
    """Gives a command these shared flags. Those that the user set reach its parameter `flags`,
    as keywords for `load_settings` or `Agent`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            flags = {key: value for key in keys if (value := given.pop(key)) is not None}
            command(**given, flags=flags)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "flags"]
        shared = [
            inspect.Parameter(
                key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_SHARED[key]
            )
            for key in sorted(keys, key=list(_SHARED).index)
        ]
        # Typer reads a command's flags from these two.
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
        return run

    return decorate
