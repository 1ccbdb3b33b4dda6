"""The OpenAI-compatible API. Start reading at `routes.py`."""

from vps.serving.chat.routes import chat_router

__all__ = ["chat_router"]
