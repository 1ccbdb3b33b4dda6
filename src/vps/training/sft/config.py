"""The config file of `vps train sft`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from vps.settings import Section
from vps.training.config import AdamConfig, RunConfig


class OptimiserConfig(AdamConfig):
    beta2 = 0.98  # at 0.999, the first large gradients damp the next thousand steps
    learning_rate: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup: float = Field(0.03, ge=0, lt=1)  # as a share of the steps
    pass_tokens: PositiveInt = 2048  # a longer example gets a pass of its own
    passes: PositiveInt = 4  # for each step, over all processes


class ValidationConfig(Section):
    every: NonNegativeInt = 100  # 0: none
    max_examples: PositiveInt = 200  # of each role


class SftConfig(RunConfig):
    stage = "sft"
    page = "docs/training.md"
    may_change = (*RunConfig.may_change, "save_every", "log_every", "validation.max_examples")

    data: list[Path] = Field(min_length=1)
    epochs: PositiveFloat = 2
    max_tokens: PositiveInt = 32_768
    save_every: PositiveInt = 50
    log_every: PositiveInt = 5
    optimiser: OptimiserConfig = OptimiserConfig()
    validation: ValidationConfig = ValidationConfig()
