"""What every step of `vps data` says when it ends."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from vps.cli.console import out, remarks

if TYPE_CHECKING:
    from vps.supervision.manifest import Manifest


def conclude(manifest: "Manifest", folder: Path) -> None:
    """Prints the counts, and exits with 1 if some tasks are still to do."""
    out.print(str(manifest))
    remarks.print(f"Wrote {folder}.")
    if manifest.unfinished:
        first = manifest.unfinished[0]
        remarks.print(f"The same command tries the rest again. {first.id}: {first.reason}")
        raise typer.Exit(1)
