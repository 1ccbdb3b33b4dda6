"""`vps demo`"""

from pathlib import Path
from typing import Annotated

import typer

from vps.cli.console import out, remarks
from vps.cli.flags import SEARCH, Flags, with_flags
from vps.cli.outputs import check_outputs, save_annotated

app = typer.Typer()


@app.command()
@with_flags(*SEARCH)
def demo(
    flags: Flags,
    annotate: Annotated[
        Path | None, typer.Option(help="Draw the scene and the evidence into a picture.")
    ] = None,
) -> None:
    """Draw a large scene, and ask about one tiny detail with and without searching."""
    from rich.table import Table

    from vps.api import Agent
    from vps.background import wait
    from vps.cli.progress import bill, live_progress
    from vps.errors import Outage
    from vps.images import open_picture
    from vps.tasks import score_by_rules
    from vps.tasks.scenes import demo_scene

    check_outputs(annotate)
    agents = [Agent(**flags | {"strategy": "direct"}), Agent(**flags)]
    task, results = demo_scene(), []
    with wait(open_picture(task.image)) as picture:
        width, height = picture.source.pages[1]
        out.print(f"A scene of {width}×{height} pixels. {task.question}")
        out.print(f"The truth: {task.answer}, at {list(task.boxes[0])}.")
        for agent in agents:
            with live_progress() as on_event:
                results.append(wait(agent.ask(picture, task.question, on_event=on_event)))
            if results[-1].episode.outcome.stop == "outage":
                raise Outage(results[-1].reason)

        table = Table("", *(result.episode.strategy for result in results), show_lines=True)
        table.add_row("Result", *(str(result) for result in results))
        scores = (score_by_rules(task, result.answer or "") for result in results)
        table.add_row("Right", *("yes" if score.correct else "no" for score in scores))
        table.add_row("Cost", *(bill(result.episode) for result in results))
        out.print(table, soft_wrap=False)
        if annotate:
            save_annotated(results[-1], annotate)
        else:
            remarks.print("Add --annotate demo.jpg to see the scene and the evidence.", style="dim")
