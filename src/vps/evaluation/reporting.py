"""Writes a run's figures, its table and its page, from one pass over its episodes."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path
from typing import IO, Any

from vps.evaluation.config import Config
from vps.evaluation.folder import RunFolder
from vps.evaluation.lines import Line, Setback, tokens_of
from vps.evaluation.presenting import figure_tables, headline, shortfalls
from vps.evaluation.summary import Summary, Tally
from vps.storage import replacing, write_csv, write_json, writing
from vps.viewer.page import asset, render

Cells = dict[str, Any]
_COLUMNS = ["id", "replicate", "image", "question", "answer", "choice", "status", "reason"]
_SCORED_COLUMNS = ["gold", "correct"]
_MORE_COLUMNS = ["found", "page", "box", "note", "group", "category"]
_COST_COLUMNS = ["tool_calls", "tokens", "seconds"]
_MOST_LISTED = 2000  # episodes on the page


def report(folder: RunFolder) -> Summary:
    """Only the holder of the folder's lock may call this."""
    config, tally, extras = folder.read_config(), Tally(), {}
    setbacks = [setback.model_copy(update={"episode": None}) for setback in folder.setbacks]
    with writing(folder.path), tempfile.TemporaryFile(dir=folder.path) as file:
        spool = _Spool(file)
        for line in folder.episodes:
            tally.add(line)
            extras.update(dict.fromkeys(line.task.extra | (line.episode.outcome.fields or {})))
            spool.add((line.position, line.replicate), _cells(line))
        for number, setback in enumerate(setbacks):
            spool.add((-1, number), _setback_cells(setback))
        summary = tally.summary(config, setbacks, list(folder.verdicts))
        write_json(folder.summary, summary)
        columns = _COLUMNS + _SCORED_COLUMNS * bool(config.scorer) + _MORE_COLUMNS + _COST_COLUMNS
        columns += ["first_frame_only"] * bool(summary.first_frame_only)
        _write_table(folder.table, columns, list(extras), spool)
        _write_page(folder, config, summary, spool)
    return summary


class _Spool:
    """Rows on disk, read back in the order of their tasks, which is not the order they ended in."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: list[tuple[int, int, int]] = []

    def add(self, order: tuple[int, int], cells: Cells) -> None:
        self._places.append((*order, self._file.tell()))
        self._file.write(json.dumps(cells).encode() + b"\n")

    def __iter__(self) -> Iterator[Cells]:
        for *_, offset in sorted(self._places):
            self._file.seek(offset)
            yield json.loads(self._file.readline())


def _cells(line: Line) -> Cells:
    task, episode, outcome = line.task, line.episode, line.episode.outcome
    cells = {
        "id": line.id,
        "replicate": line.replicate,
        "image": str(task.image),
        "question": task.question,
        "options": task.lettered_options,
        "answer": line.answer,
        "choice": outcome.choice,
        "status": line.status,
        "reason": outcome.reason,
        "reply": outcome.reply,
        "gold": "; ".join(task.right_options.values()) or task.answer,
        "correct": line.correct,
        "found": bool(outcome.evidence),
        "group": task.group,
        "category": task.category,
        "calls": [f"{step.call.name} {step.call.arguments}" for step in episode.steps],
        "tool_calls": len(episode.steps),
        "tokens": tokens_of(episode),
        "seconds": round(episode.seconds, 2),
        "first_frame_only": episode.sources[0].animated,
        "extra": task.extra | (outcome.fields or {}),
    }
    best = outcome.evidence[0].model_dump(exclude={"source"}) if outcome.evidence else {}
    return cells | best


def _setback_cells(setback: Setback) -> Cells:
    status = "outage" if setback.cause == "outage" else "bad input"
    return setback.model_dump(include={"id", "replicate", "reason"}) | {"status": status}


def _write_table(path: Path, columns: list[str], extras: list[str], rows: Iterable[Cells]) -> None:
    names = [f"task_{name}" if name in columns else name for name in extras]
    cells = ([*map(row.get, columns), *map(row.get("extra", {}).get, extras)] for row in rows)
    write_csv(path, columns + names, cells)


def _write_page(folder: RunFolder, config: Config, summary: Summary, rows: Iterable[Cells]) -> None:
    went_well = Counter(map(_went_well, rows))
    room = {False: _MOST_LISTED, True: _MOST_LISTED - went_well[False]}

    def listed() -> Iterator[Cells]:
        for row in rows:
            room[_went_well(row)] -= 1
            if room[_went_well(row)] >= 0:
                yield row

    page = render(
        files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8"),
        styles=[asset("report.css")],
        title=folder.path.resolve().name,
        config=config,
        settings=config.model_dump_json(indent=2),
        headline=headline(summary),
        shortfalls=shortfalls(summary),
        tables=figure_tables(summary),
        rows=listed(),
        unlisted=max(0, went_well.total() - _MOST_LISTED),
    )
    with replacing(folder.report) as file:
        file.writelines(page)


def _went_well(row: Cells) -> bool:
    return row["status"] == "answered" and row["correct"] is not False
