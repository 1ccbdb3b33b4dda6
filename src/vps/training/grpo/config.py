"""The config file of `vps train grpo`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from vps.errors import InputError
from vps.settings import OF_THE_MODEL, Section, Settings, load_settings
from vps.training.config import AdamConfig, RunConfig
from vps.training.rollouts.config import STRATEGY, RewardSettings, RolloutSettings
from vps.training.rows import Role

Mode = Literal["main-only", "reader-only", "joint"]
_ROLES: dict[Mode, tuple[Role, ...]] = {
    "main-only": ("main",),
    "reader-only": ("reader",),
    "joint": ("main", "reader"),
}


class BatchConfig(Section):
    """What one update samples, over all processes."""

    tasks: PositiveInt = 8
    tiles: PositiveInt = 8
    samples: int = Field(8, ge=2)  # K
    drop_uniform: bool = False  # leave out groups whose rewards are all equal
    refills: NonNegativeInt = 0  # further draws to replace them


class LossConfig(Section):
    reader_weight: PositiveFloat = 1.0  # λ
    clip: PositiveFloat = 0.2
    kl: NonNegativeFloat = 0.001
    entropy: float = 0.0  # above zero, a bonus


class OptimiserConfig(AdamConfig):
    learning_rate: PositiveFloat = 1e-5
    weight_decay: NonNegativeFloat = 0.01
    mini_batch: PositiveInt | None = None  # samples for each step; None: one step an update
    pass_tokens: PositiveInt | None = None  # None: 1024 on a CPU, 8192 on a GPU
    max_drift: PositiveFloat = 0.1  # between the sampler's log-probabilities and the trainer's


class ValidationConfig(Section):
    every: NonNegativeInt = 10  # 0: none, and the last update is kept
    tasks: Path | None = None  # None: the validation side of the training data
    tiles: Path | None = None
    max_examples: PositiveInt | None = None  # of each role
    samples: PositiveInt = 1
    temperature: NonNegativeFloat | None = None  # None: greedy for one sample, else the rollouts'


class GrpoConfig(RunConfig):
    stage = "grpo"
    page = "docs/grpo.md"
    may_change = (
        *RunConfig.may_change,
        *("updates", "tasks", "tiles", "validation.tasks", "validation.tiles"),
        *("optimiser.pass_tokens", "optimiser.max_drift"),
    )

    mode: Mode = "joint"
    tasks: Path | None = None
    tiles: Path | None = None
    updates: PositiveInt = 100
    search: Settings = Settings()  # over those that the starting checkpoint was trained with
    batch: BatchConfig = BatchConfig()
    rollouts: RolloutSettings = RolloutSettings()
    reward: RewardSettings = RewardSettings()
    loss: LossConfig = LossConfig()
    optimiser: OptimiserConfig = OptimiserConfig()
    validation: ValidationConfig = ValidationConfig()

    @property
    def roles(self) -> tuple[Role, ...]:
        """Those that are trained."""
        return _ROLES[self.mode]

    def weight(self, role: Role) -> float:
        return self.loss.reader_weight if role == "reader" else 1.0

    def settings(self) -> Settings:
        """Of the policy in both roles, which a frozen reader's prompts and quirks stay out of."""
        settings = self._over_the_checkpoints(OF_THE_MODEL if self.search.reader.name else set())
        own = settings.reader.model_copy(update={"name": None})
        return settings.model_copy(update={"reader": own})

    def trained_settings(self) -> Settings:
        """With what training chose spelled out: a small model would choose otherwise by itself."""
        settings = self.settings()
        steers = "main" in self.roles
        reads = "reader" in self.roles or not self.search.reader.name
        chosen = {
            "strategy": settings.strategy or (STRATEGY if steers else None),
            "reading": settings.reading or ("json" if reads else None),
        }
        return settings.model_copy(update=chosen)

    def frozen_settings(self) -> Settings | None:
        """Of searches with a frozen reader, if one is named."""
        return self._over_the_checkpoints(set()) if self.search.reader.name else None

    def _over_the_checkpoints(self, not_of_reader: set[str]) -> Settings:
        left_out: dict[str, Any] = {"fields": True, "reader": not_of_reader}
        given = self.search.model_dump(exclude_unset=True, exclude=left_out)
        given["model"] = {**given.get("model", {}), "name": self.policy.model}
        return load_settings(**given)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if "main" in self.roles and not self.tasks:
            raise InputError(f"The mode {self.mode} needs `tasks`: questions with their answers.")
        if self.rollouts.replay and self.mode != "joint":
            raise InputError('rollouts.replay trains both roles; set mode = "joint".')
        if "reader" in self.roles and not (self.tiles or self.rollouts.replay):
            raise InputError(f"The mode {self.mode} needs `tiles`: a folder from `vps data tiles`.")
        if self.search.model.name:
            raise InputError("Name the model to train in policy.model, not in search.model.")
        if self.search.reader.name and self.mode == "reader-only":
            raise InputError("The mode reader-only runs no search; leave search.reader.name unset.")
        if self.batch.refills and not self.batch.drop_uniform:
            raise InputError("batch.refills replaces dropped groups; set batch.drop_uniform too.")
        if self.validation.samples > 1 and self.validation.temperature == 0:
            raise InputError("Greedy samples are all alike; leave validation.temperature unset.")
        return self
