"""Times every feature through Python, the command and the server, on a small and a large input.

    python benchmarks/features.py [ask find eval ...]

The model is a stand-in in another process that answers at once, so the time is our own. Each cell
gives seconds on the clock, and in brackets the processor seconds of vps alone, which other work on
the machine hardly changes. Python and the servers are warm; a command includes its start.
"""

import argparse
import asyncio
import inspect
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, chdir
from pathlib import Path

import httpx2
import numpy as np
import psutil
import pyvips
from mcp import Client, StdioServerParameters

import vps
from vps import evaluation
from vps.geometry import Size
from vps.settings import load_settings
from vps.supervision.audits.boxes import audit_boxes
from vps.supervision.audits.overlap import audit_overlap
from vps.supervision.difficulty import Filter, filter_tasks
from vps.supervision.sources import import_tasks
from vps.supervision.tiles import TileOptions, label_tiles
from vps.supervision.trajectories import make_trajectories
from vps.tasks.scenes import synthesize

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from running import VPS, user, vps_serve
from server import serve_model
from sight import record
from standin import call, completion

QUESTION = "What colour is the car?"
SCENE = {"size": Size(3072, 2304), "detail": 10}
# A small input, and a large one: ten times a 12-megapixel photo, or many times the small one.
SIZES = {
    "ask": {"1 MP": (1200, 900), "120 MP": (12800, 9600)},
    "files": {"2 photos": 2, "100 photos": 100},
    "tasks": {"2 tasks": 2, "100 tasks": 100},
    "rows": {"100 rows": 100, "60,000 rows": 60_000},
    "scenes": {"4 tasks": 4, "40 tasks": 40},
}


async def model(seen):
    """A 3×3 grid, a zoom and the answer; or one object in each tile. It opens no picture."""
    text = seen.text
    if seen.tools:
        calls = [call("grid_search", n=3), call("zoom_in", boxes=[0.4, 0.4, 0.5, 0.5])]
        if calls := calls[len(seen.results) :]:
            return completion(calls=calls[:1], usage=(4000, 40))
        said = "Answer: red"
    elif '- "objects"' in text:
        thing = {"note": "a car", "bbox": [0.4, 0.4, 0.45, 0.45], "confidence": 0.7}
        said = json.dumps({"objects": [thing], "more": False})
    elif '- "match"' in text:
        said = json.dumps({"note": "a car", "match": True, "confidence": 0.9})
    else:
        said = record() if "response_format" in seen.body else "Answer: red"
    return completion(said, usage=(900, 40))


def photo(path, size, seed=0):
    """Noise at two scales, which compresses about as badly as a photo."""
    random = np.random.default_rng(seed)
    coarse = pyvips.Image.new_from_array(random.integers(0, 230, (60, 80, 3), np.uint8))
    patch = coarse.resize(20).numpy().clip(0, 235) + random.integers(
        0, 20, (1200, 1600, 1), np.uint8
    )
    pyvips.Image.new_from_array(patch).embed(0, 0, *size, extend="mirror").jpegsave(path, Q=85)
    return path


def photos(count):
    """A folder, and a task about each of its photos. No two files have the same bytes."""
    folder = Path(f"photos{count}")
    if not folder.exists():
        folder.mkdir()
        kinds = [Path(photo("one.jpg", (1600, 1200), seed)).read_bytes() for seed in range(2)]
        with (folder / "tasks.jsonl").open("w") as file:
            for n in range(count):
                (folder / f"{n}.jpg").write_bytes(kinds[n % 2] + bytes(n))
                task = {"image": f"{n}.jpg", "question": QUESTION, "answer": "red"}
                print(json.dumps(task | {"boxes": [[900, 700, 940, 730]]}), file=file)
    return folder


def command(*words):
    done = subprocess.run([VPS, *map(str, words)], capture_output=True, text=True)
    assert not done.returncode, done.stderr


def keep(name):
    """Keeps what a feature wrote, for the features that read it."""
    shutil.rmtree(name, ignore_errors=True)
    Path("out").rename(name)


def ways(python, words, server=None):
    return {"Python": python, "command": lambda: command(*words), "server": server}


def ask(size, servers):
    image = photo("photo.jpg", size)
    body = json.dumps({"messages": [user(QUESTION, Path(image).read_bytes())]})

    async def served():
        url = f"{servers['chat'].url}/v1/chat/completions"
        (await servers["http"].post(url, content=body)).raise_for_status()

    def python():
        assert vps.ask(image, QUESTION).answer == "red"

    return ways(python, ["ask", image, QUESTION], served)


def find(count, servers):
    folder = photos(count)

    async def served():
        arguments = {"path": str(folder), "what": "car", "size": 60}
        assert not (await servers["mcp"].call_tool("find", arguments)).is_error

    def python():
        assert vps.find(folder, "car", size=60, out="out").complete

    return ways(python, ["find", folder, "--what", "car", "--size", 60, "--out", "out"], served)


def evaluate(count, servers):
    tasks = photos(count) / "tasks.jsonl"

    def python():
        assert evaluation.evaluate(tasks, "out").correct == count
        keep(f"run{count}")

    return ways(python, ["eval", tasks, "--out", "out"])


def saved_run(count):
    evaluation.evaluate(photos(count) / "tasks.jsonl", f"run{count}")
    return f"run{count}"


def batch(count, servers):
    folder, flags = photos(count), ["--question", QUESTION, "--strategy", "direct"]

    def python():
        assert evaluation.batch(folder, "out", question=QUESTION, strategy="direct").complete

    return ways(python, ["batch", folder, *flags, "--out", "out"])


