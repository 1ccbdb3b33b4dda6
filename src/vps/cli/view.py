"""`vps view`"""

import os
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from vps.cli.console import out, remarks
from vps.cli.serve import HostFlag, KeyFlag, PortFlag
from vps.errors import InputError, require_extra

app = typer.Typer()


@app.command()
def view(
    run_or_trace: Annotated[Path, typer.Argument(help="A run folder, or a trace from vps ask.")],
    second: Annotated[Path | None, typer.Argument(help="Another, to put beside it.")] = None,
    images: Annotated[
        Path | None, typer.Option(help="Where the pictures are, if they have moved.")
    ] = None,
    host: HostFlag = "127.0.0.1",
    port: PortFlag = 0,
    key: KeyFlag = None,
    browser: Annotated[bool, typer.Option(help="Open the page, when run on a terminal.")] = True,
) -> None:
    """Replay a search or browse a run, in a web browser."""
    require_extra("serve", "fastapi", "uvicorn", needed_by="vps view")
    from vps.serving.pages.browse import browse_router
    from vps.serving.pages.records import read_run
    from vps.serving.site import Site

    if images and not images.is_dir():
        raise InputError(f"There is no folder {images}; check --images.")
    router = browse_router([read_run(path) for path in (run_or_trace, second) if path], images)
    site = Site(host, port, key)
    site.app.include_router(router)
    out.print(site.url)
    remarks.print("Press Ctrl-C to stop.", style="dim")
    # Without a screen, Python would start a text browser on this very terminal.
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    if browser and has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[site.url], daemon=True).start()
    site.run()
