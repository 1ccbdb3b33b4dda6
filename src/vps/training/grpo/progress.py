"""What a killed run resumes from, and the checks that a folder holds this very run."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from vps.errors import InputError
from vps.storage import differences, explain, locked, writing
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.optimiser import Optimiser
from vps.training.grpo.prompts import Prompts

_FILE = "resume.pt"
_VERSION = 1
# Between two sittings of one run. Files may move, as their content is compared.
_MAY_CHANGE: dict[str, Any] = {
    **dict.fromkeys(("updates", "report_to", "out", "tasks", "tiles"), True),
    "policy": {"model", "checkpointing"},
    "rollouts": {"server"},
    "optimiser": {"pass_tokens", "max_drift"},
    "validation": {"every", "tasks", "tiles"},
}


class Setup(BaseModel, extra="allow"):
    """What must stay the same for a run to be resumed. The config's keys are its other fields."""

    base: str
    starting_weights: str
    data: str

    @classmethod
    def of(cls, config: GrpoConfig, prompts: Prompts, base: str, optimiser: Optimiser) -> "Setup":
        weights, data = hashlib.sha256(), hashlib.sha256()
        for vector in optimiser.vectors:
            weights.update(vector.cpu().numpy().data)
        for own in (*prompts.training.values(), prompts.validation):
            for prompt in own:
                data.update(prompt.model_dump_json(exclude={"image", "sources"}).encode())
        keys = config.model_dump(mode="json", exclude=_MAY_CHANGE)
        return cls(base=base, starting_weights=weights.hexdigest(), data=data.hexdigest(), **keys)


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keeps other writers out. A folder with anything else in it is refused."""
    with locked(out):
        mark = out / ".grpo"
        if not mark.exists() and any(not entry.name.startswith(".") for entry in out.iterdir()):
            raise InputError(f"{out} holds other files; set `out` to a new folder.")
        mark.touch()
        yield


def save_progress(out: Path, setup: Setup, progress: Mapping[str, Any]) -> None:
    draft = out / f".{_FILE}.draft"
    with writing(out / _FILE):
        with draft.open("wb") as file:
            torch.save({"version": _VERSION, "setup": setup.model_dump(), **progress}, file)
        draft.replace(out / _FILE)


def load_progress(out: Path, setup: Setup) -> dict[str, Any] | None:
    """None for a new run, which may replace another that never made an update."""
    if not (file := out / _FILE).exists():
        return None
    try:
        saved: dict[str, Any] = torch.load(file, "cpu", weights_only=True)
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError):
        saved = {}
    if saved.get("version") != _VERSION:
        raise InputError(f"{file} is damaged or of another version; set `out` to a new folder.")
    changed = differences(Setup(**saved["setup"]), setup)
    if changed and saved["step"]:
        raise InputError(f"{out} holds another run ({explain(changed)}); set another `out`.")
    return None if changed else saved
