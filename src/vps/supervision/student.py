"""The model that data is made for. Its family and settings are known without loading it."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from vps.errors import InputError
from vps.images import Picture
from vps.models import FunctionModel, Model, Request, family_of
from vps.models.function import Said
from vps.models.local.checkpoints import cached_folder, find_checkpoint
from vps.search import Agent, Search
from vps.search.episode import Event
from vps.search.pages import list_pages
from vps.search.prompting import Prompts
from vps.settings import Settings
from vps.tasks import Task


class Student(BaseModel):
    """What a model trained on the data must run with, to see what it saw in training."""

    name: str
    settings: dict[str, Any]  # as in a config file, with no model's name, key or address
    prompts: dict[str, str]  # the text of every template

    @classmethod
    def of(cls, agent: Agent) -> "Student":
        prompts = Prompts(agent.settings.prompts).texts
        return cls(name=agent.main.name, settings=agent.settings.shaping(), prompts=prompts)


def student_agent(settings: Settings) -> Agent:
    """An agent that cuts views and writes prompts as the student will, and loads nothing.

    It uses grids and JSON readers unless told otherwise.
    """
    if not settings.model.name:
        raise InputError("Name the model that the data is for, with --model or in --config.")
    chosen = {"strategy": settings.strategy or "grid", "reading": settings.reading or "json"}
    settings = settings.model_copy(update=chosen)
    return Agent(settings, main=_stand_in(settings, "model"), reader=_stand_in(settings, "reader"))


async def begin(
    agent: Agent, task: Task, picture: Picture, on_event: Callable[[Event], None] | None = None
) -> Search:
    """A search of `task` that the caller steers."""
    pages = await list_pages([picture], task.question)
    return agent.begin(task.question, task.options, [picture], pages, on_event=on_event)


def _stand_in(settings: Settings, role: Literal["model", "reader"]) -> Model:
    own = settings.role(role)
    shown_name = own.model_dump(mode="json")["name"]
    name, config = str(own.name), _config(str(own.name))
    family = family_of(config.get("model_type") or name.partition("@")[0])
    model = FunctionModel(_silent, name=shown_name, family=family)
    longest = config.get("text_config", config).get("max_position_embeddings")
    model.settings, model.context = own, min(filter(None, (own.context, longest)), default=None)
    return model


def _config(name: str) -> dict[str, Any]:
    """The config.json of a model whose files are here. Of any other, only the name is known."""
    served = ":" in name[2:]
    if served or not (Path(name).expanduser().is_dir() or cached_folder(name)):
        return {}
    return find_checkpoint(name, threading.Event()).config


def _silent(request: Request) -> Said:
    raise RuntimeError("a student that was not loaded cannot reply")
