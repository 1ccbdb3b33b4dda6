"""Times the pictures of one search against Pillow, and measures their memory.

    python benchmarks/pictures.py [8k] [240mp] [grid] [gigapixel] [many] [--photo FILE]

Every timing runs in a fresh process, from opening the file to the last JPEG, without imports.
The files are made once in --folder, from drawn detail or by repeating --photo at its own scale.
"""

import argparse
import asyncio
import io
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pyvips
from PIL import Image

from vps.geometry import Box, Size, grid
from vps.images import Region, View, open_picture

SIZES = {"3mp": Size(2000, 1500), "8k": Size(7680, 4320), "240mp": Size(20000, 12000)}
SIZES["gigapixel"] = Size(40000, 25000)
SAVE = {"jpg": {"Q": 90, "subsample_mode": "on"}}
SAVE["tif"] = {"tile": True, "compression": "jpeg", "Q": 85, "bigtiff": True}
SAVE["png"] = {"compression": 1}


def make(path, size, photo):
    if photo:
        patch = pyvips.Image.new_from_file(photo)
    else:  # detail at every scale, at about a camera's two bits a pixel
        noise = partial(pyvips.Image.gaussnoise, mean=0)
        layers = [noise(2048 >> i, 2048 >> i, sigma=3 + 3 * i, seed=i) for i in range(8)]
        shades = sum(layer.resize(2**i) for i, layer in enumerate(layers))
        hues = [noise(32, 32, sigma=15, seed=10 + i).resize(64) for i in range(3)]
        patch = (hues[0].bandjoin(hues[1:]) + shades + 128).cast("uchar")
    patch = patch.copy(interpretation="srgb").copy_memory()
    patch.embed(0, 0, *size, extend="mirror").write_to_file(path, **SAVE[path.suffix[1:]])


def plan(size, n, overview, place=1.0):
    """An overview, n × n tiles of at most 1024 pixels a side, and a zoom `place` of the way from
    the first corner to the last. A JPEG decodes from the top, so the last is the worst case."""
    tiles = [tile for row in grid(size.box, n, n, 0.1) for tile in row]
    x, y = int((size.width - 800) * place), int((size.height - 600) * place)
    zoom = Box(x, y, x + 800, y + 600)
    return [
        [(size.box, size.within(overview))],
        [(tile, tile.size.scaled(min(1, 1024 / max(tile.size)))) for tile in tiles],
        [(zoom, zoom.size)],
    ]


def with_pillow(path, steps, **resizing):
    Image.MAX_IMAGE_PIXELS = None
    image = Image.open(path).convert("RGB")
    for box, size in (view for step in steps for view in step):
        part = image if box.size == image.size else image.crop(box)
        part.resize(size, **resizing).save(io.BytesIO(), "JPEG", quality=90)


def pillow_lanczos(path, steps):
    with_pillow(path, steps, resample=Image.Resampling.LANCZOS)


def pillow_thumbnail(path, steps):
    """What `Image.thumbnail` does: a box filter first, then bicubic."""
    with_pillow(path, steps, reducing_gap=2)


def vps(path, steps):
    async def search():
        with await open_picture(path) as picture:
            for step in steps:  # a search cannot ask for a step before the last one is read
                regions = [Region(source=picture.source.id, page=1, box=box) for box, _ in step]
                views = [View(region=r, size=s) for r, (_, s) in zip(regions, step, strict=True)]
                await asyncio.gather(*map(picture.jpeg, views))

    asyncio.run(search())


def megabytes(field="VmHWM"):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def timed(tool, path, steps):
    start = time.perf_counter()
    tool(path, steps)
    return time.perf_counter() - start, megabytes()


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(title, tools, path, steps, repeats):
    runs = [[apart(timed, tool, path, steps) for tool in tools] for _ in range(repeats)]
    print(f"{title} ({path.suffix[1:]}, {path.stat().st_size / 1e6:.0f} MB), medians of {repeats}")
    for i, tool in enumerate(tools):
        seconds, memory = map(statistics.median, zip(*(run[i] for run in runs), strict=True))
        share = statistics.median(run[0][0] / run[i][0] for run in runs)
        against = f"  vps takes {share:.0%}" if i else ""
        print(f"  {tool.__name__:17} {seconds:6.2f} s {memory:6.0f} MB{against}", flush=True)


def many(path, steps):
    """As an evaluation does: 32 pictures open at once, again and again."""

    async def question():
        with await open_picture(path) as picture:
            for box, size in steps[0] + steps[1]:
                region = Region(source=picture.source.id, page=1, box=box)
                await picture.jpeg(View(region=region, size=size))

    async def run():
        for count in range(32, 641, 32):
            start = time.perf_counter()
            await asyncio.gather(*(question() for _ in range(32)))
            if count in (64, 320, 640):
                each = (time.perf_counter() - start) / 32 * 1000
                print(f"  after {count} pictures: {megabytes():.0f} MB at most, {each:.0f} ms each")

    asyncio.run(run())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["8k", "240mp", "grid"])
    parser.add_argument("--photo")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "vps-pictures"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    def file(name, suffix="jpg"):
        path = options.folder / f"{name}-{Path(options.photo or 'drawn').stem}.{suffix}"
        if not path.exists():
            apart(make, path, SIZES[name], options.photo)
        return path

    tools = [vps, pillow_lanczos, pillow_thumbnail]
    for job in options.jobs:
        if job == "grid":
            steps = plan(SIZES["8k"], 8, 8_000_000)
            compare("8k, 64 tiles, 8 MP overview", tools, file("8k"), steps, options.repeats)
        elif job == "gigapixel":
            for suffix in SAVE:
                compare(job, [vps], file(job, suffix), plan(SIZES[job], 8, 8_000_000), 1)
        elif job == "many":
            apart(many, file("3mp"), plan(SIZES["3mp"], 4, 8_000_000))
        else:
            for where, place in {"centre": 0.5, "last corner": 1.0}.items():
                steps = plan(SIZES[job], 4, 2_000_000, place)
                compare(f"{job}, zoom at the {where}", tools, file(job), steps, options.repeats)


if __name__ == "__main__":
    main()
