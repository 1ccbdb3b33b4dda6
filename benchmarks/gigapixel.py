"""Finds 20-pixel marks in a gigapixel image with a stand-in that looks at the pixels.

    python benchmarks/gigapixel.py [tif|jpg|png]

Runs `vps ask` twice, thoroughly and by recursion, and reports calls, time and peak memory.
"""

import json
import math
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from vps import Episode
from vps.geometry import Box, grid

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from sight import draw, script, searcher
from standin import standin

WIDTH, HEIGHT, MARK = 40_000, 25_000, 20


def square(x, y, side=MARK):
    return Box(x, y, x + side, y + side)


def ask(image, handler, *flags):
    trace = image.with_suffix(".json")
    command = [Path(sys.executable).with_name("vps"), "ask", image, "What colour is the mark?"]
    with standin(handler, record=False) as server:
        started, peak = time.monotonic(), 0
        command += ["-m", server.model, "--trace", trace, "--json", *flags]
        process = psutil.Popen(command, stdout=subprocess.PIPE)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    calls = json.load(process.stdout)["usage"]["reader"]["calls"]
    print(f"  {calls} reader calls, {time.monotonic() - started:.0f} s, {peak / 1e6:.0f} MB")
    return Episode.model_validate_json(trace.read_text())


with tempfile.TemporaryDirectory() as folder:
    image, chance = Path(folder) / f"site.{(sys.argv[1:] or ['tif'])[0]}", random.Random(0)

    print("Thorough: marks in the corners, on tile edges and at random")
    marks = [square(x, y) for x in (0, WIDTH - MARK) for y in (0, HEIGHT - MARK)]
    tiles = grid(Box(0, 0, WIDTH, HEIGHT), 28, 44, 0.1)
    marks += [square(tiles[i][i].x2 - 10, tiles[i][i].y2 - 10) for i in range(2, 26, 3)]
    while len(marks) < 20:  # a reader gives one box, so no two may share a tile
        mark = square(chance.randrange(WIDTH - MARK), chance.randrange(HEIGHT - MARK))
        if all(math.dist(mark.centre, other.centre) > 1500 for other in marks):
            marks.append(mark)
    episode = ask(draw(image, (WIDTH, HEIGHT), marks), script("Answer: red"), "--thorough")
    boxes = [tile.record.bbox for tile in episode.steps[0].tiles if tile.record.bbox]
    errors = [int(abs(np.subtract(boxes, mark)).max(axis=1).min()) for mark in marks]
    print(f"  the worst edge of each mark's box is off by {errors} pixels")

    for mark in (square(19_990, 12_490), square(WIDTH - MARK, HEIGHT - MARK)):
        print(f"By recursion: a mark at {list(mark)} inside a 600-pixel clue")
        clue = mark.grown(600, 600, Box(0, 0, WIDTH, HEIGHT))
        episode = ask(draw(image, (WIDTH, HEIGHT), [mark], [clue]), searcher(n=4))
        print(f"  evidence {[list(item.box) for item in episode.outcome.evidence]}")
