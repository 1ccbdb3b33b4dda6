"""vps eval, batch, matrix, score and merge"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vps.cli import console, running
from vps.cli.flags import BUDGET, CONFIG, SEARCH, DryRunFlag, Flags, JsonFlag, OutFlag, with_flags

app = typer.Typer()

_TASKS = "A table of tasks, or a benchmark's folder, file or hub name."
_PLAN = ("replicates", "limit", "seed")
_RUN = (*SEARCH, *BUDGET, *_PLAN, "shard", "schema")
_SCORING = ("judge", "shuffle_seed", "circular", "exclude")


@app.command("eval")
@with_flags(*_RUN, *_SCORING)
def evaluate(
    tasks: Annotated[str, Argument(help=_TASKS)],
    out: OutFlag,
    flags: Flags,
    dry_run: DryRunFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Answer tasks that have gold answers, and score them."""
    _run(tasks, out, flags, dry_run, as_json, scored=True)


@app.command()
@with_flags(*_RUN)
def batch(
    tasks: Annotated[
        str, Argument(help="A table of tasks, or with --question a folder of images.")
    ],
    out: OutFlag,
    flags: Flags,
    question: Annotated[str | None, Option(help="Ask this of every image in the folder.")] = None,
    dry_run: DryRunFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Answer many questions, and write a table of the answers."""
    _run(tasks, out, flags | {"question": question}, dry_run, as_json, scored=False)


def _run(tasks: str, out: Path, flags: Flags, dry_run: bool, as_json: bool, scored: bool) -> None:
    from vps import evaluation

    if dry_run:
        running.show_estimate(evaluation.estimate_run(tasks, out, scored=scored, **flags), as_json)
        return
    run = evaluation.evaluate if scored else evaluation.batch
    with running.progress_bar() as on_progress:
        summary = run(tasks, out, on_progress=on_progress, **flags)
    running.conclude(summary, out, as_json)


@app.command()
@with_flags(*CONFIG, *BUDGET, *_PLAN, *_SCORING, "preset", "concurrency")
def matrix(
    tasks: Annotated[list[str], Argument(help=f"{_TASKS} Each becomes a column.")],
    out: OutFlag,
    flags: Flags,
    strategies: Annotated[
        list[str] | None,
        Option("--strategy", help="Repeatable. Without it: direct, and the model's own search."),
    ] = None,
    models: Annotated[
        list[str] | None, Option("--model", "-m", help="A main model; repeatable.")
    ] = None,
    readers: Annotated[list[str] | None, Option("--reader", help="A reader; repeatable.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Does searching help? Evaluate every strategy, main model and reader, and compare them."""
    from vps import evaluation
    from vps.evaluation.matrix_tables import matrix_blocks
    from vps.evaluation.tables import as_text

    flags |= {"strategies": strategies or [], "models": models or [], "readers": readers or []}
    with running.progress_bar() as on_progress:
        result = evaluation.matrix(tasks, out, on_progress=on_progress, **flags)
    if as_json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        console.out.print(as_text(matrix_blocks(result)))
    console.remarks.print(f"Wrote {out / 'matrix.md'} and {out / 'cost.png'}.")


@app.command()
@with_flags(*CONFIG, *BUDGET, "judge", "exclude", "concurrency")
def score(
    run: Annotated[Path, Argument(help="A run folder.")],
    flags: Flags,
    rules: Annotated[bool, Option("--rules", help="Score a judged run by rules instead.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score a saved run again, without answering again."""
    from vps import evaluation

    with running.progress_bar() as on_progress:
        summary = evaluation.score(run, on_progress=on_progress, rules=rules, **flags)
    running.conclude(summary, run, as_json)


@app.command()
def merge(
    shards: Annotated[list[Path], Argument(help="The folders of runs made with --shard.")],
    out: Annotated[Path, Option(help="A new folder for the whole run.")],
    as_json: JsonFlag = False,
) -> None:
    """Join the shards of a run."""
    from vps import evaluation

    running.conclude(evaluation.merge(shards, out), out, as_json)
