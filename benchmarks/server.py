"""What `vps serve` adds to a search, and how it stands up to load, with a stand-in model.

python benchmarks/server.py [delay] [crowd] [memory]
"""

import asyncio
import io
import multiprocessing
import statistics
import sys
import time
from pathlib import Path

import httpx2
import numpy as np
import openai
import psutil
from PIL import Image

import vps

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from running import marked, seeker, user, vps_serve
from sight import record
from standin import call, standin

CLIENTS = 50


async def slow(seen):
    """One second a call: a 4×4 grid, a zoom and the answer."""
    await asyncio.sleep(1)
    if not seen.tools:
        return record()
    turns = [call("grid_search", n=4), call("zoom_in", boxes=[0.4, 0.4, 0.5, 0.5]), "Answer: done"]
    return turns[len(seen.results)]


def photo_8k():
    """With enough grain to weigh what a photograph does."""
    random = np.random.default_rng(0)
    coarse = Image.fromarray(random.integers(0, 240, (270, 480, 3), np.uint8))
    grain = random.integers(0, 16, (4320, 7680, 1), np.uint8)
    file = io.BytesIO()
    Image.fromarray(np.asarray(coarse.resize((7680, 4320))) + grain).save(file, "JPEG", quality=90)
    return file.getvalue()


async def timed(work):
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def ask(client, image):
    reply = await client.chat.completions.create(model="vps", messages=[user("Which?", image)])
    return reply.choices[0].message.content


async def delay(model, running, client):
    image, agent = photo_8k(), vps.Agent(model)
    pairs = [
        (await timed(agent.ask(image, "Which?")), await timed(ask(client, image)))
        for _ in range(10)
    ]
    direct, served = map(statistics.median, zip(*pairs[1:], strict=True))
    print(f"An 8K JPEG of {len(image) / 1e6:.0f} MB, medians of 9:", end=" ")
    print(f"{direct:.2f} s in Python, {served:.2f} s served, {served / direct:.3f}×")


async def crowd(model, running, client):
    images = [marked(n, (3840, 2160), (3000, 1800, 3100, 1900)) for n in range(CLIENTS)]
    started, waits, sizes = time.perf_counter(), [], []
    asking = asyncio.gather(*(ask(client, image) for image in images))
    async with httpx2.AsyncClient() as monitor:
        while not asking.done():
            waits.append(await timed(monitor.get(f"{running.url}/health")))
            sizes.append(psutil.Process(running.process.pid).memory_info().rss)
            await asyncio.sleep(0.05)
    right = sum(reply == f"It is **{n}**." for n, reply in enumerate(asking.result()))
    seconds, median = time.perf_counter() - started, statistics.median(waits)
    print(f"{right} of {CLIENTS} clients got their own 4K image's answer in {seconds:.0f} s;")
    print(f"the server took at most {max(sizes) / 1e6:.0f} MB;")
    print(f"the health check took {median * 1e3:.0f} ms (median), {max(waits) * 1e3:.0f} at worst")


async def memory(model, running, client):
    async def ask_ten(first):
        for number in range(first, first + 10):  # no two images are alike
            await ask(client, marked(number % 64, (320 + number // 64, 240), (250, 180, 290, 220)))

    process = psutil.Process(running.process.pid)
    for done in range(0, 1000, 100):
        await asyncio.gather(*map(ask_ten, range(done, done + 100, 10)))
        megabytes = process.memory_info().rss / 1e6
        print(f"After {done + 100} requests: {megabytes:.0f} MB, {process.num_fds()} open files")


def serve_model(handler, pipe):
    with standin(handler, record=False) as server:
        pipe.send(server.model)
        pipe.recv()


async def measure(job, handler):
    pipe, other_end = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=serve_model, args=(handler, other_end), daemon=True).start()
    model = pipe.recv()
    with vps_serve("-m", model) as running:
        async with running.client(openai.AsyncOpenAI) as client:
            await job(model, running, client)
    pipe.send("stop")


if __name__ == "__main__":
    for job, handler in {delay: slow, crowd: seeker, memory: seeker}.items():
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            asyncio.run(measure(job, handler))
