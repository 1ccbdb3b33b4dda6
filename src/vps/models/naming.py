"""From the string that names a model to the back end that runs it."""

import re
from typing import Literal

from vps.models.model import Model
from vps.settings import Settings

_ON_SERVER = re.compile(r"(?:(.*?)@)??(https?://.*)", re.IGNORECASE | re.DOTALL)


def split_address(name: str) -> tuple[str, str]:
    """The model and the URL of `NAME@URL`. A part that is left out is empty."""
    on_server = _ON_SERVER.fullmatch(name.strip())
    return (on_server[1] or "", on_server[2]) if on_server else (name, "")


def open_model(settings: Settings, role: Literal["model", "reader", "judge"]) -> Model:
    """A role's model. Nothing is loaded or contacted until `prepare`."""
    own = settings.role(role)
    if own.name and ":" in own.name[2:]:  # a provider or an address; "C:" is only a drive
        from vps.models.served import ServedModel

        return ServedModel(own, main=settings.model.name)
    from vps.models.local import LocalModel

    return LocalModel(own)
