"""A run's folder: its lock, its log, its checkpoints, and what a killed run resumes from."""

import logging
import pickle
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from vps.errors import InputError
from vps.models.local.lineage import Lineage
from vps.storage import drafting, explain, locked
from vps.training import processes
from vps.training.checkpoints import rename_base, save_checkpoint
from vps.training.config import RunConfig
from vps.training.logs import Log
from vps.training.optimiser import Optimiser
from vps.training.policy import Policy
from vps.training.setup import Material, describe

log = logging.getLogger(__name__)

_FILE = "resume.pt"
_VERSION = 1


class Run:
    """Every process makes the same calls, and the leader writes."""

    def __init__(self, config: RunConfig, policy: Policy, material: Material) -> None:
        """Takes the folder, and puts the policy and the optimiser where the run left them."""
        self._config, self._policy, self._material = config, policy, material
        self.optimiser = Optimiser(policy, config.optimiser)
        self._log: Log | None = None
        with ExitStack() as held:
            # What `save` was last given; empty in a new run.
            self.saved = processes.from_leader(lambda: self._claim(held))
            if self.saved:
                self.optimiser.restore(self.saved.pop("optimiser"))
                log.info("Going on after step %d.", self.saved["step"])
            processes.shard(policy)
            self.close = held.pop_all().close

    def log(self, step: int, figures: Mapping[str, float]) -> None:
        if self._log and figures:
            self._log.write(step, figures)

    def save(self, step: int, **place: Any) -> None:
        """`place` is what else it takes to go on after `step`."""
        if processes.leads():
            self._write(step=step, optimiser=self.optimiser.state(), **place)

    def publish(self, name: str, step: int) -> None:
        """Write the present policy as a checkpoint."""
        if processes.leads():
            lineage = Lineage(
                base=self._policy.base_name,
                stage=self._config.stage,
                config=self._config.model_dump(mode="json") | {"step": step},
                settings=self._material.settings.shaping(),
                pools=self._material.pools,
            )
            save_checkpoint(self._policy, self._config.out / name, lineage, self._material.prompts)

    def _claim(self, held: ExitStack) -> dict[str, Any]:
        # In the leader alone, as it reads all the base weights.
        self._setup = describe(self._config, self._policy, self.optimiser.vectors, self._material)
        out = self._config.out
        held.enter_context(locked(out))
        if not (saved := self._read(out / _FILE)):
            self._write(step=0)  # which marks the folder as a run's
        elif (best := out / "checkpoint").is_dir():  # which no later step may replace
            rename_base(best, self._policy.base_name)
        self._log = held.enter_context(closing(Log(out, self._config.report_to, saved.get("step"))))
        return saved

    def _read(self, file: Path) -> dict[str, Any]:
        """A new run may replace another that never took a step."""
        out = file.parent
        if not file.exists():
            if any(not entry.name.startswith(".") for entry in out.iterdir()):
                raise InputError(f"{out} holds other files and no {_FILE}; set another `out`.")
            return {}
        try:
            saved: dict[str, Any] = torch.load(file, "cpu", weights_only=True)
        except (EOFError, OSError, RuntimeError, pickle.UnpicklingError):
            saved = {}
        if saved.get("version") != _VERSION:
            raise InputError(f"{file} is damaged or of another version; set another `out`.")
        changed = {
            key: both
            for key, both in self._setup.changes_since(saved["setup"]).items()
            if key not in self._config.may_change
        }
        if changed and saved["step"]:
            raise InputError(f"{out} holds another run ({explain(changed)}); set another `out`.")
        return saved if "optimiser" in saved and not changed else {}

    def _write(self, **progress: Any) -> None:
        with drafting(self._config.out / _FILE) as draft, draft.open("wb") as file:
            torch.save({"version": _VERSION, "setup": self._setup.model_dump(), **progress}, file)
