"""Models that run in this process."""

from vps.models.local.loading import has_default
from vps.models.local.model import LocalModel

__all__ = ["LocalModel", "has_default"]
