"""What `import vps` offers."""

from vps.api.agent import Agent, ask, find
from vps.api.result import Result

__all__ = ["Agent", "Result", "ask", "find"]
