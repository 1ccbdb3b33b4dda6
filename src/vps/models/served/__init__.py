"""Models on any OpenAI-compatible server."""

from vps.models.model import Model
from vps.models.served.address import locate
from vps.models.served.model import ServedModel
from vps.settings import ModelSettings

__all__ = ["ServedModel", "open_served"]


def open_served(settings: ModelSettings, main: str | None) -> Model:
    """`main` names the main model, whose server alone is given VPS_API_KEY."""
    return ServedModel(locate(settings, main), settings)
