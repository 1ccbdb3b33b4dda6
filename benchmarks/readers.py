"""A grid's readers on the general engine, beside one batched `generate` of transformers.

python benchmarks/readers.py MODEL [--grids 1 4 8] [--tokens 64] [--temperature 0] [--rounds 2]

Both get the reader's real requests about an 8K scene, in the same precision, and cut their own
tiles. No tile is read twice, and the first round is a warm-up. Give a model from random_qwen.py,
whose replies all run to --tokens.
"""

import argparse
import asyncio
import statistics
import time

import torch
from PIL import Image

from vps import background
from vps.geometry import Box, grid
from vps.images import Region, View, open_picture
from vps.models import Message, Request
from vps.models.chat import to_chat
from vps.models.local import LocalModel
from vps.models.local.checkpoints import find_checkpoint
from vps.models.local.devices import choose_device
from vps.models.local.general.pretrained import load_pretrained
from vps.search.pages import list_pages
from vps.search.readers import reader_parts
from vps.settings import Settings
from vps.supervision.reading import reader_coordinates
from vps.supervision.student import student_agent
from vps.tasks.scenes import demo_scene

QUESTION = "What number is written on the bus?"


async def requests(agent, picture, n, shift):
    search = agent.begin(QUESTION, (), [picture], await list_pages([picture], QUESTION))
    whole, asked = picture.source.whole(1).box, []
    for row, boxes in enumerate(grid(Box(shift, 0, whole.x2, whole.y2), n, n), 1):
        for column, box in enumerate(boxes, 1):
            size = agent.reader.family.fit(box.size, agent.settings.reader.pixels)
            view = View(region=Region(source=picture.source.id, page=1, box=box), size=size)
            coordinates = reader_coordinates(agent, view)
            parts = reader_parts(search, f"r{row}c{column}", "the bus", view, coordinates)
            message = Message(role="user", parts=tuple(parts))
            asked.append(Request([message], {picture.source.id: picture}))
    return asked


async def ours(model, asked):
    replies = await asyncio.gather(*map(model.generate, asked))
    return sum(reply.usage.output_tokens for reply in replies)


async def stock(network, processor, model, asked):
    chats = [to_chat(request, model.family, native=False) for request in asked]
    (picture,) = asked[0].pictures.values()
    tiles = await asyncio.gather(*(picture.pixels(chat.views[0]) for chat in chats))
    texts = processor.apply_chat_template(
        [chat.messages for chat in chats], add_generation_prompt=True, enable_thinking=False
    )
    images = [[Image.fromarray(tile)] for tile in tiles]
    inputs = processor(text=texts, images=images, padding=True, return_tensors="pt")
    own, length = model.settings, inputs["input_ids"].shape[1]
    how = {"do_sample": True, "temperature": own.temperature, "top_p": own.top_p, "top_k": 0}
    ids = network.generate(
        **inputs.to(network.device), **how if own.temperature else {}, max_new_tokens=own.max_tokens
    )
    return ids[:, length:].cpu().numel()


async def main(given):
    own = {"max_tokens": given.tokens, "temperature": given.temperature, "top_p": 0.95}
    own |= {"name": given.model, "pixels": given.pixels, "thinking": False}
    settings = Settings(model=own, reader=own)
    agent, model = student_agent(settings), LocalModel(settings.role("reader"))
    await model.prepare()
    checkpoint = find_checkpoint(given.model, asyncio.Event())
    network, processor = load_pretrained(checkpoint, choose_device(None), None)
    processor.tokenizer.pad_token = processor.tokenizer.eos_token
    processor.tokenizer.padding_side = "left"
    sides = {
        "vps": lambda asked: ours(model, asked),
        "transformers": lambda asked: stock(network, processor, model, asked),
    }
    with await open_picture(demo_scene().image) as picture:
        for n in given.grids:
            seconds = {name: [] for name in sides}
            for turn in range(1 + given.rounds):
                for shift, (name, run) in enumerate(sides.items(), 2 * turn):
                    asked = await requests(agent, picture, n, shift)
                    start = time.perf_counter()
                    assert await run(asked) == len(asked) * given.tokens
                    seconds[name].append(time.perf_counter() - start)
            first = ", ".join(f"{each[0]:.2f}" for each in seconds.values())
            own, peer = (statistics.median(each[1:]) for each in seconds.values())
            print(
                f"{n}×{n}: vps {own:.2f} s, transformers {peer:.2f} s, {peer / own:.2f}×"
                f" (warm-ups {first} s)",
                flush=True,
            )
    if torch.cuda.is_available():
        print(f"At most {torch.cuda.max_memory_allocated() / 2**30:.0f} GiB, with both models")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--grids", type=int, nargs="+", default=[1, 4, 8])
    parser.add_argument("--temperature", type=float, default=0)
    for name, default in {"tokens": 64, "pixels": 512 * 512, "rounds": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    background.wait(main(parser.parse_args()))
