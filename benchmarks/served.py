"""The client's own cost against a stand-in server, beside the `openai` SDK used the usual way.

python benchmarks/served.py
"""

import asyncio
import base64
import multiprocessing
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import openai

from vps.geometry import Size
from vps.images import Region, View, open_picture
from vps.models import Message, Request, open_model
from vps.settings import load_settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from standin import completion, standin

SLOTS = 64


class Rendered:
    """A picture whose tile is already encoded, so that only the client is timed."""

    def __init__(self, jpeg):
        self._jpeg = jpeg

    async def jpeg(self, view):
        return self._jpeg


def serve(pipe):
    async def answer(seen):
        await asyncio.sleep(float(seen.text))
        return completion("ok")

    with standin(answer, record=False) as server:
        pipe.send(server.url)
        pipe.recv()


async def with_vps(url, view, jpeg, count, seconds):
    model = open_model(load_settings(model=f"standin@{url}", concurrency=SLOTS), "model")
    message = Message(role="user", parts=(view, str(seconds)))
    request = Request([message], {view.region.source: Rendered(jpeg)})
    await asyncio.gather(*(model.generate(request) for _ in range(count)))


async def with_sdk(url, view, jpeg, count, seconds):
    slots = asyncio.Semaphore(SLOTS)

    async def ask():
        async with slots:
            image = {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"}
            parts = [{"type": "image_url", "image_url": image}]
            parts.append({"type": "text", "text": str(seconds)})
            messages = [{"role": "user", "content": parts}]
            await client.chat.completions.create(model="standin", messages=messages)

    async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
        await asyncio.gather(*(ask() for _ in range(count)))


async def main(url):
    noise = np.random.default_rng(0).integers(90, 130, (1024, 1024, 3), np.uint8)
    with await open_picture(noise) as picture:
        size = Size(1024, 1024)
        view = View(region=Region(source=picture.source.id, page=1, box=size.box), size=size)
        jpeg = await picture.jpeg(view)
    print(f"One tile is {len(jpeg) / 1e3:.0f} kB.")

    start = time.perf_counter()
    await with_vps(url, view, jpeg, SLOTS * 10, 1)
    print(f"{SLOTS} slots at 1 s a request: {10 / (time.perf_counter() - start):.0%} busy")
    for count in (500, 5000):
        await with_vps(url, view, jpeg, count, 0)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{count} requests queued at once: {peak:.0f} MB at the peak")

    costs = {with_vps: [], with_sdk: []}
    for _ in range(3):
        for client, runs in costs.items():
            start = time.process_time()
            await client(url, view, jpeg, 500, 0)
            runs.append((time.process_time() - start) / 500 * 1000)
    ours, theirs = map(statistics.median, costs.values())
    print(f"CPU a request: vps {ours:.2f} ms, SDK {theirs:.2f} ms, ratio {theirs / ours:.1f}")


if __name__ == "__main__":
    near, far = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(far,), daemon=True).start()
    asyncio.run(main(near.recv()))
