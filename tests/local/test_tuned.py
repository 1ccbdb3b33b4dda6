"""The OpenVINO engine against transformers in float32."""

import asyncio
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from vps.geometry import Size
from vps.models.local.checkpoints import find_checkpoint
from vps.models.local.drafting import Drafter
from vps.models.local.tuned import build, decoder
from vps.models.local.tuned.layout import read_layout

OPTIONS = ["Yes", "No", "Not at all", ""]


@pytest.fixture(scope="module")
def exact_copy(tiny, tmp_path_factory):
    return shutil.copytree(tiny("smolvlm"), tmp_path_factory.mktemp("exact") / "model")


@pytest.fixture
def exact(exact_copy, local, monkeypatch):
    """The engine as it is built for a CPU with neither bfloat16 nor VNNI."""
    monkeypatch.setattr(build, "has_bfloat16", lambda: False)
    monkeypatch.setattr(build, "has_int8", lambda core: False)
    return local(exact_copy)


def requests(scene):
    return [
        scene.ask(scene.view(0), "Is there a cat?", max_tokens=6),
        scene.ask(scene.view(0), "Is there a car?", start="I say", max_tokens=3),
        scene.ask(scene.view(1, 448, 320), "And", scene.view(2, 2048, 512), max_tokens=4),
        scene.ask("No picture, and more text than one pass takes. " * 9, max_tokens=5),
    ]


async def test_float32_graphs_are_the_same_model(tiny, local, exact, scene):
    stock, asked = local(tiny("smolvlm"), precision="float32"), requests(scene)
    scored = await asyncio.gather(*(exact.score(request, OPTIONS) for request in asked))
    written = await asyncio.gather(*(exact.generate(request) for request in asked))
    for request, scores, reply in zip(asked, scored, written, strict=True):
        expected = await stock.score(request, OPTIONS)
        assert scores.scores == pytest.approx(expected.scores, abs=2e-3)
        assert scores.usage == expected.usage
        assert reply == await stock.generate(request)


@pytest.mark.parametrize("temperature", [0, 0.3])
async def test_guesses_save_passes_and_change_no_reply(exact, scene, monkeypatch, temperature):
    passes, compute = [], decoder.Decoder.compute
    monkeypatch.setattr(decoder.Decoder, "compute", lambda *all: passes.append(1) or compute(*all))
    monkeypatch.setattr(decoder, "_KEPT_BYTES", 0)  # so that slots are used again
    asked = [
        scene.ask(scene.view(seed % 2), "Go" * n, max_tokens=30, temperature=temperature, seed=seed)
        for seed, n in enumerate([1, 1, 1, 200])
    ]

    async def replies():
        passes.clear()
        return await asyncio.gather(*map(exact.generate, asked)), len(passes)

    with monkeypatch.context() as patch:
        patch.setattr(Drafter, "propose", lambda *_: [])
        plain, many = await replies()
    guessed, few = await replies()
    assert guessed == plain
    assert few < many


async def test_branches_of_long_and_short_prompts_share_a_batch(tiny, local, exact, scene):
    asked = [scene.ask(f"{size} " * size) for size in (1, 2, 3, 4, 5, 400)]
    options = ["Yes", "No", "Not at all", "Never"]
    await asyncio.gather(*(exact.score(request, ["A"]) for request in asked))
    replies = await asyncio.gather(*(exact.score(request, options) for request in asked))
    for request, reply in zip(asked, replies, strict=True):
        expected = await local(tiny("smolvlm"), precision="float32").score(request, options)
        assert reply.scores == pytest.approx(expected.scores, abs=2e-3)


async def test_tiles_side_by_side_get_their_own_features(tiny, scene):
    tower = build.load_tower(find_checkpoint(str(tiny("smolvlm")), None))
    sides = [512, 256, 512, 512, 512, 512]
    pictures = [await scene.picture.pixels(scene.view(9 * n, s)) for n, s in enumerate(sides)]
    found = tower.features_of(pictures, lambda index: index != 2)
    assert list(found) == [0, 1, 3, 4, 5]
    for index, features in found.items():
        assert features == pytest.approx(tower.features(pictures[index]), abs=1e-2)


async def test_reduced_precision_stays_close(tiny, local, exact, scene):
    for request in requests(scene):
        expected = await exact.score(request, ["Y", "N"])
        reply = await local(tiny("smolvlm")).score(request, ["Y", "N"])
        assert reply.scores == pytest.approx(expected.scores, abs=0.2)


@pytest.mark.parametrize(
    "size", [(2048, 2048), (2048, 1152), (1024, 1536), (576, 64), (1600, 401), (1999, 1500)]
)
def test_a_large_view_gets_the_stock_tokens(tiny, size):
    checkpoint = find_checkpoint(str(tiny("smolvlm")), None)
    layout = read_layout(checkpoint.folder, checkpoint.config)
    processor, pixels = (
        AutoProcessor.from_pretrained(checkpoint.folder),
        np.zeros((*size[::-1], 3), "u1"),
    )
    stock = processor(text="<image>", images=[pixels])
    assert layout.placeholder(Size(*size)) == processor.decode(stock["input_ids"][0])
    assert len(layout.tiles(pixels)) == len(stock["pixel_values"][0])


async def test_a_small_square_takes_fewer_tokens(exact, scene):
    replies = [await exact.score(scene.ask(scene.view(0, side)), ["A"]) for side in (256, 512)]
    assert replies[1].usage.input_tokens - replies[0].usage.input_tokens == 64 - 16


@pytest.mark.parametrize("engine", ["tuned", "general"])
async def test_attention_is_that_of_the_stock_model(tiny, local, exact, scene, engine):
    exact = exact if engine == "tuned" else local(tiny("smolvlm"), precision="float32")
    view = scene.view(0)
    await exact.score(scene.ask(view, "A cat, a red car?"), ["A"])  # so that its start is cached
    reply = await exact.score(scene.ask(view, "A cat, a red cat?", about="cat"), ["A"])

    text = "<|im_start|>User:<image>A cat, a red cat"
    inputs = AutoProcessor.from_pretrained(tiny("smolvlm"))(
        text=text,
        images=[await scene.picture.pixels(view)],
        do_resize=False,
        do_image_splitting=False,
        return_tensors="pt",
    )
    stock = AutoModelForImageTextToText.from_pretrained(
        tiny("smolvlm"), attn_implementation="eager", dtype=torch.float32
    )
    with torch.no_grad():
        heads = stock(**inputs, output_attentions=True).attentions[0][0]
    heads = heads[..., inputs["input_ids"][0] == stock.config.image_token_id]
    expected = (heads[:, -3:].mean(1) - heads[:, -4]).relu().mean(0).reshape(8, 8)
    assert np.array(reply.attention) == pytest.approx(expected.numpy(), abs=1e-5)
    assert (await exact.score(scene.ask(view, "A cat?", about="ant"), ["A"])).attention == []
