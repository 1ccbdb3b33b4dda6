"""`vps data tasks`: a task file with boxes and a split, from any source."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vps.cli.data.steps import NAMED, ValidationFlag, conclude
from vps.cli.flags import BUDGET, CONFIG, Flags, OutFlag, with_flags
from vps.cli.running import progress_bar
from vps.errors import InputError

app = typer.Typer()


@app.command()
@with_flags("reader", "strategy", "concurrency", *CONFIG, *BUDGET, "limit")
def tasks(
    source: Annotated[
        str, Argument(help="Tasks, ZwZ-RL-VQA, VisualProbe or COCO labels: a path or a hub name.")
    ],
    out: OutFlag,
    flags: Flags,
    images: Annotated[
        Path | None, Option(help="The photos of COCO labels or ZwZ-RL-VQA, if they lie elsewhere.")
    ] = None,
    teacher: Annotated[
        str | None, Option(help=f"Proposes boxes for tasks without any: {NAMED}.")
    ] = None,
    validation: ValidationFlag = 0.1,
    per_image: Annotated[int, Option(min=1, help="The most questions about a COCO photo.")] = 3,
    seed: Annotated[int, Option(help="Picks questions, wordings and the order of options.")] = 0,
) -> None:
    """Make a task file with boxes and a leak-free split from a data set or detection labels."""
    from vps.search import Agent
    from vps.supervision.naming import settings_of
    from vps.supervision.sources import import_tasks

    limit = flags.pop("limit", None)
    if flags and not teacher:
        raise InputError("The flags for models and search are a teacher's; name it with --teacher.")
    out = out.expanduser()
    with progress_bar() as show:
        manifest = import_tasks(
            source,
            out,
            images=images,
            teacher=Agent(settings_of(teacher, **flags)) if teacher else None,
            validation=validation,
            per_image=per_image,
            seed=seed,
            limit=limit,
            on_progress=show,
        )
    conclude(manifest, out)
