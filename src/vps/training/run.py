"""A run's folder: its lock, its log, its checkpoints, and what a killed run resumes from."""

import hashlib
import logging
import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import BaseModel

from vps.errors import InputError
from vps.models.local.lineage import Lineage, Pool
from vps.settings import Settings
from vps.storage import differences, digest, drafting, explain, locked, sha256_of
from vps.training import processes
from vps.training.checkpoints import save_checkpoint
from vps.training.config import RunConfig
from vps.training.logs import Log
from vps.training.optimiser import Optimiser
from vps.training.policy import Policy

log = logging.getLogger(__name__)

_FILE = "resume.pt"
_VERSION = 1
_ADDRESS = re.compile(r"@?https?://.*", re.IGNORECASE)


class Material(NamedTuple):
    """What a run learns from."""

    digest: str  # of the data, wherever it lies
    pools: list[Pool]
    settings: Settings  # of the search
    prompts: Mapping[str, str]
    functions: Sequence[str] = ()  # the user's rewards and tools, as FILE:NAME


class _Setup(BaseModel, extra="allow"):
    """What must stay the same for a run to be resumed. The config's keys are its other fields."""

    base_weights: str
    starting_weights: str
    data: str
    code: str
    prompts: Mapping[str, str]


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
        self._setup = self._describe()  # in the leader alone, as it reads all the base weights
        out = self._config.out
        held.enter_context(locked(out))
        if not (saved := self._read(out / _FILE)):
            self._write(step=0)  # which marks the folder as a run's
        self._log = held.enter_context(closing(Log(out, self._config.report_to, saved.get("step"))))
        return saved

    def _describe(self) -> _Setup:
        config, policy, material = self._config, self._policy, self._material
        weights = hashlib.sha256()
        for vector in self.optimiser.vectors:
            weights.update(vector.cpu().numpy().data)
        return _Setup(
            base_weights=_content_of(policy.base.folder.glob("*.safetensors")),
            starting_weights=weights.hexdigest(),
            data=material.digest,
            code=_content_of(Path(name.rpartition(":")[0]) for name in material.functions),
            prompts=material.prompts,
            **config.model_dump(mode="json", exclude={"data"}),
        )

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
            for key, both in differences(_Setup(**saved["setup"]), self._setup).items()
            if key not in self._config.may_change and not _moved(key, *both)
        }
        if changed and saved["step"]:
            raise InputError(f"{out} holds another run ({explain(changed)}); set another `out`.")
        return saved if "optimiser" in saved and not changed else {}

    def _write(self, **progress: Any) -> None:
        with drafting(self._config.out / _FILE) as draft, draft.open("wb") as file:
            torch.save({"version": _VERSION, "setup": self._setup.model_dump(), **progress}, file)


def _content_of(files: Iterable[Path]) -> str:
    return digest(sorted(map(sha256_of, files)))


def _moved(key: str, before: Any, now: Any) -> bool:
    """Whether a judge or a frozen reader is the same model at another address."""
    return key.endswith(".name") and _ADDRESS.sub("", str(before)) == _ADDRESS.sub("", str(now))
