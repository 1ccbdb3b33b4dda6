"""vps data difficulty"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vps.cli.data.steps import ValidationFlag, conclude
from vps.cli.flags import BUDGET, SEARCH, Flags, OutFlag, with_flags
from vps.cli.running import progress_bar
from vps.errors import InputError

app = typer.Typer()


@app.command()
@with_flags(*SEARCH, *BUDGET, "judge", "limit")
def difficulty(
    prompts: Annotated[
        str,
        Argument(help="Tasks, for the main role; or what vps data tiles wrote, for the reader."),
    ],
    out: OutFlag,
    flags: Flags,
    replicates: Annotated[
        int | None, Option("--replicates", "-k", min=2, help="Rollouts of each prompt (default 4).")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(help="all-wrong, mixed (default) or all-correct; repeatable.")
    ] = None,
    stored: Annotated[
        Path | None, Option("--from", help="Use the episodes of this run or step; run no model.")
    ] = None,
    seed: Annotated[int, Option(help="Sample rollout 1 with this seed, 2 with the next, …")] = 0,
    validation: ValidationFlag = 0.1,
) -> None:
    """Sort prompts by how often the model gets them right, and keep those worth training on."""
    from vps.settings import load_settings
    from vps.supervision.difficulty import BANDS, Filter, filter_tasks, filter_tiles, player
    from vps.supervision.examples import TILES

    if unknown := set(keep or ()) - set(BANDS):
        raise InputError(f"--keep takes {', '.join(BANDS)}, not {min(unknown)!r}.")
    options = Filter(
        replicates=replicates, keep=[b for b in BANDS if b in (keep or ["mixed"])], seed=seed
    )
    limit, path, out = flags.pop("limit", None), Path(prompts).expanduser(), out.expanduser()
    if stored and flags:
        raise InputError("--from runs no model; leave out the flags that set one up.")
    with progress_bar() as show:
        if path.name == TILES or (path / TILES).exists():
            settings = load_settings(**flags)
            if stored or limit or (settings.max_cost, settings.max_tokens) != (None, None):
                raise InputError("--from, --limit and budgets are for tasks, not for tiles.")
            manifest = filter_tiles(path, out, player(settings, "reader"), options, show)
        else:
            rollouts = stored.expanduser() if stored else player(load_settings(**flags), "model")
            manifest = filter_tasks(
                prompts,
                out,
                rollouts,
                options,
                limit=limit,
                validation=validation,
                on_progress=show,
            )
    conclude(manifest, out)
