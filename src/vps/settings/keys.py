"""Every setting."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_serializer,
)

from vps.geometry import Frame

Strategy = Literal["grid", "zoom", "direct", "guided", "find"]
ROLES = ("model", "reader", "judge")

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "overlap": 0,
        "margins": False,
        "regions": False,
        "queries": False,
        "strips": False,
        "compaction": False,
        "loop_breaking": False,
    }
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelSettings(Section):
    """One role's model. None leaves a value to the model's family, its provider or its server."""

    name: str | None = None
    api_key_env: str | None = None
    temperature: NonNegativeFloat | None = None
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: PositiveInt | None = None
    thinking: bool | None = None
    pixels: int | None = Field(None, ge=64 * 64)
    frame: Frame | None = None
    context: PositiveInt | None = None
    tool_calls: Literal["native", "text"] | None = None
    concurrency: PositiveInt | None = None
    timeout: PositiveFloat | None = None
    retries: NonNegativeInt = 4
    input_price: NonNegativeFloat | None = None  # for a million tokens
    output_price: NonNegativeFloat | None = None
    extra: dict[str, Any] = {}
    device: str | None = None
    precision: Literal["float32", "bfloat16", "float16", "int8"] | None = None

    @field_serializer("name", when_used="json-unless-none")
    def _without_credentials(self, name: str) -> str:
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", name)


# These go with a model, and the rest with a role.
OF_THE_MODEL = set(ModelSettings.model_fields) - {
    "temperature",
    "top_p",
    "max_tokens",
    "thinking",
    "pixels",
}


# What shapes a model's prompts and views, unlike where it runs. A checkpoint brings only these.
_SHAPE_A_ROLE = {"pixels", "frame", "tool_calls", "thinking"}
_SHAPE_A_SEARCH = {"strategy", "reading", "report", "overlap", "margins", "regions", "queries"}
_SHAPE_A_SEARCH |= {"strips", "compaction", "loop_breaking", "dpi"}


class Limits(Section):
    """Caps for one question."""

    turns: PositiveInt | None = None  # None: the strategy's own
    reader_calls: NonNegativeInt = 400
    tokens: PositiveInt = 1_000_000
    seconds: PositiveFloat = 1800


class Settings(Section):
    model: ModelSettings = ModelSettings()
    reader: ModelSettings = ModelSettings()
    judge: ModelSettings = ModelSettings()
    strategy: Strategy | None = None
    preset: Literal["paper"] | None = None
    concurrency: PositiveInt | None = None
    limits: Limits = Limits()
    # Caps for a whole run, counted over all of its sittings.
    max_cost: NonNegativeFloat | None = None
    max_tokens: NonNegativeInt | None = None
    size: PositiveInt | None = None  # the longer side of the thing to find, in pixels
    check: bool = True  # whether find has each candidate checked on a crop
    # Its usual name is taken by pydantic.
    fields: dict[str, Any] | str | None = Field(None, validation_alias="schema")
    reading: Literal["json", "score"] | None = None
    report: Literal["full", "dense"] = "full"
    thorough: bool = False
    forced_grid: bool = False
    overlap: float = Field(0.1, ge=0, le=0.5)
    margins: bool = True
    regions: bool = True
    queries: bool = True
    strips: bool = True
    compaction: bool = True
    loop_breaking: bool = True
    pages: str | None = Field(None, coerce_numbers_to_str=True)
    dpi: int = Field(300, ge=36, le=2400)
    prompts: dict[str, Path] = {}
    tools: list[str] = []

    def role(self, role: Literal["model", "reader", "judge"]) -> ModelSettings:
        """A role's settings, with what it inherits from the main model and the top level."""
        own: ModelSettings = getattr(self, role)
        values: dict[str, Any] = {"concurrency": self.concurrency}
        if role == "reader":
            values["thinking"] = False  # a thinking reader can spend its budget and say nothing
        if own.name in (None, self.model.name):
            values |= {k: v for k, v in self.model if k in OF_THE_MODEL and v is not None}
        values |= {k: v for k, v in own if k in own.model_fields_set and v is not None}
        return ModelSettings(**values)

    def shaping(self) -> dict[str, Any]:
        """What a model must run with to see what it saw in training, as in a config file."""
        include: dict[str, Any] = dict.fromkeys(_SHAPE_A_SEARCH, True)
        include |= dict.fromkeys(("model", "reader"), _SHAPE_A_ROLE)
        return self.model_dump(mode="json", include=include, exclude_none=True)
