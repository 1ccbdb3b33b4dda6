"""How busy `vps eval` keeps a server, how its memory grows, and how fast runs are compared.

python benchmarks/throughput.py busy     500 questions, 2 s a request, 64 at once
python benchmarks/throughput.py memory   500 and 5,000 questions, with no latency
python benchmarks/throughput.py compare  the paired bootstrap against scipy's
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from standin import call, completion, standin

LIMIT = 64
PHOTOS = 20
RECORD = json.dumps(
    {"useful": False, "priority": 0, "evidence": "Only a field."}
    | {"candidate_answer": None, "bbox": None, "confidence": 0.1}
)


def write_tasks(folder, count):
    """Noise at two scales, which compresses about as badly as a photo."""
    random = np.random.default_rng(0)
    for number in range(PHOTOS):
        coarse = Image.fromarray(random.integers(0, 230, (94, 125, 3), np.uint8))
        pixels = np.asarray(coarse.resize((2000, 1500), Image.Resampling.BICUBIC)).clip(0, 235)
        grain = random.integers(0, 20, (1500, 2000, 1), np.uint8)
        Image.fromarray(pixels + grain).save(folder / f"{number}.jpg", quality=85)
    with (folder / "tasks.jsonl").open("w") as file:
        for number in range(count):
            task = {"image": f"{number % PHOTOS}.jpg", "question": f"What colour is car {number}?"}
            print(json.dumps(task | {"answer": "red", "boxes": [[900, 700, 940, 730]]}), file=file)


def evaluate(count, latency, flags):
    """Each question takes a 3×3 grid, a zoom and an answer: 12 requests."""
    waited = 0.0

    async def model(seen):
        nonlocal waited
        await asyncio.sleep(latency)
        waited += latency
        calls = [call("grid_search", n=3), call("zoom_in", boxes=[0.4, 0.4, 0.6, 0.6])]
        if not seen.tools:
            return completion(RECORD, usage=(900, 40))
        if len(seen.results) < len(calls):
            return completion(calls=[calls[len(seen.results)]], usage=(4000, 40))
        return completion("Answer: red", usage=(5000, 10))

    with tempfile.TemporaryDirectory() as name, standin(model, record=False) as server:
        write_tasks(Path(name), count)
        command = [Path(sys.executable).with_name("vps"), "eval", "tasks.jsonl", "--out", "run"]
        command += ["-m", server.model, "--concurrency", str(LIMIT), *flags]
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=name, stdout=subprocess.DEVNULL)
        _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        summary = json.loads(Path(name, "run", "summary.json").read_text())
    assert summary["correct"] == count
    print(
        f"{count} questions, {server.count} requests, at most {server.peak} at once:",
        f"{seconds:.0f} s from start to exit, {usage.ru_utime + usage.ru_stime:.0f} s of CPU,",
        f"{usage.ru_maxrss // 1024} MB, median episode {summary['latency']['median']:.1f} s",
        flush=True,
    )
    return waited / (seconds * LIMIT), usage.ru_maxrss


def compare():
    from scipy import stats

    from vps.evaluation.statistics import RESAMPLES, bootstrap

    for questions in (200, 2000, 20_000):
        values = np.random.default_rng(0).integers(-1, 2, (questions, 4))
        groups = np.repeat(range(questions), 4).tolist()
        started = time.perf_counter()
        bootstrap(values.ravel().tolist(), groups)
        ours = time.perf_counter() - started
        options = {"n_resamples": RESAMPLES, "method": "percentile", "batch": 500}
        stats.bootstrap((values.mean(axis=1),), np.mean, **options)
        theirs = time.perf_counter() - started - ours
        print(f"{questions} questions × 4: {ours * 1000:.0f} ms, scipy {theirs * 1000:.0f} ms")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part", choices=["busy", "memory", "compare"])
    parser.add_argument("--questions", type=int, default=500)
    arguments, flags = parser.parse_known_args()  # the rest goes to vps eval
    if arguments.part == "busy":
        print(f"The server was {evaluate(arguments.questions, 2, flags)[0]:.1%} busy.")
    elif arguments.part == "memory":
        small, large = (evaluate(arguments.questions * n, 0, flags)[1] for n in (1, 10))
        print(f"Ten times the questions took {large / small:.2f}× the memory.")
    else:
        compare()


if __name__ == "__main__":
    main()
