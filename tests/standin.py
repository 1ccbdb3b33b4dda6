"""An OpenAI-compatible server on loopback, whose model is a function.

    with standin(lambda seen: call("zoom_in", boxes=[0, 0, 0.5, 0.5])) as server:
        vps.ask(image, question, model=server.model)

The handler returns text, a `call(...)` or a list of them, a `completion(...)` or a `Raw` reply.
A plain handler runs on a thread and may sleep; an async one is cancelled if its client leaves.
"""

import asyncio
import base64
import inspect
import io
import itertools
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

from PIL import Image

_call_numbers = itertools.count(1)


def parts_of(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(message):
    return "\n".join(part["text"] for part in parts_of(message) if part["type"] == "text")


@dataclass
class Seen:
    """A chat request. The names of `headers` are in lower case."""

    body: dict
    headers: dict
    path: str

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def text(self):
        return "\n".join(map(text_of, self.messages))

    @property
    def tools(self):
        """The names of the tools on offer."""
        return [tool["function"]["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self):
        """The text of each tool message."""
        return [text_of(message) for message in self.messages if message["role"] == "tool"]

    @property
    def image_urls(self):
        parts = (part for message in self.messages for part in parts_of(message))
        return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]

    @cached_property
    def images(self):
        """As PIL images, which are decoded only when their pixels are used."""
        return [
            Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
            for url in self.image_urls
        ]

    @property
    def tokens(self):
        """The prompt's length: four characters or 32 × 32 pixels are one token."""
        pixels = sum(image.width * image.height for image in self.images)
        return len(self.text) // 4 + pixels // 1024 + 1


@dataclass
class Raw:
    """A reply exactly as given; a body that is not text is sent as JSON. Status 0 hangs up."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def error(status, message, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def call(name, arguments=None, /, **named):
    """A tool call. Give `arguments` as text to send exactly that."""
    function = {"name": name, "arguments": json.dumps(named) if arguments is None else arguments}
    return {"id": f"call_{next(_call_numbers)}", "type": "function", "function": function}


def completion(text=None, *, calls=(), finish=None, usage=None, chances=None, **fields):
    """A whole reply. `usage` is (input, output) tokens; `chances` maps the likeliest first
    tokens to their probabilities; `fields` join the message, such as `reasoning="..."`."""
    message = {"role": "assistant", "content": text, **fields}
    if calls:
        message["tool_calls"] = list(calls)
    choice = {"index": 0, "message": message}
    choice["finish_reason"] = finish or ("tool_calls" if calls else "stop")
    if chances:
        top = [{"token": token, "logprob": math.log(p)} for token, p in chances.items()]
        choice["logprobs"] = {"content": [{**top[0], "top_logprobs": top}]}
    body = {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]}
    if usage:
        body["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return Raw(200, body)


class Server:
    def __init__(self, handler, name, record, listing):
        self.name, self.url = name, ""
        self.seen = []  # every chat request, if recording
        self.lookups = []  # the headers of every request for the list of models
        self.count = self.in_flight = self.peak = 0  # chat requests
        self.failure = None  # the handler's first exception, raised again when the server stops
        self._handler, self._record, self._listing = handler, record, listing
        self._threads = ThreadPoolExecutor(512)

    @property
    def model(self):
        return f"{self.name}@{self.url}"

    @property
    def requests(self):
        """The bodies of `seen`."""
        return [seen.body for seen in self.seen]

    async def _converse(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {k.lower(): v for k, _, v in (line.partition(": ") for line in lines)}
                content = await reader.readexactly(int(headers.get("content-length", 0)))
                answering = asyncio.create_task(self._route(start.split()[1], headers, content))
                leaving = asyncio.create_task(reader.read(1))
                await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
                answering.cancel()
                leaving.cancel()
                await asyncio.wait([leaving])
                if not (reply := await answering).status:
                    break
                writer.write(_encode(reply))
        writer.close()

    async def _route(self, path, headers, content):
        route = path.partition("?")[0]
        if route == "/v1/models":
            self.lookups.append(headers)
            return self._listing
        if route != "/v1/chat/completions":
            return Raw(404, {"detail": "Not Found"})
        seen = Seen(json.loads(content), headers, path)
        if self._record:
            self.seen.append(seen)
        self.count += 1
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            return await self._answer(seen)
        except Exception as failure:
            self.failure = self.failure or failure
            return error(400, f"The stand-in's handler raised {failure!r}")
        finally:
            self.in_flight -= 1

    async def _answer(self, seen):
        if inspect.iscoroutinefunction(self._handler):
            said = self._handler(seen)
        else:
            said = await asyncio.wrap_future(self._threads.submit(self._handler, seen))
        if inspect.isawaitable(said):
            said = await said
        if isinstance(said, Raw):
            return said
        usage = seen.tokens, len(str(said)) // 4 + 1
        if isinstance(said, str):
            return completion(said, usage=usage)
        return completion(calls=[said] if isinstance(said, dict) else said, usage=usage)


def _encode(reply):
    is_text = isinstance(reply.body, str)
    content = (reply.body if is_text else json.dumps(reply.body)).encode()
    kind = "text/plain" if is_text else "application/json"
    headers = {"Content-Type": kind, "Content-Length": len(content), **reply.headers}
    lines = [f"HTTP/1.1 {reply.status} Reply", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + content


@contextmanager
def standin(handler, *, name="standin", record=True, context=None, listing=None):
    """Serve `handler` as `name`. /v1/models tells `context`, or gives the `Raw` reply `listing`."""
    entry = {"id": name, "object": "model"} | ({"max_model_len": context} if context else {})
    server = Server(handler, name, record, listing or Raw(200, {"object": "list", "data": [entry]}))
    loop, stop, ready = asyncio.new_event_loop(), asyncio.Event(), threading.Event()

    async def serve():
        listener = await asyncio.start_server(
            server._converse, "127.0.0.1", 0, backlog=1024, limit=2**24
        )
        server.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"
        ready.set()
        await stop.wait()
        listener.close()

    def run():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(serve())

    thread = threading.Thread(target=run, name="standin", daemon=True)
    thread.start()
    ready.wait()
    try:
        yield server
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        server._threads.shutdown(wait=False, cancel_futures=True)
        if server.failure:
            raise server.failure
