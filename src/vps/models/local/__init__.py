"""Models that run in this process."""

from vps.models.local.loading import has_default
from vps.models.local.model import LocalModel
from vps.models.model import Model
from vps.settings import ModelSettings

__all__ = ["has_default", "open_local"]


def open_local(settings: ModelSettings) -> Model:
    """A hub name or a folder; without a name, the largest default that this machine can hold."""
    return LocalModel(settings)
