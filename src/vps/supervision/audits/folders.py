"""An audit's output folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vps.storage import locked, writing
from vps.supervision.manifest import Setup
from vps.supervision.steps import claim


@contextmanager
def audit_folder(out: Path, step: str) -> Iterator[None]:
    """Refuses a folder that holds anything but an earlier audit of this kind."""
    with locked(out):
        claim(out, Setup(step=step))
        with writing(out):
            (out / ".journal.jsonl").touch()  # or `claim` would take the folder for an unused one
        yield
