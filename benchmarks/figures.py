"""Regenerates the figures in the docs, by running the scripts that measure them.

    python benchmarks/figures.py                     all that need no data of yours
    python benchmarks/figures.py grid server         some, by name
    python benchmarks/figures.py --data VSTAR=vstar  also those that read this folder
    python benchmarks/figures.py --list

Each script prints its own figures. Run nothing else meanwhile.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = {
    "PHOTOS": "a folder of photos",
    "VSTAR": "V*Bench's questions",
    "COCO": "COCO's annotations/ and val2017/",
    "CORPUS": "what vps data tiles or vps data trajectories wrote",
    "MSRA": "MSRA-TD500",
}

# A name, the page that holds its figures, and its commands. OUT is a scratch folder.
FIGURES = {
    "features": ("speed", ["features.py"]),
    "grid": ("search", ["grid.py"]),
    "gigapixel": ("search", ["gigapixel.py tif", "gigapixel.py jpg", "gigapixel.py png"]),
    "pictures": ("pictures", ["pictures.py 8k 240mp many --repeats 3 --folder OUT/pictures"]),
    "served": ("models", ["served.py"]),
    "server": ("serving", ["server.py"]),
    "viewer": ("viewer", ["viewer.py"]),
    "loading": ("tasks", ["loading.py"]),
    "scenes": ("tasks", ["scenes.py --model HuggingFaceTB/SmolVLM-500M-Instruct"]),
    "throughput": ("evaluation", [f"throughput.py {job}" for job in ("busy", "memory", "compare")]),
    "finding": ("finding", ["finding.py folder", "finding.py merging", "finding.py accuracy COCO"]),
    "tiles": (
        "in-process",
        [
            "tiles.py speed PHOTOS --peers bfloat16",
            "tiles.py start PHOTOS",
            "tiles.py agreement PHOTOS --tiles 12",
        ],
    ),
    "questions": ("guided", ["vps matrix VSTAR --out OUT/vstar", "questions.py speed VSTAR"]),
    "second_set": (
        "guided",
        ["second_set.py COCO MSRA OUT/second && vps matrix OUT/second/tasks.jsonl --out OUT/runs"],
    ),
    "overlap": ("audits", ["overlap.py --photos PHOTOS"]),
    "trajectories": ("trajectories", ["trajectories.py 300 3000"]),
    "training": ("training", ["training.py CORPUS"]),
    "grpo": ("grpo", ["grpo.py"]),
}
_PLACE = re.compile(rf"^({'|'.join([*DATA, 'OUT'])})\b")


def run(command, places):
    """What became of one command of the table."""
    needed = {found[1] for word in command.split() if (found := _PLACE.match(word))}
    if missing := sorted(needed - places.keys()):
        return "skipped: give " + " ".join(f"--data {name}=FOLDER" for name in missing)
    started = time.perf_counter()
    for step in command.split(" && "):
        program, *words = (_PLACE.sub(lambda m: places[m[1]], word) for word in step.split())
        launch = [sys.executable, Path(__file__).with_name(program)]
        if program == "vps":
            launch = [Path(sys.executable).with_name("vps")]
        print(f"\n$ {shlex.join([program, *words])}", flush=True)
        if status := subprocess.run([*launch, *words]).returncode:
            return f"FAILED with status {status}"
    return f"{time.perf_counter() - started:,.0f} s"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=", ".join(FIGURES))
    about = "\n".join(f"{name}: {meaning}" for name, meaning in DATA.items())
    parser.add_argument("--data", action="append", default=[], metavar="NAME=FOLDER", help=about)
    parser.add_argument("--list", action="store_true", help="print the commands, and run none")
    given = parser.parse_args()
    places = dict(each.partition("=")[::2] for each in given.data)
    if unknown := (set(given.names) - FIGURES.keys()) | (places.keys() - DATA.keys()):
        parser.error(f"{min(unknown)} is not known; see --help")
    with tempfile.TemporaryDirectory() as out:
        rows = [
            (
                name,
                FIGURES[name][0],
                command,
                "" if given.list else run(command, places | {"OUT": out}),
            )
            for name in given.names or FIGURES
            for command in FIGURES[name][1]
        ]
    print()
    for name, page, command, outcome in rows:
        print(f"{name:<14}{f'docs/{page}.md':<22}{command:<45}  {outcome}".rstrip())
    sys.exit(any(outcome.startswith("FAILED") for *_, outcome in rows))


if __name__ == "__main__":
    main()
