"""The `[rollouts]` and `[reward]` sections of a GRPO config."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from vps.settings import Section, Settings

STRATEGY = "grid"  # of the searches, where neither the config nor the checkpoint names one


class RolloutSettings(Section):
    temperature: PositiveFloat = 1.0
    top_p: float = Field(1.0, gt=0, le=1)
    max_tokens: PositiveInt = 1024  # of one reply, where the role's own settings give none
    # A vLLM server's base model, as NAME@URL. Never stored, since an address can hold a password.
    server: str | None = Field(None, exclude=True)
    shared_grids: bool = False  # nested readers are greedy, and a tile is read once for all
    replay: NonNegativeInt = 0  # tiles to take from each question's own grids
    oracle: tuple[str, ...] = ()  # ids of the tasks on which zoom_in shows the gold crop


class RewardSettings(Section):
    answer: NonNegativeFloat = 1.0  # the weight of a right answer
    unfinished: Literal["zero", "scored"] = "zero"
    tool_cost: NonNegativeFloat = 0.0  # for each call
    without_grid: float = Field(1.0, ge=0, le=1)  # a right answer's share if no grid was read
    local: Literal["geometry", "judge"] | None = None  # None: geometry where there are gold boxes
    functions: dict[str, float] = Field(default_factory=dict)  # "file.py:function" and its weight

    def judges_tiles(self, settings: Settings) -> bool:
        return bool(settings.judge.name) and self.local != "geometry"
