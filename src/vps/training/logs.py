"""A run's figures: on the terminal, in log.jsonl and log.png, and in any tracker asked for."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from vps.storage import replacing, writing

log = logging.getLogger(__name__)

Tracker = Literal["tensorboard", "wandb"]
_REDRAW = 120  # seconds
_COLUMNS = 4


class Log:
    """Figures named "group/name" share a panel by name, with a line for each group."""

    def __init__(self, folder: Path, report_to: Collection[Tracker], resume_at: int | None) -> None:
        """Lines up to the step `resume_at` are kept, and later ones are to be written again."""
        self._file, self._drawn = folder / "log.jsonl", time.monotonic()
        kept = read_log(folder) if resume_at is not None else []
        self._lines = [line for line in kept if line["step"] <= (resume_at or 0)]
        with replacing(self._file) as file:
            file.writelines(json.dumps(line) + "\n" for line in self._lines)
        self._board: Any = None
        self._wandb: Any = None
        if "tensorboard" in report_to:
            from torch.utils.tensorboard import SummaryWriter

            after = 0 if resume_at is None else resume_at + 1
            self._board = SummaryWriter(folder / "tensorboard", purge_step=after)
        if "wandb" in report_to:
            wandb = import_module("wandb")  # which users install themselves
            self._wandb = wandb.init(dir=folder, name=folder.name, group=folder.name)

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        known = {k: v for k, v in figures.items() if math.isfinite(v)}
        self._lines.append({"version": 1, "step": step, **known})
        with writing(self._file), self._file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(self._lines[-1]) + "\n")
        log.info("%s", _summary(step, known))
        if self._board:
            for name, value in known.items():
                self._board.add_scalar(name, value, step)
        if self._wandb:
            self._wandb.log(known, step=step)
        if time.monotonic() - self._drawn > _REDRAW:
            self._draw()

    def close(self) -> None:
        self._draw()
        if self._board:
            self._board.close()
        if self._wandb:
            self._wandb.finish()

    def _draw(self) -> None:
        from matplotlib.figure import Figure

        self._drawn = time.monotonic()
        panels: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
        for line in self._lines:
            for key in (key for key in line if key not in ("version", "step")):
                group, _, name = key.rpartition("/")
                panels[name][group][line["step"]] = line[key]
        if not panels:
            return
        columns, rows = min(len(panels), _COLUMNS), math.ceil(len(panels) / _COLUMNS)
        figure = Figure(figsize=(4.2 * columns, 3 * rows), dpi=100)
        figure.subplots_adjust(0.06, 0.12 / rows, 0.99, 1 - 0.1 / rows, 0.25, 0.35)
        colours: dict[str, str] = {}
        for number, (name, groups) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, number, title=name)
            for group, points in groups.items():
                colour = colours.setdefault(group, f"C{len(colours) % 10}")
                style = "o-" if len(points) < 20 else "-"
                axes.plot(list(points), list(points.values()), style, c=colour, ms=3, label=group)
            axes.grid(alpha=0.25)
            if any(groups):
                axes.legend(frameon=False, fontsize="small", loc="upper right")
        with writing(self._file.parent):
            figure.savefig(self._file.with_suffix(".png"))


def read_log(folder: Path) -> list[dict[str, Any]]:
    lines = []
    with suppress(FileNotFoundError, ValueError):  # a kill can leave half of the last line
        for line in (folder / "log.jsonl").read_bytes().splitlines():
            lines.append(json.loads(line))
    return lines


def _summary(step: int, figures: Mapping[str, float]) -> str:
    groups = defaultdict(list)
    for key, value in figures.items():
        group, _, name = key.rpartition("/")
        groups[group].append(f"{name} {value:,.0f}" if abs(value) >= 100 else f"{name} {value:.3g}")
    told = (f"{group}: " * bool(group) + ", ".join(own) for group, own in groups.items())
    return " | ".join([f"step {step}", *told])