def score(count, servers):
    run = saved_run(count)
    return ways(lambda: evaluation.score(run), ["score", run])


def compare(count, servers):
    random = np.random.default_rng(0)
    for name in ("a.csv", "b.csv"):
        rows = (f"{n // 2},{n % 2},{n // 8},{random.integers(2)}\n" for n in range(count))
        Path(name).write_text("id,replicate,group,correct\n" + "".join(rows))
    return ways(lambda: evaluation.compare("a.csv", "b.csv"), ["compare", "a.csv", "b.csv"])


def view(count, servers):
    """From the start of `vps view` to a run's page and its last episode."""
    run = saved_run(count)

    def viewing():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen([VPS, "view", run], **pipes) as process:
            try:
                with httpx2.Client(base_url=process.stdout.readline().strip(), timeout=60) as page:
                    for path in ("/", f"/page/rows/{count - 1}"):
                        page.get(path).raise_for_status()
            finally:
                process.terminate()

    return {"command": viewing}


def html(size, servers):
    result = vps.ask(photo("photo.jpg", size), QUESTION)
    return {"Python": lambda: (result.html(), result.annotate())}


def scenes(count):
    tasks = Path(f"scenes{count}", "tasks.jsonl")
    return tasks if tasks.exists() else synthesize(tasks.parent, count, **SCENE)


def synth(count, servers):
    def python():
        synthesize(Path("out"), count, **SCENE)
        keep(f"scenes{count}")

    flags = [
        "--count",
        count,
        "--size",
        "{}x{}".format(*SCENE["size"]),
        "--detail",
        SCENE["detail"],
    ]
    return ways(python, ["data", "synth", *flags, "--out", "out"])


def data_step(name, python):
    """A step of `vps data` that reads tasks and fills a folder."""

    def feature(count, servers):
        tasks = scenes(count)
        return ways(lambda: python(tasks, Path("out")), ["data", name, tasks, "--out", "out"])

    return feature


def tiles(tasks, out):
    return label_tiles(tasks, out, load_settings(), TileOptions(grids=[4]))


def trajectories(tasks, out):
    return make_trajectories(tasks, out, load_settings())


def difficulty(count, servers):
    tasks, flags = photos(count) / "tasks.jsonl", ["--strategy", "direct", "--keep", "all-correct"]

    def python():
        filter_tasks(tasks, Path("out"), vps.Agent(strategy="direct"), Filter(keep=["all-correct"]))

    return ways(python, ["data", "difficulty", tasks, *flags, "--out", "out"])


def overlap(count, servers):
    a, b = photos(count), scenes(4)
    return ways(lambda: audit_overlap([a], [b]), ["data", "overlap", a, b])


def box_audit(count, servers):
    tasks = photos(count) / "tasks.jsonl"
    return ways(lambda: audit_boxes(tasks, tasks), ["data", "box-audit", tasks, tasks])


FEATURES = {
    "ask": (ask, "ask"),
    "html": (html, "ask"),
    "find": (find, "files"),
    "batch": (batch, "tasks"),
    "eval": (evaluate, "tasks"),
    "score": (score, "tasks"),
    "view": (view, "tasks"),
    "compare": (compare, "rows"),
    "synth": (synth, "scenes"),
    "tasks": (data_step("tasks", import_tasks), "scenes"),
    "tiles": (data_step("tiles", tiles), "scenes"),
    "trajectories": (data_step("trajectories", trajectories), "scenes"),
    "difficulty": (difficulty, "scenes"),
    "overlap": (overlap, "files"),
    "box-audit": (box_audit, "tasks"),
}


async def timed(work, helpers):
    def spent():  # by this process, the commands that have ended, and the servers
        return sum(os.times()[:4]) + sum(sum(each.cpu_times()[:2]) for each in helpers)

    for folder in ("out", "cache"):
        shutil.rmtree(folder, ignore_errors=True)
    started, before = time.perf_counter(), spent()
    if inspect.isawaitable(result := work()):
        await result
    return f"{time.perf_counter() - started:.2f} ({spent() - before:.2f})"


async def measure(names, standin):
    async with AsyncExitStack() as stack:
        name = os.environ["VPS_MODEL"]
        mcp = StdioServerParameters(command=VPS, args=["mcp", "-m", name], env=dict(os.environ))
        servers = {
            "chat": stack.enter_context(vps_serve("-m", name)),
            "mcp": await stack.enter_async_context(Client(mcp)),
            "http": await stack.enter_async_context(httpx2.AsyncClient(timeout=600)),
        }
        helpers = [child for child in psutil.Process().children() if child.pid != standin.pid]
        print(f"{'':<14}{'':<13}{'Python':>15}{'command':>15}{'server':>15}")
        for name in names:
            feature, sizes = FEATURES[name]
            for number, (label, size) in enumerate(SIZES[sizes].items()):
                cells, works = [], feature(size, servers)
                for way in ("Python", "command", "server"):
                    if (work := works.get(way)) and not number and way != "command":
                        await timed(work, helpers)  # to warm up
                    cells.append(await timed(work, helpers) if work else "–")
                print(f"{name:<14}{label:<13}" + "".join(f"{c:>15}" for c in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=", ".join(FEATURES))
    names = parser.parse_args().names or list(FEATURES)
    if unknown := set(names) - FEATURES.keys():
        parser.error(f"there is no feature {min(unknown)}")
    pipe, other_end = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    standin = context.Process(target=serve_model, args=(model, other_end), daemon=True)
    standin.start()
    os.environ["VPS_MODEL"] = pipe.recv()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"  # so that overlap starts afresh each time
        asyncio.run(measure(names, standin))
    pipe.send("stop")


if __name__ == "__main__":
    main()
