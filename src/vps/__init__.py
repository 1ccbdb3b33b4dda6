"""Visual Parallel Search: questions about images too large for a model to see."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vps.api import Agent, Result, ask, find
    from vps.errors import InputError, VpsError
    from vps.geometry import Box
    from vps.models import FunctionModel, Message
    from vps.search import Episode, Search

__all__ = [
    "Agent",
    "Box",
    "Episode",
    "FunctionModel",
    "InputError",
    "Message",
    "Result",
    "Search",
    "VpsError",
    "ask",
    "find",
]


_HOMES = {
    "errors": ["InputError", "VpsError"],
    "geometry": ["Box"],
    "models": ["FunctionModel", "Message"],
    "search": ["Episode", "Search"],
    "api": ["Agent", "Result", "ask", "find"],
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `vps --help` loads none of this."""
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"vps.{home}"), name)
    raise AttributeError(f"module 'vps' has no attribute {name!r}")
