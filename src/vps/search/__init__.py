"""The agent loop, its tools and its record. Start reading at `loop.py`."""

from vps.search.agent import Agent
from vps.search.episode import Episode
from vps.search.state import Search

__all__ = ["Agent", "Episode", "Search"]
