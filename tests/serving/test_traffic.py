"""Many clients, too many clients, and clients that leave."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import psutil
import pytest
from running import marked, number_in, seeker, user, vps_serve
from standin import call


def small(number):
    return marked(number, (300, 200), (240, 160, 270, 190))


async def for_ever(seen):
    await asyncio.Event().wait()


def stalls_on_tiles(seen):
    return call("grid_search", n=3) if seen.tools else for_ever(seen)


async def ask(client, *content, **fields):
    return await client.chat.completions.create(model="vps", messages=[user(*content)], **fields)


async def test_fifty_clients_each_get_their_own_answer(served, model):
    async with served.client(openai.AsyncOpenAI) as client, httpx2.AsyncClient() as monitor:
        asking = asyncio.gather(*(ask(client, "Which number?", small(n)) for n in range(50)))
        while not asking.done():
            assert (await monitor.get(f"{served.url}/health", timeout=5)).is_success
            await asyncio.sleep(0.1)
    replies = [reply.choices[0].message.content for reply in asking.result()]
    assert replies == [f"It is **{n}**." for n in range(50)]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_that_leaves_cancels_its_search(served, model, eventually, stream):
    async def listen(client):
        async with await ask(client, "What?", small(1), stream=stream) as chunks:
            async for _ in chunks:
                pass

    model.handler = stalls_on_tiles
    async with served.client(openai.AsyncOpenAI) as client:
        asking = asyncio.create_task(listen(client))
        await asyncio.to_thread(eventually, lambda: model.server.in_flight == 9)
        asking.cancel()
        await asyncio.to_thread(eventually, lambda: model.server.in_flight == 0)
    await asyncio.sleep(0.3)
    assert len(model.server.seen) == 10


@pytest.fixture(scope="module")
def narrow(_behind):
    with vps_serve("-m", _behind.server.model, "--max-requests", 2, "--concurrency", 2) as running:
        yield running


def test_overload_gets_429_and_passes(narrow, model, eventually):
    model.handler = for_ever
    create = narrow.client().chat.completions.create
    streams = [create(model="vps", messages=[user("Hello")], stream=True) for _ in range(2)]
    with pytest.raises(openai.RateLimitError) as refusal:
        create(model="vps", messages=[user("What?", small(1))])
    assert refusal.value.response.headers["retry-after"] == "1"
    assert httpx2.get(f"{narrow.url}/health").is_success
    eventually(lambda: model.server.in_flight == 2)
    for stream in streams:
        stream.close()
    eventually(lambda: model.server.in_flight == 0)
    model.handler = seeker
    create = narrow.client(max_retries=3).chat.completions.create
    assert "7" in create(model="vps", messages=[user("What?", small(7))]).choices[0].message.content


def test_a_short_request_does_not_wait_behind_a_large_grid(narrow, model, eventually):
    def handler(seen):
        if seen.tools:
            return "Answer: none" if seen.results else call("grid_search", n=8)
        time.sleep(0.05)
        return '{"useful": false}'

    model.handler = handler
    create = narrow.client().chat.completions.create
    with ThreadPoolExecutor() as threads:
        threads.submit(create, model="vps", messages=[user("What?", small(1))])
        eventually(lambda: len(model.server.seen) > 2)
        create(model="vps", messages=[user("Hello")], temperature=0.5)
    texts = [seen.text for seen in model.server.seen]
    assert len(texts) == 67
    assert texts.index("Hello") < 50


def test_requests_leave_no_files_open(served, chat, model, eventually):
    model.handler = lambda seen: "Answer: so"
    process = psutil.Process(served.process.pid)
    chat(user("What?", marked(1)))
    before = process.num_fds()
    for number in range(10):
        list(chat(user("What?", marked(number)), stream=True))
        with pytest.raises(openai.BadRequestError):
            chat(user("What?", marked(number), b"no picture"))
    eventually(lambda: process.num_fds() <= before + 2)


def test_many_open_pictures_take_bounded_memory(served, chat, model):
    def handler(seen):
        sizes.append(process.memory_info().rss)
        return f"Answer: {number_in(seen.images[-1])}" if seen.results else call("zoom_in", **last)

    process, sizes = psutil.Process(served.process.pid), []
    last, model.handler = {"boxes": [0, 0, 0.1, 0.1], "page": 40}, handler
    before = process.memory_info().rss
    images = [marked(n, (3840, 2160), (50, 50, 200, 150)) for n in range(40)]  # 1.2 GB decoded
    assert chat(user("Which?", *images)).choices[0].message.content == "39"
    assert max(sizes) - before < 900e6


def test_ctrl_c_stops_a_busy_server_quietly(model, eventually):
    model.handler = stalls_on_tiles
    with vps_serve("-m", model.server.model) as running:
        create = running.client().chat.completions.create
        with create(model="vps", messages=[user("What?", small(1))], stream=True):
            eventually(lambda: model.server.in_flight == 9)
            running.process.send_signal(signal.SIGINT)
            running.process.wait(timeout=15)
