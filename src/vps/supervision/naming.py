"""What --teacher and --verifier take: a model string, or a config file that names a model."""

from pathlib import Path
from typing import Any

from vps.errors import InputError
from vps.models import open_model
from vps.search import Agent
from vps.settings import Settings, load_settings, read_config


def settings_of(name: str, **flags: Any) -> Settings:
    if not name.lower().endswith(".toml"):
        return load_settings(model=name, **flags)
    if "config" in flags:
        raise InputError(f"{name} is the teacher's config already; leave out --config.")
    config = Path(name).expanduser()
    # Given as a flag, so that VPS_MODEL does not replace it: that is the student.
    if not (model := read_config(config).get("model")):
        raise InputError(f"{config} names no model; give it a [model] table with a name.")
    return load_settings(config, model=model, **flags)


def labellers(
    teacher: str | None, verifier: str | None, concurrency: int | None = None
) -> dict[str, Agent]:
    """Those that are named, by part. Only the first one's server is given VPS_API_KEY."""
    agents: dict[str, Agent] = {}
    for part, name in {"teacher": teacher, "verifier": verifier}.items():
        if not name:
            continue
        settings, model = settings_of(name, strategy="grid", concurrency=concurrency), None
        if first := agents.get("teacher"):
            roles = {"model": first.settings.model, "reader": settings.role("reader")}
            model = open_model(settings.model_copy(update=roles), "reader")
        agents[part] = Agent(settings, main=model, reader=model)
    return agents
