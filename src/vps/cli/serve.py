"""`vps serve`"""

from typing import Annotated

import typer

app = typer.Typer()

HostFlag = Annotated[str, typer.Option(help="Where to listen. Any but loopback needs a key.")]
PortFlag = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
KeyFlag = Annotated[
    str | None, typer.Option(envvar="VPS_SERVE_KEY", help="The key that clients must give.")
]
