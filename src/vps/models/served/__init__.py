"""Models on any OpenAI-compatible server."""

from vps.models.served.model import ServedModel

__all__ = ["ServedModel"]
