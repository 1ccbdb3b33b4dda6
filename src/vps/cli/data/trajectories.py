"""vps data trajectories"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vps.cli import running
from vps.cli.data.steps import DecimalsFlag, ValidationFlag, conclude
from vps.cli.flags import BUDGET, MODELS, Flags, OutFlag, with_flags
from vps.errors import InputError
from vps.geometry import LARGEST_GRID, SMALLEST_GRID

app = typer.Typer()
_TEACHER = "Teacher"


@app.command()
@with_flags(*MODELS, *BUDGET, "preset", "judge", "limit")
def trajectories(
    tasks: Annotated[str, Argument(help="A table of tasks, or a benchmark's folder or hub name.")],
    out: OutFlag,
    flags: Flags,
    teacher: Annotated[
        str | None,
        Option(help="A model, or its config file (default: gold boxes).", rich_help_panel=_TEACHER),
    ] = None,
    guided: Annotated[
        bool,
        Option("--guided", help="Have it follow the guided procedure.", rich_help_panel=_TEACHER),
    ] = False,
    stored: Annotated[
        Path | None,
        Option("--from", help="Restage this guided run; run no model.", rich_help_panel=_TEACHER),
    ] = None,
    replicates: Annotated[
        int | None,
        Option("--replicates", "-k", min=1, help="Episodes a task: 4 if a model steers, else 1."),
    ] = None,
    grid: Annotated[
        int,
        Option(min=SMALLEST_GRID, max=LARGEST_GRID, help="The grid's n, where no model chooses."),
    ] = 4,
    noise: Annotated[
        float, Option(min=0, max=1, help="The exact reader's false reports a grid; shifts boxes.")
    ] = 0,
    decimals: DecimalsFlag = 2,
    seed: Annotated[int, Option(help="For the teacher's sampling, and for the noise.")] = 0,
    validation: ValidationFlag = 0.1,
) -> None:
    """Make examples of whole searches for the main role. --model is the student."""
    from vps.search import Agent
    from vps.settings import Settings, load_settings
    from vps.supervision.naming import settings_of
    from vps.supervision.teachers import Recipe
    from vps.supervision.trajectories import make_trajectories

    limit = flags.pop("limit", None)
    student, agent = load_settings(**flags), None
    if stored and (teacher or guided):
        raise InputError("--from runs no model; leave out --teacher and --guided.")
    if not (teacher or guided) and flags.keys() & {"judge", *BUDGET}:
        raise InputError("A judge and a budget are for a teacher; name one with --teacher.")
    if teacher or guided:
        own = settings_of(teacher, concurrency=student.concurrency) if teacher else Settings()
        agent = Agent(own.model_copy(update={"strategy": "guided" if guided else None}))
    with running.progress_bar() as on_progress:
        manifest = make_trajectories(
            tasks,
            out.expanduser(),
            student,
            stored.expanduser() if stored else agent,
            Recipe(replicates=replicates, grid=grid, noise=noise, decimals=decimals, seed=seed),
            limit=limit,
            validation=validation,
            on_progress=on_progress,
        )
    needs = "The exact teacher needs a boxes column; --guided or --teacher needs only answers."
    conclude(manifest, out, "The teacher must find right answers." if stored or agent else needs)
