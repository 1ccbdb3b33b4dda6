"""The flags that every searching command shares. Each has the name of its setting."""

from pathlib import Path
from typing import Annotated

from typer import Option

_PANEL = "Models and search"

ModelFlag = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        help="The main model: a hub name, a folder, NAME@URL or provider:NAME.",
        rich_help_panel=_PANEL,
    ),
]
ReaderFlag = Annotated[
    str | None,
    Option("--reader", help="The model that reads tiles, if another.", rich_help_panel=_PANEL),
]
StrategyFlag = Annotated[
    str | None,
    Option("--strategy", help="grid, zoom, direct, guided or find.", rich_help_panel=_PANEL),
]
PresetFlag = Annotated[
    str | None,
    Option("--preset", help="paper: only what the paper's system has.", rich_help_panel=_PANEL),
]
ConcurrencyFlag = Annotated[
    int | None,
    Option("--concurrency", help="Requests in flight for each server.", rich_help_panel=_PANEL),
]
ConfigFlag = Annotated[
    Path | None, Option("--config", help="A TOML file of settings.", rich_help_panel=_PANEL)
]
SetFlag = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="One setting; repeatable.", rich_help_panel=_PANEL),
]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
PagesFlag = Annotated[str | None, Option("--pages", help="Which pages, such as 3-7 or 1,4,9-.")]
SchemaFlag = Annotated[
    str | None, Option("--schema", help="Fields of your own: a JSON Schema, or its file.")
]

_BUDGET = "Budget"

DryRunFlag = Annotated[
    bool,
    Option("--dry-run", help="Estimate calls, tokens and cost, and stop.", rich_help_panel=_BUDGET),
]
MaxCostFlag = Annotated[
    float | None,
    Option("--max-cost", help="Stop at this cost, at the set prices.", rich_help_panel=_BUDGET),
]
MaxTokensFlag = Annotated[
    int | None,
    Option("--max-tokens", help="Stop at this many tokens in all.", rich_help_panel=_BUDGET),
]
