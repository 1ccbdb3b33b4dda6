"""`vps mcp`"""

from pathlib import Path
from typing import Annotated

import typer

from vps.cli.console import remarks
from vps.cli.flags import SEARCH, Flags, with_flags
from vps.errors import require_extra

app = typer.Typer()


@app.command()
@with_flags(*SEARCH)
def mcp(
    flags: Flags,
    root: Annotated[
        list[Path] | None,
        typer.Option(help="A folder that may be read; repeatable. Default: the working folder."),
    ] = None,
) -> None:
    """Offer the search to an assistant, as an MCP server over stdio."""
    require_extra("mcp", "mcp", needed_by="vps mcp")
    from vps.api import Agent
    from vps.serving.mcp import Roots, mcp_server
    from vps.serving.mcp.roots import NO_ROOT

    roots = Roots(root or ())
    if not roots.folders:  # it still starts, as users see a tool's error and seldom this one
        remarks.print(NO_ROOT)
    mcp_server(Agent(**flags), roots).run()
