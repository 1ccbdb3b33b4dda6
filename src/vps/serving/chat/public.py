"""Downloads on a client's behalf, which may reach only the public internet."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx2

from vps.errors import InputError

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not public, though `is_global` says so in some versions of Python, or in all.
_SPECIAL = [ip_network("192.0.0.0/24"), ip_network("168.63.129.16")]  # the latter is Azure's host


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if carried := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(carried)
        return address in _GLOBAL_UNICAST and address.is_global
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


async def look_up(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


class PublicTransport(httpx2.AsyncBaseTransport):
    """Sees each redirect as a request of its own, and connects to the very address that it checked,
    so a name cannot answer one way for the check and another for the connection."""

    def __init__(
        self,
        resolve: Callable[[str], Awaitable[list[str]]] = look_up,
        network: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        self._resolve = resolve
        # Connections are pooled by address, and one verified for a name must serve no other.
        unpooled = httpx2.Limits(max_keepalive_connections=0)
        self._network = network or httpx2.AsyncHTTPTransport(limits=unpooled)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.url.scheme not in ("http", "https"):
            raise InputError("The image's URL leads away from the web; send it as a data: URL.")
        host = request.url.raw_host.decode()
        try:
            addresses = list(dict.fromkeys(await self._resolve(host)))
        except OSError:
            addresses = []
        # One sentence for both, or it would tell which private names exist.
        if not addresses or not all(is_public(ip_address(address)) for address in addresses):
            raise InputError(
                f"{host or 'That URL'} is no public address; send the image as a data: URL."
            )
        for address in addresses[:-1]:
            try:
                return await self._send(request, address)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await self._send(request, addresses[-1])

    async def aclose(self) -> None:
        await self._network.aclose()

    async def _send(self, request: httpx2.Request, address: str) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": request.url.raw_host.decode()},
        )
        return await self._network.handle_async_request(pinned)
