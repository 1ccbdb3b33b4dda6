"""Every setting, and how flags, the environment and a TOML file combine into them."""

from vps.settings.keys import (
    OF_THE_MODEL,
    ROLES,
    Limits,
    ModelSettings,
    Section,
    Settings,
    Strategy,
)
from vps.settings.loading import (
    explain,
    load_settings,
    merge,
    read_assignment,
    read_config,
    read_toml,
)
from vps.settings.trained import TRAINED, model_folder, read_trained

__all__ = [
    "OF_THE_MODEL",
    "ROLES",
    "TRAINED",
    "Limits",
    "ModelSettings",
    "Section",
    "Settings",
    "Strategy",
    "explain",
    "load_settings",
    "merge",
    "model_folder",
    "read_assignment",
    "read_config",
    "read_toml",
    "read_trained",
]
