"""One exchange with a server, through the `openai` SDK."""

import logging
from dataclasses import replace
from urllib.parse import urlsplit

import httpx2
import openai

from vps.models.served.address import Access, is_loopback
from vps.models.served.faults import Fault, Kind, read_fault

_USUAL = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
# Local servers take any word for a key, and a short word may be part of a true answer.
_SHORTEST_REAL_KEY = 8


class Connection:
    def __init__(self, access: Access) -> None:
        self._access, host = access, urlsplit(access.url).hostname or ""
        here = is_loopback(host) or host in ("0.0.0.0", "::")  # as vLLM prints its own address
        transport = openai.DefaultAsyncHttpxClient(
            follow_redirects=False,  # a redirect would take the images to a host nobody named
            trust_env=not here,  # and so would a proxy
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=1024),
            event_hooks={"request": [self._set_headers]},
        )
        self._client = openai.AsyncOpenAI(
            base_url=access.url,
            api_key="unused",
            default_query=dict(access.query),
            http_client=transport,
            max_retries=0,
            timeout=openai.Timeout(None, connect=10),
        )
        if access.query:
            logging.getLogger("httpx2").addFilter(self._redact_record)  # it logs every URL

    async def exchange(self, path: str, content: bytes | None, plain: bool) -> str:
        """The JSON, or `plain` text, that answers a POST of `content` or a GET. Raises Fault."""
        try:
            # The typed methods would walk through every request to transform it, slowly.
            if content is None:
                response = await self._client.get(path, cast_to=httpx2.Response)
            else:
                response = await self._client.post(path, cast_to=httpx2.Response, content=content)
        except openai.APIStatusError as error:
            response = error.response
        except openai.APIConnectionError as error:
            cause = error.__cause__
            unreachable = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError
            if isinstance(cause, unreachable):
                words = self._access.redact(str(cause) or "timed out")
                raise Fault(Kind.UNREACHABLE, words) from None
            raise Fault(Kind.PASSING, "the connection broke") from None
        fault = read_fault(response.status_code, response.headers, response.text)
        if fault and not (plain and response.is_success):
            raise replace(fault, words=self._access.redact(fault.words))
        return self._access.redact(response.text, _SHORTEST_REAL_KEY)

    async def _set_headers(self, request: httpx2.Request) -> None:
        """The SDK adds what OPENAI_* variables hold, whichever host it talks to."""
        for name in set(request.headers) - _USUAL:
            del request.headers[name]
        request.headers.update(self._access.headers)

    def _redact_record(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._access.redact(record.getMessage()), None
        return True
