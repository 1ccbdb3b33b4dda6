"""The in-process model beside stock transformers, on tiles cut from a folder of photos.

python benchmarks/tiles.py speed PHOTOS       seconds a tile, peer and product in turn
python benchmarks/tiles.py agreement PHOTOS   features and yes/no log-odds against float32
python benchmarks/tiles.py start PHOTOS       what a new process adds to a warm answer
"""

import argparse
import asyncio
import itertools
import os
import resource
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

from vps.geometry import Box, Size
from vps.images import Region, View, open_picture
from vps.models import Message, Request
from vps.models.local import LocalModel
from vps.models.local.loading import SMALL, load
from vps.settings import ModelSettings

THINGS = ["person", "chair", "bottle", "window"]
ANSWERS = ["Yes", "No"]


async def fresh_tiles(folder):
    """Squares of several sizes and places, from each photo in turn, none of them twice."""
    random = np.random.default_rng(0)
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() in (".jpg", ".png"))
    for file in itertools.cycle(files):
        picture = await open_picture(file)
        size = picture.source.pages[1]
        side = int(min(size) * random.uniform(0.3, 0.95))
        x, y = (int(random.integers(length - side)) for length in size)
        yield picture, Region(source=picture.source.id, page=1, box=Box(x, y, x + side, y + side))


async def take(tiles, count):
    return [await anext(tiles) for _ in range(count)]


def question(thing):
    return f"Is there a {thing} in the image?"


async def log_odds(model, tiles, things=THINGS[:1], side=512):
    requests = [
        Request(
            [Message(role="user", parts=(View(region=region, size=Size(side, side)), question(t)))],
            {picture.source.id: picture},
        )
        for picture, region in tiles
        for t in things
    ]
    replies = await asyncio.gather(*(model.score(request, ANSWERS) for request in requests))
    return np.array([reply.scores[0] - reply.scores[1] for reply in replies]).reshape(
        len(tiles), -1
    )


class Stock:
    """One forward pass of transformers for the same log-odds, with nothing wasted."""

    def __init__(self, name, precision):
        import transformers

        transformers.logging.disable_progress_bar()
        self.processor = transformers.AutoProcessor.from_pretrained(name)
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=precision)

    async def log_odds(self, tiles):
        import torch

        content = [{"type": "image"}, {"type": "text", "text": question(THINGS[0])}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        images = [[await p.pixels(View(region=region, size=Size(512, 512)))] for p, region in tiles]
        inputs = self.processor(
            text=[text] * len(tiles),
            images=images,
            do_resize=False,
            do_image_splitting=False,
            return_tensors="pt",
        )
        with torch.inference_mode():
            logits = self.model(**inputs, logits_to_keep=1, use_cache=False).logits[:, -1].float()
        yes, no = (self.processor.tokenizer.encode(f" {answer}")[0] for answer in ANSWERS)
        return (logits[:, yes] - logits[:, no]).numpy()


async def seconds_each(read, tiles):
    started = time.perf_counter()
    await read(tiles)
    return (time.perf_counter() - started) / len(tiles)


async def speed(options, tiles):
    model = LocalModel(ModelSettings(name=options.model, device="cpu"))
    await log_odds(model, await take(tiles, 4))
    peers = {}
    for precision in options.peers:
        stock, some = Stock(options.model, precision), await take(tiles, 4)
        await stock.log_odds(some[:1])
        for batch in (1, 4):
            seconds = await seconds_each(stock.log_odds, some[:batch])
            print(f"stock {precision}, batch of {batch}: {seconds:.3f} s a tile")
            peers[seconds] = stock, batch
    stock, batch = peers[min(peers)]

    theirs, ours = [], []
    for _ in range(options.rounds):
        grid = await take(tiles, options.tiles)
        parts = [grid[start : start + batch] for start in range(0, 4, batch)]
        theirs.append(statistics.mean([await seconds_each(stock.log_odds, part) for part in parts]))
        ours.append(await seconds_each(lambda some: log_odds(model, some), grid))
    ratios = np.divide(theirs, ours)
    print(f"best stock: {np.median(theirs):.3f} s a tile; vps: {np.median(ours):.3f} s a tile")
    print(f"ratio: {np.median(ratios):.2f} (rounds: {np.round(ratios, 2).tolist()})")
    print(f"fastest rounds: {min(theirs):.3f} s against {min(ours):.3f} s")
    again = await seconds_each(lambda some: log_odds(model, some, THINGS[1:2]), grid)
    print(f"another question: {again:.3f} s a tile")
    for side in (384, 320, 256):
        seconds = await seconds_each(lambda some, s=side: log_odds(model, some, side=s), grid)
        print(f"{side} px: {seconds:.3f} s a tile")


async def agreement(options, tiles):
    from scipy.stats import spearmanr

    tiles = await take(tiles, options.tiles)
    tuned = ModelSettings(name=options.model, device="cpu")
    exact = tuned.model_copy(update={"precision": "float32"})
    expected = await log_odds(LocalModel(exact), tiles, THINGS)
    for side in (512, 384, 320, 256):
        found = await log_odds(LocalModel(tuned), tiles, THINGS, side)
        errors = abs(found - expected)
        ranks = [spearmanr(*pair).statistic for pair in zip(found.T, expected.T, strict=True)]
        print(
            f"{side} px: log-odds error {errors.mean():.2f} (largest {errors.max():.2f}),"
            f" same answer {((found > 0) == (expected > 0)).sum()} of {found.size},"
            f" rank correlation of tiles {np.mean(ranks):.3f}"
        )
    ours, theirs = (load(options.model, s, threading.Event()).engine for s in (tuned, exact))
    pairs = [
        (ours.tower.recall(key), kept.layers[0].numpy()) for key, kept in theirs.tower.kept.items()
    ]
    cosines = [np.mean((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1))) for a, b in pairs]
    print(f"feature cosine {np.mean(cosines):.4f} (worst tile {min(cosines):.4f})")
    print(f"the float32 log-odds have a standard deviation of {expected.std():.1f}")


async def start(options, _):
    for _ in range(options.rounds):
        command = [sys.executable, __file__, "child", options.photos, "--model", options.model]
        subprocess.run(command, env=os.environ | {"STARTED": str(time.time())}, check=True)


async def child(options, tiles):
    model = LocalModel(ModelSettings(name=options.model, device="cpu"))
    await log_odds(model, await take(tiles, 4))
    cold = time.time() - float(os.environ["STARTED"])
    warm = 4 * await seconds_each(lambda some: log_odds(model, some), await take(tiles, 4))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"cold {cold:.2f} s, warm {warm:.2f} s: {cold - warm:.2f} s more; peak {peak:.2f} GB")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (speed, agreement, start, child)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--peers", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tiles", type=int, default=16)
    arguments = parser.parse_args()
    asyncio.run(jobs[arguments.job](arguments, fresh_tiles(arguments.photos)))
