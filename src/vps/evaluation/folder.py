"""The run folder: which files it holds, and how each is read."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PureWindowsPath

from vps.errors import InputError
from vps.evaluation.config import Config
from vps.evaluation.lines import Line, Setback, Verdict
from vps.evaluation.unfinished import Unfinished
from vps.storage import Journal, held_config, writing


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.images = self.path.resolve() / "images"  # of tasks whose images have no path
        self.episodes = Journal(self.path / "episodes.jsonl", Line)
        self.setbacks = Journal(self.path / "setbacks.jsonl", Setback)
        self.superseded = Journal(self.path / "superseded.jsonl", Line)
        self.verdicts = Journal(self.path / "verdicts.jsonl", Verdict)
        self.unfinished = Unfinished(self.path)
        self.summary = self.path / "summary.json"
        self.table = self.path / "results.csv"
        self.report = self.path / "report.html"

    def read_config(self) -> Config:
        if config := held_config(self.config, Config, ()):
            return config
        raise InputError(f"{self.path} is not a run folder: it has no config.json.")

    def held_config(self) -> Config | None:
        outputs = self.episodes.path, self.summary, self.table, self.report
        return held_config(self.config, Config, outputs)

    def paid_for(self) -> Iterator[Line]:
        """Every episode, superseded or not. A kill can leave one in both files; it comes once."""
        seen = set()
        for line in chain(self.episodes, self.superseded):
            if line.attempt not in seen:
                seen.add(line.attempt)
                yield line

    def copy_for(self, line: Line) -> Path:
        """Where this folder keeps a line's image if it has no path, wherever the line was made."""
        return self.images / PureWindowsPath(str(line.task.image)).name

    def forget_figures(self) -> None:
        """Call before the episodes change, so that old figures never pass for new ones."""
        with writing(self.path):
            for path in (self.summary, self.table, self.report):
                path.unlink(missing_ok=True)
