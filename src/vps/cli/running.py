"""What the commands that fill a run folder share: the progress bar and the last word."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from vps.cli.console import out, remarks

if TYPE_CHECKING:
    from vps.evaluation import Progress, Summary
    from vps.evaluation.estimating import Estimate

SECONDS_BETWEEN_LINES = 30  # of progress, where there is no terminal to draw a bar on


@contextmanager
def progress_bar(saving: bool = True) -> Iterator[Callable[["Progress"], None]]:
    from rich import progress as rich

    bar = rich.Progress(
        rich.BarColumn(20),
        rich.TextColumn("{task.description}", markup=False),
        console=remarks,
        transient=True,
        disable=not remarks.is_terminal,
    )
    line = bar.add_task("Preparing", total=None)
    said = started = time.monotonic()
    before, work = 0, (Path(), -1)

    def show(progress: "Progress") -> None:
        nonlocal said, started, before, work
        now = time.monotonic()
        if work != (progress.run, progress.planned) or progress.done < before:
            work, started, before = (progress.run, progress.planned), now, progress.done
        parts = [f"{progress.done}/{progress.planned}"]
        if progress.scored:
            parts.append(f"{100 * progress.correct / progress.scored:.1f}% right")
        if progress.tokens:
            parts.append(f"{progress.tokens:,} tokens")
        if progress.done > before:
            left = (now - started) / (progress.done - before) * (progress.planned - progress.done)
            parts.append(f"{timedelta(seconds=int(left))} left")
        text = ", ".join(parts)
        bar.update(line, description=text, total=progress.planned, completed=progress.done)
        if bar.disable and now - said >= SECONDS_BETWEEN_LINES:
            said = now
            remarks.print(text)

    try:
        with bar:
            yield show
    except KeyboardInterrupt:
        saved = "What had finished is saved, and the same command goes on from it."
        remarks.print(f"Stopped. {saved if saving else 'With --out, a run can be resumed.'}")
        raise typer.Exit(130) from None


def show_estimate(estimate: "Estimate", as_json: bool) -> None:
    if as_json:
        print(json.dumps(estimate.to_dict()))
    else:
        out.print(str(estimate))


def conclude(summary: "Summary", folder: Path, as_json: bool) -> None:
    """Prints the figures, and exits with 1 or 2 unless the run is complete."""
    from vps.evaluation.presenting import figure_tables, headline, shortfalls
    from vps.evaluation.tables import as_text

    if as_json:
        print(summary.model_dump_json(indent=2, ensure_ascii=True))
    else:
        out.print(as_text([*figure_tables(summary), headline(summary)]))
    remarks.print(f"Wrote {folder / 'report.html'} and {folder / 'results.csv'}.")
    for text in shortfalls(summary):
        remarks.print(text)
    if not summary.complete:
        raise typer.Exit(2 if summary.bad_inputs and not summary.outages else 1)
