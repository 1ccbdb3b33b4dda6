"""Expected failures, sorted by whose fault they are. Each message is one sentence for a user."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class VpsError(Exception):
    """A failure that is no bug. Its message names the cause and, where there is one, the fix."""


class InputError(VpsError):
    """The user's file, setting or installation is at fault."""


class Outage(VpsError):
    """The model could not be used at all, so this says nothing about how well it answers."""


class PromptCut(Outage):
    """The server answered a request of which it had kept only `counted` tokens."""

    def __init__(self, message: str, counted: int) -> None:
        super().__init__(message)
        self.counted = counted


class ModelFailure(VpsError):
    """The model was reached, and failed at this request."""


class ContextOverflow(ModelFailure):
    """The request was too long; `limit` is the context in tokens, where the server told it."""

    def __init__(self, message: str, limit: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class TooManyImages(ModelFailure):
    """The request held more images than `limit`, which is None where the server did not tell."""

    def __init__(self, message: str, limit: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit


@contextmanager
def writing(path: Path, fix: str = "choose another place") -> Iterator[None]:
    """Turns a failed write into one sentence."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror or error}); {fix}.") from None


def require_extra(extra: str, *modules: str, needed_by: str, otherwise: str = "") -> None:
    if not all(map(find_spec, modules)):
        # Installing into this Python finds the package there, and fetches only what the extra
        # adds. Any other would ask a registry for the name. Environments made by uv have no pip.
        python, package = shlex.quote(sys.executable), f"'visual-parallel-search[{extra}]'"
        install = f"uv pip install {package} --python {python}"
        if find_spec("pip"):
            install = f"{python} -m pip install {package}"
        raise InputError(f"{needed_by} needs the {extra} extra: {install}{otherwise}.")
