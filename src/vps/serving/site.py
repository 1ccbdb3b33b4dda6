"""A guarded FastAPI app, and the socket that it listens on."""

import asyncio
import os
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from vps.errors import InputError
from vps.models.served.address import is_loopback
from vps.serving.guard import HEALTH, Guard
from vps.serving.refusals import handle_errors

_SECONDS_TO_STOP = 1
_OPEN_FILES = 10_000


class Site:
    """Takes its port at once (0: any free one). Add routes to `app`, then call `run`."""

    def __init__(
        self, host: str, port: int, key: str | None, body_limits: Mapping[str, int] | None = None
    ) -> None:
        key = (key or "").strip() or None
        self._socket = _listen(host, port, key)
        address, port = self._socket.getsockname()[:2]
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self.app = FastAPI(openapi_url=None)  # its documentation pages would load from a CDN
        self.app.add_middleware(Guard, key=key, body_limits=body_limits or {})
        self.app.add_api_route(HEALTH, _health, methods=["GET", "HEAD"])
        handle_errors(self.app)

    def run(self) -> None:
        """Serve until Ctrl-C."""
        _allow_many_files()
        config = uvicorn.Config(
            self.app,
            ws="none",
            lifespan="off",
            log_level="error",
            access_log=False,
            timeout_keep_alive=75,  # past the clients' own, or they send into a closing socket
        )
        _Server(config).run([self._socket])


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Hangs up on long requests, which then end as if their clients had left."""

        def hang_up() -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()

        asyncio.get_running_loop().call_later(_SECONDS_TO_STOP, hang_up)
        await super().shutdown(sockets)


async def _health() -> dict[str, str]:
    return {"status": "ok"}


def _allow_many_files() -> None:
    """Each client takes a socket, and each of its pictures two files; macOS allows 256 at first."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):  # it is over the hard limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))


def _listen(host: str, port: int, key: str | None) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"There is no host {host!r}; give --host an address.") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if key is None and not is_loopback(str(address[0])):
        raise InputError(f"Other machines can reach {host}, so set a key in VPS_SERVE_KEY.")
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on {host}:{port} ({cause}); choose another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
