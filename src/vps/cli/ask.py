"""`vps ask`"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from vps.cli.console import out, remarks
from vps.cli.flags import BUDGET, SEARCH, Flags, JsonFlag, with_flags
from vps.cli.outputs import check_outputs, save_annotated
from vps.errors import writing

app = typer.Typer()


@app.command()
@with_flags(*SEARCH, *BUDGET, "pages", "schema", "thorough")
def ask(
    image: Annotated[
        str, typer.Argument(help="A picture or a PDF: a path, a URL, or - for stdin.")
    ],
    question: Annotated[str, typer.Argument(help="What you want to know.")],
    flags: Flags,
    choice: Annotated[list[str] | None, typer.Option(help="A possible answer; repeatable.")] = None,
    as_json: JsonFlag = False,
    trace: Annotated[Path | None, typer.Option(help="Save the Episode as JSON.")] = None,
    annotate: Annotated[Path | None, typer.Option(help="Draw the evidence into a picture.")] = None,
    html: Annotated[Path | None, typer.Option(help="Save a page that replays it.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the models' sampling.")] = None,
) -> None:
    """Answer a question about one picture, with the evidence."""
    from vps.api import Agent, Result
    from vps.background import wait
    from vps.cli.progress import bill, live_progress
    from vps.images import open_picture
    from vps.images.inputs import spool

    check_outputs(annotate, trace, html, source=Path(image))
    agent = Agent(**flags)
    stopped: list[Result] = []
    given = (
        spool("image", iter(lambda: sys.stdin.buffer.read(1 << 20), b"")) if image == "-" else image
    )
    with wait(open_picture(given, pages=agent.settings.pages, dpi=agent.settings.dpi)) as picture:
        try:
            with live_progress() as on_event:
                asking = agent.ask(
                    picture,
                    question,
                    choice or (),
                    seed=seed,
                    on_event=on_event,
                    on_cancel=stopped.append,
                )
                result = wait(asking)
        except KeyboardInterrupt:
            if not stopped:
                raise
            (result,) = stopped  # what was paid for is still saved
        if as_json:
            print(json.dumps(result.to_dict()))
        elif result.status == "answered":
            out.print(str(result))
        if result.reason:
            remarks.print(result.reason)
        if any(usage.tokens for usage in result.usage.values()):
            remarks.print(bill(result.episode), style="dim")
        if trace:
            with writing(trace):
                result.save(trace)
        if annotate:
            save_annotated(result, annotate)
        if html:
            with writing(html):
                html.write_text(result.html(), encoding="utf-8")
    if result.status != "answered":
        raise typer.Exit(130 if stopped else 1)
