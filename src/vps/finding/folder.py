"""The folder of `vps find --out`: which files it holds, and whether it is this run's."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from vps.errors import InputError
from vps.evaluation.unfinished import Unfinished
from vps.finding.records import Searched
from vps.storage import Journal, differences, explain, held_config, write_json, writing

JOURNAL, CROPS = "pictures.jsonl", "crops"


class Config(BaseModel):
    version: Literal[1] = 1
    what: str
    agent: dict[str, Any]


class FindFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.pictures = Journal(self.path / JOURNAL, Searched)
        self.unfinished = Unfinished(self.path)
        self.crops = self.path / CROPS
        self.table = self.path / "objects.csv"
        self.unread = self.path / "unread.csv"
        self.coco = self.path / "coco.json"
        self.page = self.path / "report.html"

    def held_config(self) -> Config | None:
        return held_config(self.config, Config, [self.pictures.path, self.crops, *self._outputs])

    def check(self, config: Config) -> None:
        """Refuses a folder that holds another run."""
        held = self.held_config()
        started = any(True for _ in self.pictures) or any(True for _ in self.unfinished)
        if held and started and (changed := differences(held, config)):
            raise InputError(
                f"{self.path} holds another run: {explain(changed)}; use another folder."
            )

    def begin(self, config: Config) -> None:
        """Only the holder of the folder's lock may call this."""
        self.check(config)
        write_json(self.config, config)
        with writing(self.path):
            self.pictures.path.touch()
            self.crops.mkdir(exist_ok=True)
            for path in self._outputs:  # so that old results never pass for new ones
                path.unlink(missing_ok=True)

    @property
    def _outputs(self) -> list[Path]:
        return [self.table, self.unread, self.coco, self.page]
