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


def _flag(kind: Any, names: str, text: str, panel: str | None = None, **more: Any) -> Any:
    return Annotated[kind | None, Option(*names.split(), help=text, rich_help_panel=panel, **more)]


_MODELS = "Models and search"
_SHARED = {
    "model": _flag(
        str,
        "--model -m",
        "The main model: a hub name, a folder, NAME@URL or provider:NAME.",
        _MODELS,
    ),
    "reader": _flag(str, "--reader", "The model that reads tiles, if another.", _MODELS),
    "strategy": _flag(str, "--strategy", "grid, zoom, direct, guided or find.", _MODELS),
    "preset": _flag(str, "--preset", "paper: only what the paper's system has.", _MODELS),
    "concurrency": _flag(int, "--concurrency", "Requests in flight for each server.", _MODELS),
    "config": _flag(Path, "--config", "A TOML file of settings.", _MODELS),
    "assignments": _flag(
        list[str], "--set", "One setting; repeatable.", _MODELS, metavar="KEY=VALUE"
    ),
    "pages": _flag(str, "--pages", "Which pages, such as 3-7 or 1,4,9-."),
    "schema": _flag(str, "--schema", "Fields of your own: a JSON Schema, or its file."),
    "thorough": _flag(bool, "--thorough", "Read every part at full resolution."),
    "size": _flag(int, "--size", "About how long the smaller ones are, in pixels.", min=1),
    "check": _flag(bool, "--check/--no-check", "Check each candidate on a crop (default)."),
    "max_cost": _flag(float, "--max-cost", "Stop the run at this cost.", "Budget"),
    "max_tokens": _flag(int, "--max-tokens", "Stop the run at this many tokens.", "Budget"),
    "judge": _flag(str, "--judge", "A model that scores every answer, in place of the rules."),
    # What follows is no setting: these are arguments of vps.evaluation.
    "limit": _flag(int, "--limit", "Only the first N tasks.", min=1),
    "replicates": _flag(int, "--replicates", "Episodes for each task (default 1).", min=1),
    "seed": _flag(int, "--seed", "Sample replicate 1 with this seed, 2 with the next, …"),
    "shuffle_seed": _flag(
        int, "--shuffle-seed", "Orders options where a benchmark puts the right one first."
    ),
    "shard": _flag(str, "--shard", "Run one of N parts; see vps merge.", metavar="I/N"),
    "circular": _flag(bool, "--circular", "Ask with every rotation of the options (CircularEval)."),
    "exclude": _flag(Path, "--exclude", "A file of ids or image names to leave out, one a line."),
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
