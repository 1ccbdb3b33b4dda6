"""The config file of `vps train sft`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from vps.settings import Section
from vps.training.logs import Tracker
from vps.training.policy import PolicyConfig


class OptimiserConfig(Section):
    learning_rate: PositiveFloat = 1e-4
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup: float = Field(0.03, ge=0, lt=1)  # as a share of the steps
    weight_decay: NonNegativeFloat = 0
    max_norm: PositiveFloat = 1
    pass_tokens: PositiveInt = 2048  # a longer example gets a pass of its own
    passes: PositiveInt = 4  # for each step, over all processes


class ValidationConfig(Section):
    every: PositiveInt = 100
    max_examples: NonNegativeInt = 200  # of each role


class SftConfig(Section):
    data: list[Path] = Field(min_length=1)
    out: Path
    epochs: PositiveFloat = 2
    max_tokens: PositiveInt = 32_768
    seed: int = Field(42, ge=0, lt=2**32)
    save_every: PositiveInt = 50
    log_every: PositiveInt = 5
    report_to: tuple[Tracker, ...] = ()
    policy: PolicyConfig
    optimiser: OptimiserConfig = OptimiserConfig()
    validation: ValidationConfig = ValidationConfig()
