"""`vps data tiles`: labelled tiles, and the reader's examples."""

from typing import Annotated

import typer
from typer import Argument, Option

from vps.cli.data.steps import NAMED, DecimalsFlag, ValidationFlag, conclude
from vps.cli.flags import BUDGET, MODELS, Flags, OutFlag, with_flags
from vps.cli.running import progress_bar
from vps.geometry import LARGEST_GRID, SMALLEST_GRID

app = typer.Typer()


@app.command()
@with_flags(*MODELS, *BUDGET, "preset", "limit")
def tiles(
    tasks: Annotated[str, Argument(help="Tasks with boxes: a file, a folder or a hub name.")],
    out: OutFlag,
    flags: Flags,
    grid: Annotated[
        list[int] | None,
        Option(
            min=SMALLEST_GRID, max=LARGEST_GRID, help="The n of a grid (default 4); repeatable."
        ),
    ] = None,
    all_positives: Annotated[
        bool, Option("--all-positives", help="Every tile that touches a target, not two.")
    ] = False,
    negatives: Annotated[int, Option(min=0, help="Zero-overlap tiles of each grid.")] = 1,
    decimals: DecimalsFlag = 2,
    teacher: Annotated[
        str | None, Option(help=f"Labels tiles, in place of geometry: {NAMED}.")
    ] = None,
    verifier: Annotated[
        str | None, Option(help=f"Rechecks labels (default: the teacher): {NAMED}.")
    ] = None,
    recheck: Annotated[
        float, Option(min=0, max=1, help="The share of unsuspected labels to recheck.")
    ] = 0.1,
    validation: ValidationFlag = 0.1,
    seed: Annotated[int, Option(help="Picks negatives and samples.")] = 0,
    sheet: Annotated[
        int, Option(min=0, max=500, metavar="N", help="Draw N labelled tiles in sheet.jpg.")
    ] = 0,
) -> None:
    """Label tiles to train the reader of the student, which --model or --config names."""
    from vps.background import wait
    from vps.settings import load_settings
    from vps.supervision.examples import read_tiles
    from vps.supervision.naming import labellers
    from vps.supervision.sheet import write_sheet
    from vps.supervision.tiles import TileOptions, label_tiles

    limit = flags.pop("limit", None)
    student = load_settings(**flags)
    options = TileOptions(
        grids=sorted(set(grid or [4])),
        all_positives=all_positives,
        negatives=negatives,
        decimals=decimals,
        recheck=recheck,
        seed=seed,
    )
    models, out = labellers(teacher, verifier, student.concurrency), out.expanduser()
    with progress_bar() as show:
        manifest = label_tiles(
            tasks,
            out,
            student,
            options,
            **models,
            limit=limit,
            validation=validation,
            on_progress=show,
        )
    if sheet and manifest.kept:
        wait(write_sheet(out / "sheet.jpg", list(read_tiles(out)), sheet, seed))
    needs = "Tiles need a boxes column; vps data trajectories --guided or --teacher needs none."
    conclude(manifest, out, needs)
