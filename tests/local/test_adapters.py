"""LoRA adapters on the tuned engine, against transformers and PEFT."""

import threading

import numpy as np
import peft
import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from vps.models.local.checkpoints import find_checkpoint
from vps.models.local.loading import load
from vps.models.local.tuned import build
from vps.models.local.tuned.engine import TunedEngine

LANGUAGE = r".*text_model.*_proj"


def adapt(base, folder, seed=0, **options):
    """Save an adapter in which every trainable weight has moved, and give PEFT's model."""
    torch.manual_seed(seed)
    model = AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(**{"target_modules": LANGUAGE} | options))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.03 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.eval()


def engine_of(model):
    return load(model.name, model.settings, threading.Event()).engine


async def stock_score(model, base, scene):
    processor = AutoProcessor.from_pretrained(base)
    content = [{"type": "image"}, {"type": "text", "text": "A cat?"}]
    text = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    inputs = processor(
        text=text,
        images=[await scene.picture.pixels(scene.view())],
        do_resize=False,
        do_image_splitting=False,
        return_tensors="pt",
    )
    with torch.no_grad():
        return float(model(**inputs).logits[0, -1].log_softmax(0)[processor.tokenizer.encode(" ")])


async def score(model, scene):
    return (await model.score(scene.ask(scene.view(), "A cat?"), [" "])).scores[0]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*lora_bias")
@pytest.mark.parametrize(
    ("options", "merged"),
    [
        ({"target_modules": "all-linear", "lora_alpha": 20, "bias": "all"}, True),
        (
            {
                "use_rslora": True,
                "rank_pattern": {"v_proj": 2, r"1\.mlp\.up_proj": 3},
                "alpha_pattern": {"down_proj": 30},
                "modules_to_save": ["connector", "lm_head", "embed_tokens"],
            },
            True,
        ),
        ({"lora_bias": True}, False),
        ({"use_dora": True}, False),
        ({"target_modules": ["embed_tokens"]}, False),
    ],
)
async def test_an_adapter_gives_pefts_model(
    tiny, local, scene, tmp_path, monkeypatch, options, merged
):
    monkeypatch.setattr(build, "has_bfloat16", lambda: False)
    monkeypatch.setattr(build, "has_int8", lambda core: False)
    stock = adapt(tiny("smolvlm"), tmp_path, **options)
    expected, model = await stock_score(stock, tiny("smolvlm"), scene), local(tmp_path)
    assert await score(model, scene) == pytest.approx(expected, abs=1e-3 if merged else 0.05)
    assert isinstance(engine_of(model), TunedEngine) == merged
    with stock.disable_adapter():
        assert abs(await stock_score(stock, tiny("smolvlm"), scene) - expected) > 0.01


async def test_both_engines_read_a_small_square_alike(tiny, local, scene, monkeypatch):
    monkeypatch.setattr(build, "has_bfloat16", lambda: False)
    monkeypatch.setattr(build, "has_int8", lambda core: False)
    request = scene.ask(scene.view(0, 192), "Or", scene.view(1, 64), "A cat?")
    tuned, general = [
        await local(tiny("smolvlm"), precision=precision).score(request, [" Yes"])
        for precision in ("int8", "float32")
    ]
    assert tuned.usage.input_tokens == general.usage.input_tokens < 64
    assert tuned.scores == pytest.approx(general.scores, abs=1e-3)


async def test_adapters_of_the_language_model_share_the_tower(tiny, local, scene, tmp_path):
    base = tiny("smolvlm")
    tower = build.load_tower(find_checkpoint(str(base), None))
    for seed, targets in enumerate([LANGUAGE, LANGUAGE, "all-linear"]):
        stock = adapt(base, tmp_path / str(seed), seed, target_modules=targets)
        model = local(tmp_path / str(seed))
        found = await score(model, scene)
        assert found == pytest.approx(await stock_score(stock, base, scene), abs=0.2)
        assert (engine_of(model).tower is tower) == (targets == LANGUAGE)
    seen = tower.recall(scene.view().model_dump_json())
    assert np.array_equal(seen, tower.features(await scene.picture.pixels(scene.view())))
