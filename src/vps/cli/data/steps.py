"""What the steps of `vps data` share: flags, and what they say when they end."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from vps.cli.console import out, remarks

if TYPE_CHECKING:
    from vps.supervision.manifest import Manifest

NAMED = "a model, or a config file that names one"

ValidationFlag = Annotated[
    float, Option(min=0, max=1, help="The share held out, where tasks have no split column.")
]
DecimalsFlag = Annotated[
    int, Option(min=0, max=3, help="Round readers' boxes outward to this many places of a tile.")
]


def conclude(manifest: "Manifest", folder: Path, needs: str = "") -> None:
    """Prints the counts, and exits with 1 if some tasks are still to do.

    A step that makes examples says what it `needs`, and fails too if it made none.
    """
    out.print(str(manifest))
    if needs and not manifest.unfinished and not any(manifest.kept.values()):
        remarks.print(f"No example was made; {folder / 'manifest.json'} lists each row. {needs}")
        raise Exit(1)
    remarks.print(f"Wrote {folder}.")
    if manifest.unfinished:
        first = manifest.unfinished[0]
        remarks.print(f"The same command tries the rest again. {first.id}: {first.reason}")
        raise Exit(1)
