"""Messages and the models that answer them: served, in this process, or a plain function."""

from vps.models.families import Family, family_of
from vps.models.function import FunctionModel
from vps.models.messages import Message, Reply, Request, ToolCall, ToolSpec, Usage
from vps.models.model import Model, seed_of
from vps.models.naming import open_model

__all__ = [
    "Family",
    "FunctionModel",
    "Message",
    "Model",
    "Reply",
    "Request",
    "ToolCall",
    "ToolSpec",
    "Usage",
    "family_of",
    "open_model",
    "seed_of",
]
