"""From the string that names a model to the back end that runs it."""

from typing import Literal

from vps.models.model import Model
from vps.settings import Settings


def open_model(settings: Settings, role: Literal["model", "reader", "judge"]) -> Model:
    """A role's model. Nothing is loaded or contacted until `prepare`."""
    own = settings.role(role)
    if own.name and ":" in own.name[2:]:  # a provider or an address; "C:" is only a drive
        from vps.models.served import ServedModel

        return ServedModel(own, main=settings.model.name)
    from vps.models.local import LocalModel

    return LocalModel(own)
