"""How long grid_search(8) takes on an 8K photo, when each request takes a second.

python benchmarks/grid.py [PHOTO]
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import vps
from vps.tasks.scenes import demo_scene

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from sight import record, script
from standin import call, standin


async def slow_reader(seen):
    await asyncio.sleep(1)
    return record()


def time_grid(photo, concurrency):
    handler = script(call("grid_search", n=8), "Answer: done", reader=slow_reader)
    with standin(handler, record=False) as server:
        result = vps.ask(photo, "What is there?", model=server.model, concurrency=concurrency)
    (step,) = result.episode.steps
    assert sum(tile.record is not None for tile in step.tiles) == 64
    print(
        f"concurrency {concurrency or 'default'}: {server.peak} in flight,"
        f" grid {step.seconds:.2f} s, whole question {result.seconds:.2f} s"
    )


with tempfile.TemporaryDirectory() as folder:
    photo = Path(sys.argv[1] if sys.argv[1:] else f"{folder}/scene.jpg")
    if not sys.argv[1:]:
        photo.write_bytes(demo_scene().image)
    for concurrency in (64, 64, 64, None):
        time_grid(photo, concurrency)
