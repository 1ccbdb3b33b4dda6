"""`vps serve`"""

from typing import Annotated

import typer

from vps.cli.console import remarks
from vps.cli.flags import SEARCH, Flags, with_flags
from vps.errors import Outage, require_extra

app = typer.Typer()

HostFlag = Annotated[str, typer.Option(help="Where to listen. Any but loopback needs a key.")]
PortFlag = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
KeyFlag = Annotated[
    str | None, typer.Option(envvar="VPS_SERVE_KEY", help="The key that clients must give.")
]


@app.command()
@with_flags(*SEARCH)
def serve(
    flags: Flags,
    host: HostFlag = "127.0.0.1",
    port: PortFlag = 8080,
    key: KeyFlag = None,
    max_requests: Annotated[
        int, typer.Option(min=1, help="Requests in progress; one more gets 429.")
    ] = 64,
    max_body: Annotated[int, typer.Option(min=1, help="The largest request, in MB.")] = 100,
) -> None:
    """Serve the search as an OpenAI-compatible API, and as a web page."""
    require_extra("serve", "fastapi", "uvicorn", needed_by="vps serve")
    from vps.api import Agent
    from vps.background import wait
    from vps.serving.chat import chat_router
    from vps.serving.guard import MEGABYTE
    from vps.serving.pages import BODY_LIMITS, live_router
    from vps.serving.site import Site
    from vps.serving.traffic import Admission

    agent = Agent(**flags)
    site = Site(host, port, key, {"/v1/": max_body * MEGABYTE} | BODY_LIMITS)
    try:
        wait(agent.prepare())
    except Outage as outage:
        if agent.main.in_process:
            raise
        remarks.print(str(outage))  # its server may only be slower to start than this one
    agent.spending()  # refuses a cap on cost without prices now, and not at every request
    admission = Admission(max_requests)
    site.app.include_router(chat_router(agent, admission))
    site.app.include_router(live_router(agent, admission))
    remarks.print(f"Serving {agent.main.name}.")
    remarks.print(f"The page is at {site.url} and the API is at {site.url}/v1")
    site.run()
