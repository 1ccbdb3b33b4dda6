"""The OpenAI-compatible server, the MCP server and the pages."""
