"""The MCP server. Start reading at `server.py`."""

from vps.serving.mcp.roots import Roots
from vps.serving.mcp.server import mcp_server

__all__ = ["Roots", "mcp_server"]
