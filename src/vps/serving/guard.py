"""What every request must pass before any of its body is read."""

import base64
import hmac
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vps.models.served.address import is_loopback
from vps.serving.refusals import Refusal

MEGABYTE = 1_000_000
HEALTH = "/health"

_FOR_BROWSERS = {
    "cross-origin-resource-policy": "same-origin",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class Guard:
    """ASGI middleware. `body_limits` gives bytes by the start of a path; the first match counts."""

    app: ASGIApp
    key: str | None
    body_limits: Mapping[str, int]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limits = self.body_limits.items()
        limit = next((size for start, size in limits if scope["path"].startswith(start)), MEGABYTE)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_length(received, limit)  # a chunked body declares no length
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_FOR_BROWSERS)
            await send(message)

        headers = Headers(scope=scope)
        try:
            _check_origin(headers, scope["method"])
            if self.key is None:
                _check_host(headers)
            elif scope["path"] != HEALTH:
                _check_key(headers, self.key)
            _check_length(int(headers.get("content-length", 0)), limit)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send_with_headers)
        else:
            await self.app(scope, receive_within_limit, send_with_headers)


def _check_origin(headers: Headers, method: str) -> None:
    """Browsers send Origin with a script's requests, and Sec-Fetch-Site with all of them."""
    host = headers.get("host", "").lower()
    own = headers.get("origin", f"http://{host}").lower() in (f"http://{host}", f"https://{host}")
    follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_link
    if elsewhere or not own:
        raise Refusal(403, "Web pages from another origin may not use this server.", "other_origin")


def _check_host(headers: Headers) -> None:
    """A page whose own name has been pointed at this machine would pass for the same origin."""
    with suppress(ValueError):
        if is_loopback(urlsplit("//" + headers.get("host", "")).hostname or ""):
            return
    advice = "Call this server localhost or 127.0.0.1, or start it with a key to use another name."
    raise Refusal(403, advice, "other_host")


def _check_key(headers: Headers, key: str) -> None:
    """A browser asks for a password itself, and then sends it with all that its page loads."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = token.strip().encode("latin-1")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(given).partition(b":")[2]
    if not hmac.compare_digest(given, key.encode()):
        advice = "Give this server's key as the API key, or in a browser as the password."
        challenge = {"www-authenticate": 'Basic realm="vps", charset="UTF-8"'}
        raise Refusal(401, advice, "invalid_api_key", headers=challenge)


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        advice = f"The request is over this server's limit of {limit / MEGABYTE:,g} MB."
        raise Refusal(413, advice, "request_too_large")
