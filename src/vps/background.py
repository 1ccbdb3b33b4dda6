"""One event loop on a thread of its own.

Connections and request limits live on it, so callers share them whichever loop they come from,
and blocking calls work even inside a notebook, whose own loop is already running.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent import futures
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process: a fork inherits no threads


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="vps", daemon=True).start()
        return _loops[os.getpid()]


async def shared(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on the shared loop. Cancelling the caller cancels the work."""
    if asyncio.get_running_loop() is _loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop()))


def wait(work: Coroutine[Any, Any, T]) -> T:
    """Block until `work` is done. Ctrl-C cancels it, and lets it clean up before raising."""
    ended = threading.Event()

    async def run() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(run(), _loop())
    try:
        while not futures.wait([future], timeout=0.2).done:
            pass  # an endless wait can miss Ctrl-C, when another thread or Windows takes the signal
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        ended.wait(timeout=5)
        raise
