"""vps eval, batch, matrix, score and merge"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from vps.cli import console, running
from vps.cli import options as shared

app = typer.Typer()

_TASKS = "A table of tasks, or a benchmark's folder, file or hub name."


@app.command("eval")
def evaluate(
    tasks: Annotated[str, Argument(help=_TASKS)],
    out: running.OutFlag,
    replicates: running.ReplicatesFlag = 1,
    limit: running.LimitFlag = None,
    judge: running.JudgeFlag = None,
    seed: running.SeedFlag = None,
    shuffle_seed: running.ShuffleSeedFlag = 0,
    shard: running.ShardFlag = None,
    circular: running.CircularFlag = False,
    exclude: running.ExcludeFlag = None,
    schema: shared.SchemaFlag = None,
    dry_run: shared.DryRunFlag = False,
    max_cost: shared.MaxCostFlag = None,
    max_tokens: shared.MaxTokensFlag = None,
    model: shared.ModelFlag = None,
    reader: shared.ReaderFlag = None,
    strategy: shared.StrategyFlag = None,
    preset: shared.PresetFlag = None,
    concurrency: shared.ConcurrencyFlag = None,
    config: shared.ConfigFlag = None,
    assignments: shared.SetFlag = None,
    json: shared.JsonFlag = False,
) -> None:
    """Answer tasks that have gold answers, and score them."""
    from vps import evaluation

    options: dict[str, Any] = {
        "replicates": replicates,
        "limit": limit,
        "judge": judge,
        "seed": seed,
        "shuffle_seed": shuffle_seed,
        "shard": running.shard_of(shard),
        "circular": circular,
        "exclude": running.excluded(exclude),
        "model": model,
        "reader": reader,
        "strategy": strategy,
        "preset": preset,
        "concurrency": concurrency,
        "config": config,
        "assignments": assignments or [],
        "schema": schema,
        "budget": {"cost": max_cost, "tokens": max_tokens},
    }
    if dry_run:
        running.show_estimate(evaluation.estimate_run(tasks, out, **options), json)
        return
    with running.progress_bar() as on_progress:
        summary = evaluation.evaluate(tasks, out, on_progress=on_progress, **options)
    running.conclude(summary, out, json)


@app.command()
def batch(
    tasks: Annotated[
        str, Argument(help="A table of tasks, or with --question a folder of images.")
    ],
    out: running.OutFlag,
    question: Annotated[str | None, Option(help="Ask this of every image in the folder.")] = None,
    replicates: running.ReplicatesFlag = 1,
    limit: running.LimitFlag = None,
    seed: running.SeedFlag = None,
    shard: running.ShardFlag = None,
    schema: shared.SchemaFlag = None,
    dry_run: shared.DryRunFlag = False,
    max_cost: shared.MaxCostFlag = None,
    max_tokens: shared.MaxTokensFlag = None,
    model: shared.ModelFlag = None,
    reader: shared.ReaderFlag = None,
    strategy: shared.StrategyFlag = None,
    preset: shared.PresetFlag = None,
    concurrency: shared.ConcurrencyFlag = None,
    config: shared.ConfigFlag = None,
    assignments: shared.SetFlag = None,
    json: shared.JsonFlag = False,
) -> None:
    """Answer many questions, and write a table of the answers."""
    from vps import evaluation

    options: dict[str, Any] = {
        "question": question,
        "replicates": replicates,
        "limit": limit,
        "seed": seed,
        "shard": running.shard_of(shard),
        "model": model,
        "reader": reader,
        "strategy": strategy,
        "preset": preset,
        "concurrency": concurrency,
        "config": config,
        "assignments": assignments or [],
        "schema": schema,
        "budget": {"cost": max_cost, "tokens": max_tokens},
    }
    if dry_run:
        running.show_estimate(evaluation.estimate_run(tasks, out, **options), json)
        return
    with running.progress_bar() as on_progress:
        summary = evaluation.batch(tasks, out, on_progress=on_progress, **options)
    running.conclude(summary, out, json)


@app.command()
def matrix(
    tasks: Annotated[list[str], Argument(help=f"{_TASKS} Each becomes a column.")],
    out: running.OutFlag,
    strategies: Annotated[
        list[str] | None,
        Option("--strategy", help="Repeatable. Without it: direct, and the model's own search."),
    ] = None,
    models: Annotated[
        list[str] | None, Option("--model", "-m", help="A main model; repeatable.")
    ] = None,
    readers: Annotated[list[str] | None, Option("--reader", help="A reader; repeatable.")] = None,
    replicates: running.ReplicatesFlag = 1,
    limit: running.LimitFlag = None,
    judge: running.JudgeFlag = None,
    seed: running.SeedFlag = None,
    shuffle_seed: running.ShuffleSeedFlag = 0,
    circular: running.CircularFlag = False,
    exclude: running.ExcludeFlag = None,
    preset: shared.PresetFlag = None,
    concurrency: shared.ConcurrencyFlag = None,
    config: shared.ConfigFlag = None,
    assignments: shared.SetFlag = None,
    json: shared.JsonFlag = False,
) -> None:
    """Does searching help? Evaluate every strategy, main model and reader, and compare them."""
    from vps import evaluation
    from vps.evaluation.matrix_tables import matrix_blocks
    from vps.evaluation.tables import as_text

    with running.progress_bar() as on_progress:
        result = evaluation.matrix(
            tasks,
            out,
            on_progress=on_progress,
            strategies=strategies or [],
            models=models or [],
            readers=readers or [],
            replicates=replicates,
            limit=limit,
            judge=judge,
            seed=seed,
            shuffle_seed=shuffle_seed,
            circular=circular,
            exclude=running.excluded(exclude),
            preset=preset,
            concurrency=concurrency,
            config=config,
            assignments=assignments or [],
        )
    if json:
        print(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        console.out.print(console.plain(as_text(matrix_blocks(result))))
    console.remarks.print(console.plain(f"Wrote {out / 'matrix.md'} and {out / 'cost.png'}."))


@app.command()
def score(
    run: Annotated[Path, Argument(help="A run folder.")],
    judge: running.JudgeFlag = None,
    rules: Annotated[bool, Option("--rules", help="Score a judged run by rules instead.")] = False,
    exclude: running.ExcludeFlag = None,
    concurrency: shared.ConcurrencyFlag = None,
    config: shared.ConfigFlag = None,
    assignments: shared.SetFlag = None,
    json: shared.JsonFlag = False,
) -> None:
    """Score a saved run again, without answering again."""
    from vps import evaluation

    with running.progress_bar() as on_progress:
        summary = evaluation.score(
            run,
            on_progress=on_progress,
            judge=judge,
            rules=rules,
            exclude=running.excluded(exclude) if exclude else None,
            concurrency=concurrency,
            config=config,
            assignments=assignments or [],
        )
    running.conclude(summary, run, json)


@app.command()
def merge(
    shards: Annotated[list[Path], Argument(help="The folders of runs made with --shard.")],
    out: Annotated[Path, Option(help="A new folder for the whole run.")],
    json: shared.JsonFlag = False,
) -> None:
    """Join the shards of a run."""
    from vps import evaluation

    running.conclude(evaluation.merge(shards, out), out, json)
