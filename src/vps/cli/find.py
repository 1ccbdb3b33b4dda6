"""`vps find`"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vps.cli import console, running
from vps.cli.console import remarks
from vps.cli.flags import BUDGET, MODELS, DryRunFlag, Flags, JsonFlag, with_flags

app = typer.Typer()
UNREAD_SHOWN = 20


@app.command()
@with_flags(*MODELS, *BUDGET, "pages", "schema", "size", "check")
def find(
    paths: Annotated[list[Path], Argument(help="Pictures, PDFs or folders.", readable=False)],
    what: Annotated[str, Option(help="One of the things sought, such as 'damaged insulator'.")],
    flags: Flags,
    out: Annotated[
        Path | None, Option(help="A folder for tables, crops and a page. The run resumes from it.")
    ] = None,
    as_json: JsonFlag = False,
    dry_run: DryRunFlag = False,
    strategy: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Find every instance of a thing in pictures, documents or folders."""
    from vps.api import Agent
    from vps.background import wait

    if strategy not in (None, "find"):
        remarks.print("Finding reads every tile, whatever the strategy.")
    agent = Agent(**flags)
    if dry_run:
        running.show_estimate(wait(agent.estimate(paths, what, out=out)), as_json)
        return
    with running.progress_bar(saving=out is not None) as on_progress:
        findings = wait(agent.find(paths, what, out=out, on_progress=on_progress))
    if as_json:
        print(json.dumps(findings.to_dict()))
    else:
        console.out.print(str(findings))
    for gap in findings.unread[:UNREAD_SHOWN]:
        remarks.print(f"Not seen: {gap}")
    if (more := len(findings.unread) - UNREAD_SHOWN) > 0:
        remarks.print(f"And {more:,} more, which --json and unread.csv list.")
    if findings.stopped:
        remarks.print(findings.stopped)
    if out:
        remarks.print(f"Wrote {out / 'report.html'} and {out / 'objects.csv'}.")
    if not findings.complete:
        raise typer.Exit(1)
