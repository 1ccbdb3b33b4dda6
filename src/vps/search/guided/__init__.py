"""The guided strategy: a fixed procedure over the same two tools. Start at `controller.py`."""

from vps.search.guided.controller import GuidedController

__all__ = ["GuidedController"]
