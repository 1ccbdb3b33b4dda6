"""`vps data synth`: generated scenes and their tasks."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from vps.cli.console import out as stdout
from vps.errors import InputError

app = typer.Typer()


@app.command()
def synth(
    out: Annotated[Path, Option(help="The folder for tasks.jsonl and its images.")],
    count: Annotated[int, Option(min=1, help="How many questions.")] = 44,
    seed: Annotated[int, Option(help="The same seed gives the same files.")] = 0,
    size: Annotated[str, Option(metavar="WxH", help="Each scene's pixels.")] = "12288x6912",
    detail: Annotated[int, Option(min=7, help="The height of the lettering, in pixels.")] = 7,
    per_scene: Annotated[int, Option(min=1, max=8, help="Questions about each scene.")] = 4,
    photos: Annotated[Path | None, Option(help="Compose scenes from this folder.")] = None,
    labels: Annotated[
        list[Path] | None, Option(help="A COCO file of the objects in the photos; repeatable.")
    ] = None,
    category: Annotated[
        list[str] | None, Option(help="Ask only these kinds of question, in turn; repeatable.")
    ] = None,
) -> None:
    """Make large scenes, with questions whose answers and boxes are exact."""
    from vps.geometry import Size
    from vps.tasks.scenes import synthesize

    if not (sides := re.fullmatch(r"(\d{1,9}) ?[xX×] ?(\d{1,9})", size)):
        raise InputError(f"--size takes a width and a height, such as 7680x4320, not {size!r}.")
    table = synthesize(
        out,
        count,
        seed=seed,
        size=Size(int(sides[1]), int(sides[2])),
        detail=detail,
        per_scene=per_scene,
        photos=photos,
        labels=labels or (),
        categories=category or (),
    )
    stdout.print(str(table))
