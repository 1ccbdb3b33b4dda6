"""Many requests at once: limits, turns, pauses, stalls and cancellation."""

import asyncio
import time
from email.utils import formatdate

import pytest
from asking import GRID, RECORD, question, served
from standin import Raw, error, standin

from vps.errors import Outage
from vps.models.served import pace


def taking(seconds):
    async def serve(seen):
        await asyncio.sleep(seconds)
        return "ok"

    return serve


async def all_of(model, count, **options):
    return await asyncio.gather(
        *(model.generate(question(str(i), **options)) for i in range(count))
    )


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def test_models_on_one_server_share_its_limit_across_event_loops():
    with standin(taking(0.1)) as server:
        one, other = (served(server.model, concurrency=5) for _ in range(2))
        await asyncio.gather(all_of(one, 15), asyncio.to_thread(asyncio.run, all_of(other, 15)))
    assert (server.count, server.peak) == (30, 5)


async def test_roles_with_different_limits_each_keep_theirs():
    with standin(taking(0.1)) as server:
        few, many = served(server.model, concurrency=2), served(server.model, concurrency=6)
        await all_of(few, 6)
        assert server.peak == 2
        await asyncio.gather(all_of(few, 4), all_of(many, 18))
    assert server.peak == 6


async def test_a_short_question_does_not_wait_for_a_long_one():
    with standin(taking(0.02)) as server:
        model = served(server.model, concurrency=2)
        long = asyncio.create_task(all_of(model, 60, owner="long"))
        await until(lambda: server.count)
        await model.generate(question(owner="short"))
        assert server.count < 30
        await long


async def test_queued_requests_hold_no_images(picture, monkeypatch):
    rendered, jpeg, ahead = [], picture.jpeg, []

    async def counted(view):
        rendered.append(view)
        return await jpeg(view)

    async def serve(seen):
        ahead.append(len(rendered) - server.count)
        return await taking(0.01)(seen)

    monkeypatch.setattr(picture, "jpeg", counted)
    with standin(serve) as server:
        await all_of(served(server.model, concurrency=4), 100, picture=picture)
    assert len(rendered) == 100
    assert 0 < max(ahead) <= 8


@pytest.mark.parametrize(
    "limited",
    [
        lambda: error(429, "Slow down", {"Retry-After": 1}),
        lambda: error(429, "Slow down", {"Retry-After": formatdate(time.time() + 2, usegmt=True)}),
        lambda: Raw(429, [{"error": {"message": "Quota", "details": [{"retryDelay": "1s"}]}}]),
    ],
)
async def test_one_rate_limit_pauses_every_reader(limited):
    times = []

    async def serve(seen):
        times.append(time.monotonic())
        return limited() if len(times) == 1 else await taking(0.3)(seen)

    with standin(serve) as server:
        await all_of(served(server.model, concurrency=4), 6)
    assert len(times) == 7
    assert times[4] - times[0] >= 0.99


async def test_readers_slow_down_at_a_limit_and_recover_after_it():
    room = 3

    async def serve(seen):
        if server.in_flight > room:
            return error(429, "Too many requests", {"retry-after-ms": 20})
        return await taking(0.05)(seen)

    with standin(serve) as server:
        model = served(server.model, concurrency=16)
        await all_of(model, 48)
        assert server.count < 48 * 2
        room, server.peak = 16, 0
        await all_of(model, 100)
    assert server.peak == 16


async def test_a_limit_that_never_lifts_ends_the_whole_queue(monkeypatch):
    monkeypatch.setattr("vps.models.served.server.LONGEST_WAIT", 0.3)
    with standin(lambda seen: error(429, "No", {"retry-after-ms": 100})) as server:
        model = served(server.model, concurrency=16)
        asked = (model.generate(question()) for _ in range(16))
        outcomes = await asyncio.gather(*asked, return_exceptions=True)
    assert all(isinstance(outcome, Outage) for outcome in outcomes)
    assert server.count < 16 * 3


async def test_readers_that_fill_a_shared_context_go_fewer_at_a_time():
    crowded = set()

    async def serve(seen):
        await asyncio.sleep(0.03)
        if server.in_flight > 2:
            crowded.add(server.count)
        full = server.count in crowded  # every request in flight fails
        return error(500, "Context size has been exceeded.") if full else "ok"

    with standin(serve) as server:
        replies = await all_of(served(server.model), 32)
    assert [reply.message.text for reply in replies] == ["ok"] * 32


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(pace, "_LEAST_PATIENCE", 0.3)


async def test_a_stalled_tile_is_sent_again(impatient):
    async def serve(seen):
        return await taking(600 if server.count == 3 else 0.01)(seen)

    with standin(serve) as server:
        await asyncio.wait_for(all_of(served(server.model), 16, schema=RECORD), 20)
    assert server.count == 17


async def test_a_tile_that_always_stalls_is_given_up(impatient):
    async def serve(seen):
        return await taking(600 if seen.text == "3" else 0.01)(seen)

    with standin(serve) as server, pytest.raises(Outage, match="no reply in"):
        await asyncio.wait_for(all_of(served(server.model), 16, schema=RECORD), 30)
    assert server.count == 18


async def test_neither_long_thinking_nor_a_server_with_one_slot_is_a_stall(impatient):
    slot = asyncio.Lock()

    async def serve(seen):
        if seen.tools:
            return await taking(2.5)(seen)
        async with slot:
            return await taking(0.15)(seen)

    with standin(serve) as server:
        model = served(server.model)
        await asyncio.gather(all_of(model, 14, schema=RECORD), all_of(model, 1, tools=[GRID]))
    assert server.count == 15


async def test_the_timeout_ends_a_request():
    with standin(taking(600)) as server, pytest.raises(Outage, match="timeout"):
        await served(server.model, timeout=0.2, retries=0).generate(question())


async def test_cancelling_hangs_up_and_frees_every_slot():
    async def serve(seen):
        return await taking(0.2 if seen.tools else 600)(seen)

    with standin(serve) as server:
        model = served(server.model, concurrency=4)
        asking = asyncio.create_task(all_of(model, 50))
        await until(lambda: server.in_flight == 4)
        asking.cancel()
        await until(lambda: server.in_flight == 0)
        before, server.peak = server.count, 0
        await all_of(model, 8, tools=[GRID])
    assert (before, server.count, server.peak) == (4, 12, 4)
