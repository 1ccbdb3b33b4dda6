"""Routes behind the viewer: the live page of `vps serve`, and the traces and runs of `vps view`."""

from vps.serving.pages.live import BODY_LIMITS, live_router

__all__ = ["BODY_LIMITS", "live_router"]
