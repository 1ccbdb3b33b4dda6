"""The batched engine against one plain pass of transformers for each prompt."""

import asyncio
import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import peft
import pytest
import torch
from tiny_models import DEVICE
from transformers import AutoModelForImageTextToText

from vps.errors import ModelFailure
from vps.models import Message, Request, ToolSpec
from vps.models.chat import to_chat
from vps.models.local.engine import Chances, Draft, Job, Sampling
from vps.models.local.general import engine
from vps.models.local.general.encoding import encode, read_small_squares
from vps.models.local.general.pretrained import load_processor
from vps.models.local.general.sampling import draw_tokens

FAMILIES = ["qwen3_5_nothink", "qwen3_vl", "gemma", "smolvlm"]
OPTIONS = [" Yes", " No", " Not", "!"]
SYSTEM = "Look closely at this tile of a much larger picture."


@pytest.fixture
def local(local):
    return partial(local, device=DEVICE)


class Stock:
    """On the CPU, wherever the engine runs."""

    def __init__(self, folder, model):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.processor, self.family = load_processor(folder), model.family
        self.tokenizer = self.processor.tokenizer
        if self.family.square:
            read_small_squares(self.model)

    async def inputs(self, request, more=""):
        chat = to_chat(request, self.family, native=True)
        text = self.processor.apply_chat_template(chat.messages, add_generation_prompt=True)
        pixels = [await request.pictures[view.region.source].pixels(view) for view in chat.views]
        return encode(self.processor, text + more, pixels)

    async def score(self, request, option):
        inputs = await self.inputs(request, option)
        with torch.no_grad():
            chances = self.model(**inputs).logits[0, :-1].log_softmax(-1)
        return chances.gather(1, inputs["input_ids"][0, 1:, None])[-len(option) :].sum().item()

    async def generate(self, request):
        inputs = await self.inputs(request)
        ids = self.model.generate(**inputs, max_new_tokens=request.max_tokens, do_sample=False)
        return self.tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], True).strip()


def grid(scene):
    return [
        scene.ask(SYSTEM, scene.view(place, 128), f"Tile {7**place}?", max_tokens=3 + place)
        for place in range(4)
    ]


def mixture(scene):
    wide, small = scene.view(5, 640, 128), scene.view(6, 64)
    return [
        scene.ask("No picture at all.", max_tokens=6),
        scene.ask(wide, "And", scene.view(6, 64, 128), SYSTEM, max_tokens=4),
        scene.ask(small, "Why?", max_tokens=8),
    ]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("requests", [grid, mixture])
async def test_a_batch_gives_what_stock_gives_alone(tiny, local, scene, family, requests):
    model = local(tiny(family), precision="float32")
    await model.prepare()
    stock, asked = Stock(tiny(family), model), requests(scene)
    scored = await asyncio.gather(*(model.score(request, OPTIONS) for request in asked))
    written = await asyncio.gather(*(model.generate(request) for request in asked))
    for request, scores, reply in zip(asked, scored, written, strict=True):
        expected = [await stock.score(request, option) for option in OPTIONS]
        if family == "smolvlm":  # "Assistant:" is followed by a space
            expected[-1] = await stock.score(request, " !")
        assert scores.scores == pytest.approx(expected, abs=1e-3)
        assert reply.message.text == await stock.generate(request)


async def test_models_that_cannot_be_batched_give_the_same(
    tiny, local, scene, tmp_path, monkeypatch
):
    request = scene.ask(scene.view(0, 64), "What?", max_tokens=5)
    batched = local(tiny("qwen3_vl"), precision="float32")
    expected = await batched.score(request, OPTIONS), await batched.generate(request)
    monkeypatch.setattr(engine, "Tower", lambda model: None)
    alone = local(shutil.copytree(tiny("qwen3_vl"), tmp_path / "copy"), precision="float32")
    assert (await alone.score(request, OPTIONS)).scores == pytest.approx(
        expected[0].scores, abs=1e-3
    )
    assert await alone.generate(request) == expected[1]


async def test_replies_that_part_and_end_in_a_batch_are_those_written_alone(tiny, local, scene):
    model = local(tiny("qwen3_5_nothink"), precision="float32", temperature=0.2)
    asked = [
        replace(request, seed=seed, max_tokens=request.max_tokens + 2 * seed)
        for request in grid(scene)[:2]
        for seed in range(4)
    ]
    together = await asyncio.gather(*map(model.generate, asked))
    assert together == [await model.generate(request) for request in asked]
    assert len({reply.message.text[:3] for reply in together}) > 2


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_a_batch_draws_what_each_reply_would_draw_alone(precision):
    kinds = [(t, p, seed) for t in (0, 0.3, 1, 2) for p in (0.01, 0.9, 1) for seed in range(20)]
    logits = 3 * torch.randn(len(kinds), 2000, generator=torch.Generator().manual_seed(0))
    logits = logits.to(precision)
    jobs = [Job("", (), 9, sampling=Sampling(1, *kind)) for kind in kinds]
    draw_tokens(logits.to(DEVICE), [Draft(job, 0, (), str) for job in jobs])
    for job, row in zip(jobs, logits.float().numpy(), strict=True):
        token, log = Chances(row, job.sampling).draw(np.random.default_rng(job.sampling.seed))
        found = job.future.result()
        assert (found.ids, found.log_probabilities) == ([token], [pytest.approx(log, abs=1e-5)])


