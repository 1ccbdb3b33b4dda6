"""A reader-only GRPO update beside TRL's GRPOTrainer: sampling, loss, backward pass and step.

python benchmarks/grpo.py [--model FOLDER] [--tiles 2] [--samples 8] [--tokens 32] [--updates 2]

Both get the same model, precision, LoRA, tiles and prompts. No tile is seen twice, so no cache
helps. Every reply runs to --tokens, and the rewards are random, so that every sample has an
advantage and none is skipped. The first update of each is a warm-up.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import torch
from datasets import Dataset
from peft import LoraConfig
from PIL import Image
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from vps import background
from vps.models.chat import to_chat
from vps.models.local.general.encoding import has_tiles
from vps.models.local.general.pretrained import load_pretrained
from vps.supervision.examples import open_source, read_tiles
from vps.supervision.reading import reader_request
from vps.supervision.student import student_agent
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.update import update
from vps.training.optimiser import Optimiser
from vps.training.policy import Policy
from vps.training.rollouts.collector import Collector

RANK, PIXELS = 16, 512 * 512  # one tile of SmolVLM's tower
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_tiles(model, count, folder):
    data = [Path(sys.executable).with_name("vps"), "data"]
    scenes = ["synth", "--count", count, "--seed", 0, "--size", "2048x1536", "--out", folder]
    labels = ["tiles", folder / "tasks.jsonl", "--model", model, "--out", folder / "tiles"]
    for step in (scenes, [*labels, "--grid", 3, "--set", f"reader.pixels={PIXELS}"]):
        subprocess.run([*data, *map(str, step)], check=True, capture_output=True)
    return list({tile.view: tile for tile in read_tiles(folder / "tiles")}.values())[:count]


def time_vps(config, policy, tiles):
    """The time before and after each update, and each sample's prompt and reply tokens."""
    size, rows = config.batch.tiles, []
    optimiser = Optimiser(policy, config.optimiser)
    with patch("vps.training.rollouts.local.end_tokens", return_value=set()):
        collector = Collector(policy, config.settings(), config.rollouts, config.reward, config.out)
    marks = [time.perf_counter()]
    for step in range(config.updates):
        collector.refresh(step)
        groups = [
            replace(group, samples=[replace(s, reward=random.random()) for s in group.samples])
            for group in collector.collect(tiles[step * size :][:size], config.batch.samples, step)
        ]
        update(policy, optimiser, groups, config)
        marks.append(time.perf_counter())
        rows += [sample.rows[0] for group in groups for sample in group.samples]
    collector.close()
    return marks, [(row.targets[0], len(row.targets)) for row in rows]


async def trl_example(agent, tile):
    (message,) = to_chat(reader_request(agent, tile), agent.reader.family, native=False).messages
    parts = [{"type": part["type"], "text": part.get("text")} for part in message["content"]]
    with await open_source(tile.sources[0]) as picture:
        image = Image.fromarray(await picture.pixels(tile.view))
    return {"prompt": [{"role": "user", "content": parts}], "image": image}


def time_trl(config, base, layers, tiles):
    agent, tokens = student_agent(config.settings()), config.rollouts.max_tokens
    examples = [background.wait(trl_example(agent, tile)) for tile in tiles]
    model, processor = load_pretrained(base, DEVICE, config.policy.precision)
    if has_tiles(processor):  # it would make 17 tiles of each
        processor.image_processor.do_image_splitting = False
        processor.image_processor.size = processor.image_processor.max_image_size
    processor.tokenizer.pad_token = processor.tokenizer.pad_token or processor.tokenizer.eos_token
    marks, lengths = [], []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_, **__):
            marks.append(time.perf_counter())

        on_step_end = on_train_begin

    def count(_, __, given):
        if torch.is_grad_enabled():
            lengths.extend((int(n) - tokens, tokens) for n in given["attention_mask"].sum(1))

    model.base_model.register_forward_pre_hook(count, with_kwargs=True)
    arguments = GRPOConfig(
        config.out / "trl",
        max_steps=config.updates,
        num_generations=config.batch.samples,
        per_device_train_batch_size=config.batch.samples * config.batch.tiles,
        max_completion_length=tokens,
        generation_kwargs={"min_new_tokens": tokens},
        beta=config.loss.kl,
        learning_rate=config.optimiser.learning_rate,
        bf16=config.policy.precision == "bfloat16",
        chat_template_kwargs={"enable_thinking": False},
        activation_checkpointing=DEVICE != "cpu",  # as vps does
        shuffle_dataset=False,
        use_cpu=DEVICE == "cpu",
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = GRPOTrainer(
        model,
        lambda completions, **_: [random.random() for _ in completions],
        arguments,
        Dataset.from_list(examples),
        processing_class=processor,
        callbacks=[Clock()],
        peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=layers),
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return marks, lengths


def report(name, marks, lengths):
    seconds = [end - start for start, end in pairwise(marks)][1:]
    prompt, reply = map(statistics.fmean, zip(*lengths, strict=True))
    each = ", ".join(f"{value:.2f}" for value in seconds)
    print(f"{name}: {each} s an update; {prompt:.0f} + {reply:.0f} tokens a sample", flush=True)
    return statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--precision", default="bfloat16", choices=["bfloat16", "float32"])
    parser.add_argument("--kl", type=float, default=0)
    for name, default in {"tiles": 2, "samples": 8, "tokens": 32, "updates": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config = GrpoConfig(
            mode="reader-only",
            tiles=folder / "tiles",
            out=folder,
            updates=1 + given.updates,
            policy={"model": given.model, "rank": RANK, "precision": given.precision},
            batch={"tiles": given.tiles, "samples": given.samples},
            rollouts={"max_tokens": given.tokens},
            loss={"kl": given.kl},
        )
        tiles = make_tiles(given.model, config.updates * given.tiles, folder)
        with patch("vps.training.features.user_cache_path", return_value=folder):
            policy = Policy(config.policy, DEVICE)
        print(f"{given.tiles} tiles × {given.samples} samples on {DEVICE}")
        ours = report("vps", *time_vps(config, policy, tiles))
        theirs = report("TRL", *time_trl(config, policy.base, list(policy.layers), tiles))
    print(f"vps is {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
