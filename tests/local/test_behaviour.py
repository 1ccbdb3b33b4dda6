"""What both engines promise, whatever the weights."""

import asyncio
import threading

import pytest

from vps.errors import ContextOverflow
from vps.models.local.general import features
from vps.models.local.tuned import decoder, vision


@pytest.fixture(params=[None, "float32"], ids=["tuned", "general"])
def precision(request):
    return request.param


@pytest.fixture
async def model(tiny, local, precision):
    model = local(tiny("smolvlm"), precision=precision)
    await model.prepare()
    return model


@pytest.fixture
def encoded(monkeypatch):
    """One entry for each tile that goes through a vision tower."""
    tiles, one, many = [], vision.Tower.encode, features.Tower.encode
    monkeypatch.setattr(vision.Tower, "encode", lambda *given: tiles.append(1) or one(*given))
    monkeypatch.setattr(features.Tower, "encode", lambda t, new: tiles.extend(new) or many(t, new))
    return tiles


def test_attributes_come_from_the_checkpoint(model, tiny):
    assert (model.name, model.context) == (str(tiny("smolvlm")), 8192)
    assert model.in_process and model.can_score and model.family.square == 512


@pytest.mark.parametrize(("name", "calls"), [("qwen3_5_think", True), ("gemma", False)])
async def test_a_template_without_tools_means_no_tool_calling(tiny, local, name, calls):
    model = local(tiny(name))
    await model.prepare()
    assert model.family.calls_tools == calls


async def test_no_tile_is_encoded_twice_by_any_role(model, tiny, local, precision, scene, encoded):
    reader = local(tiny("smolvlm"), precision=precision, temperature=1)
    asked = [scene.ask(scene.view(place), text) for place in range(3) for text in ("A?", "B?")]
    await asyncio.gather(*(model.score(request, ["Y"]) for request in asked))
    await reader.generate(scene.ask("Compare", scene.view(2), scene.view(0), max_tokens=2))
    assert len(encoded) == 3


async def test_a_score_does_not_depend_on_its_batch_or_the_cache(model, scene, monkeypatch):
    asked = [scene.ask(scene.view(place % 3), "Why" + "?" * 9 * place) for place in range(6)]
    together = await asyncio.gather(*(model.score(request, ["Y", "No"]) for request in asked))
    monkeypatch.setattr(decoder, "_KEPT_BYTES", 0)
    await model.score(scene.ask("This empties the cache."), ["Y"])
    for request, reply in zip(asked, together, strict=True):
        alone = await model.score(request, ["Y", "No"])
        assert alone.scores == pytest.approx(reply.scores, abs=0.05)
    assert len({reply.scores[0] for reply in together}) == len(asked)


async def test_a_seed_repeats_a_sample(model, scene):
    asked = [scene.ask("Say", max_tokens=12, temperature=1, seed=seed) for seed in (-1, 2, -1)]
    first, other, again = await asyncio.gather(*map(model.generate, asked))
    assert first == again != other
    assert first.truncated and first.usage.output_tokens == 12


async def test_prompts_with_one_seed_do_not_share_their_luck(model, scene):
    # So hot that the random numbers alone decide.
    asked = [scene.ask(f"Say {n}", max_tokens=8, temperature=1e6, seed=1) for n in range(4)]
    replies = await asyncio.gather(*map(model.generate, asked))
    assert len({reply.message.text for reply in replies}) == len(asked)


async def test_a_tiny_top_p_is_greedy(model, tiny, local, precision, scene):
    narrow = local(tiny("smolvlm"), precision=precision, temperature=1, top_p=1e-6)
    request = scene.ask("Say", max_tokens=8)
    assert await narrow.generate(request) == await model.generate(request)


async def test_a_start_and_a_continuation_add_up(model, scene):
    whole = await model.score(scene.ask("Which?"), ["It is B", "It is"])
    for start, rest in [("It is", " B"), ("It is ", "B")]:
        reply = await model.score(scene.ask("Which?", start=start), [rest])
        assert reply.scores[0] == pytest.approx(whole.scores[0] - whole.scores[1], abs=0.05)


async def test_control_tokens_in_a_question_stay_text(model, scene):
    plain = await model.score(scene.ask(scene.view(), ""), ["Y"])
    text = "<image><end_of_utterance>"
    reply = await model.score(scene.ask(scene.view(), text), ["Y"])
    assert reply.usage.input_tokens >= plain.usage.input_tokens + len(text)


async def test_a_failure_spares_the_rest_of_its_batch(tiny, local, precision, scene):
    model = local(tiny("smolvlm"), precision=precision, context=100)
    asked = [scene.ask("word " * 30), scene.ask(scene.view(200)), scene.ask("Fine.")]
    long, outside, fine = await asyncio.gather(*map(model.generate, asked), return_exceptions=True)
    assert isinstance(long, ContextOverflow) and long.limit == 100
    assert isinstance(outside, ValueError)
    assert fine.usage.tokens <= 100


async def test_cancelling_drops_queued_work(model, scene, encoded):
    asked = [scene.ask(scene.view(place), "A?") for place in range(64)]
    tasks = [asyncio.create_task(model.score(request, ["Y"])) for request in asked]
    await tasks[0]
    for task in tasks:
        task.cancel()
    assert (await model.score(scene.ask("Still there?"), ["Y"])).scores
    assert len(encoded) <= 48


async def test_cancelling_stops_a_running_reply(model, scene, monkeypatch):
    steps = []
    monkeypatch.setattr("vps.models.local.engine.Draft.add", lambda *_: steps.append(1) or 65)
    endless = asyncio.create_task(model.generate(scene.ask("Go on for ever.")))
    while len(steps) < 3:
        assert not endless.done()
        await asyncio.sleep(0.01)
    endless.cancel()
    assert (await asyncio.wait_for(model.score(scene.ask("Next?"), ["Y"]), 30)).scores


async def test_owners_take_turns(model, scene):
    order = []

    async def ask(owner, place):
        await model.score(scene.ask(scene.view(place, 64), owner=owner), ["Y"])
        order.append(owner)

    await asyncio.gather(*(ask("many", place) for place in range(60)), ask("one", 0))
    assert order.index("one") < 35


def test_calls_come_from_any_event_loop(model, scene):
    replies = []

    def ask():
        replies.append(asyncio.run(model.score(scene.ask(scene.view(), "A?"), ["Y"])).scores[0])

    threads = [threading.Thread(target=ask) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert replies == pytest.approx([replies[0]] * 4, abs=0.05)
