"""Results to compare: a run folder, or a table from any other tool."""

import math
from dataclasses import dataclass
from pathlib import Path

from vps import tasks
from vps.errors import InputError
from vps.evaluation.folder import RunFolder
from vps.evaluation.rows import Row
from vps.tasks.tables import as_truth


@dataclass(frozen=True)
class Results:
    name: str
    rows: list[Row]
    scorer: str | None = None
    missing: int = 0  # episodes that its run has yet to finish


def read_results(source: str | Path) -> Results:
    path = Path(source).expanduser()
    if path.name == "episodes.jsonl" and path.with_name("config.json").exists():
        path = path.parent
    results = _run(str(source), RunFolder(path)) if path.is_dir() else _table(str(source), path)
    if not results.rows:
        raise InputError(f"{source} holds no results.")
    return results


def _run(name: str, folder: RunFolder) -> Results:
    config = folder.read_config()
    rows = [Row.of(line) for line in folder.episodes]
    if unscored := sum(row.correct is None for row in rows):
        raise InputError(f"{name} has {unscored} episodes without a score; run vps score on it.")
    return Results(name, rows, config.scorer, config.planned - len(rows))


def _table(name: str, path: Path) -> Results:
    rows: dict[tuple[str, str], Row] = {}
    groups: dict[str, str | None] = {}
    for cells in tasks.read_rows(path, ["id", "correct"]):
        status = cells.text("status")
        row = Row(
            id=cells.key("id") or "",
            replicate=cells.key("replicate") or "1",
            correct=_truth(cells, "correct"),
            completed=_truth(cells, "completed") if cells.text("completed") else _ended(status),
            tool_calls=_count(cells, "tool_calls"),
            group=cells.key("group"),
        )
        if (row.id, row.replicate) in rows:
            raise cells.error(
                f"the id {row.id!r} comes twice; give each try its own number in a column replicate"
            )
        if groups.setdefault(row.id, row.group) != row.group:
            raise cells.error(f"the id {row.id!r} was in another group above")
        rows[row.id, row.replicate] = row
    return Results(name, list(rows.values()))


def _ended(status: str | None) -> bool | None:
    """Another tool's statuses may mean anything, so only ours are read."""
    return {"answered": True, "unfinished": False, "failed": False}.get((status or "").lower())


def _truth(cells: tasks.Row, column: str) -> bool:
    if (truth := as_truth(text := cells.key(column))) is None:
        raise cells.error(f"{column} is {text!r}; write true or false, or 1 or 0")
    return truth


def _count(cells: tasks.Row, column: str) -> float | None:
    value = cells.values.get(column)
    if value is None or isinstance(value, list):
        return None if value is None else len(value)
    try:
        count = float(str(value).replace(",", "."))
    except ValueError:
        count = math.nan
    if not 0 <= count < math.inf:
        raise cells.error(f"{column} is {value!r}, which is no count")
    return count
