"""Small contexts, image limits and passing faults: the search goes on and ends with an answer."""

import asyncio
import random
import re

import pytest
from PIL import Image
from sight import record, script
from standin import Raw, call, completion, error, standin

import vps

ANSWER = "Answer: red"
ZOOMS = [call("zoom_in", boxes=[i / 10, 0.1, i / 10 + 0.4, 0.6]) for i in range(5)]
AT_ONCE = {"retry-after-ms": "1"}


def limited(handler, context=10**9, images=999):
    def handle(seen):
        if len(seen.image_urls) > images:
            return error(400, f"At most {images} image(s) may be provided in one request.")
        if seen.tokens > context:
            return error(400, f"This model's maximum context length is {context} tokens.")
        return handler(seen)

    return handle


def wordy(seen):
    return record(1, [0.1, 0.1, 0.4, 0.4], "something that might matter, " * 12)


@pytest.mark.parametrize("images", [2, 4])
def test_old_crops_give_way_to_notes_and_the_overview_stays(search, images):
    result, server = search(limited(script(*ZOOMS, ANSWER), images=images))
    first, last = server.seen[0], server.seen[-1]
    assert result.answer == "red" and server.count == 7
    assert len(last.images) == images and last.image_urls[0] == first.image_urls[0]
    assert "not shown" in last.results[0] and last.results[-1].startswith("Crop")
    assert sum(len(message.views) for message in result.episode.messages) == 6


def test_with_room_for_one_image_the_newest_crop_is_shown(search):
    result, _ = search(limited(script(ZOOMS[0], ANSWER), images=1))
    shown = [view for message in result.episode.calls[-1].messages for view in message.views]
    assert result.answer == "red" and shown == result.episode.steps[0].views


def test_an_old_report_is_shortened_before_the_newest(search):
    handler = script(*(call("grid_search", n=4, query=q) for q in "ab"), ANSWER, reader=wordy)
    result, server = search(handler, server={"context": 6500})
    old, new = result.episode.steps
    assert server.seen[-1].results == [old.brief, new.text]


def test_a_report_that_cannot_fit_turns_dense_and_still_names_every_tile(search):
    handler = limited(script(call("grid_search", n=8), ANSWER, reader=wordy), context=4000)
    result, server = search(handler)
    assert result.answer == "red"
    assert len(set(re.findall(r"^r\dc\d", server.seen[-1].results[0], re.M))) == 64


@pytest.mark.parametrize("told", [True, False])
def test_the_overview_adapts_to_a_small_context(search, told):
    handler = limited(script(call("grid_search", n=3), *ZOOMS[:2], ANSWER), context=2500)
    server = {"context": 2500} if told else {}
    result, server = search(handler, model={"pixels": None}, server=server)
    assert result.answer == "red" and not result.episode.unread_tiles
    assert any(seen.tokens > 2500 for seen in server.seen) != told


def test_a_model_whose_images_cost_the_same_at_any_size_gets_fewer(search):
    handler = script(ZOOMS[0], ANSWER)
    too_long = error(400, "Too long.", code="context_length_exceeded")
    result, _ = search(lambda seen: too_long if seen.image_urls[1:] else handler(seen))
    (shown,) = (view for message in result.episode.calls[-1].messages for view in message.views)
    assert result.answer == "red" and shown.region == result.episode.steps[0].region


def test_a_server_that_is_silent_when_its_context_overflows(search):
    result, _ = search(lambda seen: "" if seen.tokens > 1500 else ANSWER, model={"pixels": None})
    assert result.answer == "red"


def test_one_silence_shortens_nothing(search):
    _, server = search(script("", ANSWER))
    assert server.seen[1].image_urls == server.seen[0].image_urls


def test_a_context_that_holds_nothing_ends_with_the_reason(search):
    result, _ = search(limited(script(ANSWER), context=50))
    assert (result.status, result.episode.outcome.stop) == ("unfinished", "context_limit")


def test_the_paper_preset_does_not_shorten(search):
    result, _ = search(limited(script(*ZOOMS, ANSWER), images=4), preset="paper")
    assert result.episode.outcome.stop == "context_limit"


async def test_500_episodes_with_a_fifth_of_requests_failing():
    faults = [
        error(429, "Rate limit reached.", AT_ONCE),
        error(500, "Internal error.", AT_ONCE),
        error(503, "Overloaded.", AT_ONCE),
        Raw(502, "<html>Bad Gateway</html>", AT_ONCE),
        Raw(200, {"error": {"message": "The provider failed.", "code": 502}}, AT_ONCE),
        Raw(0),
        completion(""),
        completion('{"evidence": "a', finish="length"),
    ]
    chances, turns = {}, {}

    def behave(seen):
        # Seeded by request, so that the order in which requests arrive changes nothing.
        episode = re.search(r"Question \d+", seen.text)[0]
        tile = re.search(r"This is tile (\w+)", seen.text)
        key = f"{episode} {tile and tile[1]}"
        chance = chances.setdefault(key, random.Random(key))
        if chance.random() < 0.2:
            return chance.choice(faults)
        if tile:
            return wordy(seen)
        turns[episode] = turns.get(episode, -1) + 1
        return [call("grid_search", n=3), *ZOOMS, ANSWER][min(turns[episode], 6)]

    async def handle(seen):
        return limited(behave, context=1500, images=4)(seen)

    image, room = Image.new("RGB", (480, 360), "grey"), asyncio.Semaphore(50)
    with standin(handle, record=False) as server:
        agent = vps.Agent(server.model, {"pixels": 96**2}, assignments=["model.pixels=90000"])

        async def ask(number):
            async with room:
                return await agent.ask(image, f"Question {number}?")

        results = await asyncio.wait_for(asyncio.gather(*map(ask, range(500))), 900)
    complete = [r for r in results if r.answer == "red" and len(r.episode.steps) == 6]
    assert len(complete) >= 495, [r.reason for r in results if r.reason][:5]