@pytest.mark.parametrize("temperature", [0, 1])
def test_an_overflow_is_a_clear_failure(temperature):
    draft = Draft(Job("", (), 9, sampling=Sampling(1, temperature, 0.9)), 0, (), str)
    with pytest.raises(ModelFailure, match="not finite"):
        draw_tokens(torch.tensor([[0, torch.nan]], device=DEVICE), [draft])


async def test_no_kernel_is_sought_on_the_hub(tiny, local, tmp_path, monkeypatch):
    sought = []
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: sought.append(1))
    await local(shutil.copytree(tiny("qwen3_5_nothink"), tmp_path / "copy")).prepare()
    assert not sought
    AutoModelForImageTextToText.from_pretrained(tmp_path / "copy", use_kernels=True)
    assert sought


@pytest.fixture
def passes():
    """The class and first input's shape of every module that torch runs."""
    seen = []
    hook = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: seen.append((type(module).__name__, inputs))
    )
    yield lambda ending: [inputs[0].shape for name, inputs in seen if name.endswith(ending)]
    hook.remove()


async def test_a_grid_is_one_batch_that_reads_shared_text_once(tiny, local, scene, passes):
    model = local(tiny("qwen3_5_nothink"))
    await model.prepare()
    for question in ("A cat?", "A dog?"):
        requests = [scene.ask(SYSTEM, scene.view(place, 64), question) for place in range(16)]
        await asyncio.gather(*(model.score(request, ["Y", "N"]) for request in requests))
    shared, tiles = passes("DecoderLayer")[:4:2]
    assert shared[0] == 1 and shared[1] > len(SYSTEM)
    assert tiles[0] == 16 and tiles[1] < len(SYSTEM)
    assert len(passes("VisionPatchEmbed")) == 1


async def test_a_batch_too_large_for_memory_is_halved(tiny, local, scene, monkeypatch):
    model, whole = local(tiny("qwen3_vl"), precision="float32"), engine.Batch
    expected = [(await model.score(request, OPTIONS)).scores for request in grid(scene)]

    def small(network, rows):
        if len(rows) > 1:
            raise torch.OutOfMemoryError
        return whole(network, rows)

    monkeypatch.setattr(engine, "Batch", small)
    replies = await asyncio.gather(*(model.score(request, OPTIONS) for request in grid(scene)))
    assert [reply.scores for reply in replies] == expected


ZOOM = ToolSpec(
    name="zoom_in",
    description="Look closer.",
    parameters={
        "type": "object",
        "properties": {"boxes": {"type": "array"}},
        "required": ["boxes"],
    },
)
XML = """<tool_call>
<function=zoom_in>
<parameter=boxes>
[1, 2, 30, 40]
</parameter>
</function>
</tool_call>"""
HERMES = '<tool_call>\n{"name": "zoom_in", "arguments": {"boxes": [1, 2, 30, 40]}}\n</tool_call>'


@pytest.mark.parametrize(
    ("template", "call", "thought"),
    [
        ("qwen3_5_think", XML, "Too small."),
        ("qwen3_5_nothink", XML, ""),
        ("qwen3_vl", HERMES, ""),
        ("smolvlm", HERMES, ""),
    ],
    ids=lambda value: value[:15],
)
async def test_a_tool_call_goes_round(tiny, local, scene, monkeypatch, template, call, thought):
    """Random weights call nothing, so the choice of each token is scripted, and nothing else."""
    tokenizer, prompts = load_processor(tiny(template)).tokenizer, []
    said = [
        f"{thought}\n</think>\n\n{call}" if thought else call,
        "</think>Red." if thought else "Red.",
    ]
    script = iter(tokenizer.encode("".join(text + tokenizer.eos_token for text in said)))
    add = Draft.add
    monkeypatch.setattr(Draft, "add", lambda draft, *_: add(draft, next(script), 0.0))
    monkeypatch.setattr(engine, "encode", lambda *given: prompts.append(given[1]) or encode(*given))
    model = local(tiny(template), precision="float32")

    history = [Message(role="user", parts=(scene.view(0, 128), "What colour?"))]
    first = (await model.generate(Request(history, scene.pictures, [ZOOM]))).message
    assert (first.reasoning, first.text, first.calls[0].name) == (thought, "", "zoom_in")
    assert json.loads(first.calls[0].arguments) == {"boxes": [1, 2, 30, 40]}
    assert "Look closer." in prompts[0]

    crop = Message(role="tool", parts=("The crop.", scene.view(1, 64)), call_id=first.calls[0].id)
    last = await model.generate(Request([*history, first, crop], scene.pictures, [ZOOM]))
    assert (last.message.text, last.truncated) == ("Red.", False)
    assert said[0] in prompts[1] and "The crop." in prompts[1]


async def test_an_adapter_folder_changes_the_scores_as_peft_does(tiny, local, scene, tmp_path):
    base, request = (
        local(tiny("qwen3_vl"), precision="float32"),
        scene.ask(scene.view(0, 64), "Hm?"),
    )
    plain = await base.score(request, [" Yes"])
    stock = Stock(tiny("qwen3_vl"), base)
    lora = peft.LoraConfig(target_modules=["q_proj", "qkv"], init_lora_weights=False)
    stock.model = peft.get_peft_model(stock.model, lora)
    stock.model.save_pretrained(tmp_path)
    adapted = await local(tmp_path, precision="float32").score(request, [" Yes"])
    assert adapted.scores[0] == pytest.approx(await stock.score(request, " Yes"), abs=1e-3)
    assert adapted.scores[0] != pytest.approx(plain.scores[0], abs=0.01)
