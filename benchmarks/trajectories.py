"""How fast the exact teacher makes trajectories: python benchmarks/trajectories.py [COUNT ...]"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from vps.geometry import Size
from vps.settings import load_settings
from vps.supervision.teachers import Recipe
from vps.supervision.trajectories import make_trajectories
from vps.tasks.scenes import synthesize

STUDENT = {"name": "HuggingFaceTB/SmolVLM-256M-Instruct", "pixels": 512 * 512}
DISTINCT = 88  # tasks, which larger sets repeat under other ids, since scenes are slow to draw

with tempfile.TemporaryDirectory() as name:
    table = synthesize(Path(name), DISTINCT, seed=7, size=Size(3072, 2304))
    rows = [json.loads(line) for line in table.read_text().splitlines()]
    for count in map(int, sys.argv[1:] or [1000]):
        table.write_text(
            "".join(json.dumps(rows[n % DISTINCT] | {"id": str(n)}) + "\n" for n in range(count))
        )
        started, student = time.process_time(), load_settings(model=STUDENT, report="dense")
        manifest = make_trajectories(
            table, Path(name, str(count)), student, None, Recipe(noise=0.2)
        )
        seconds = time.process_time() - started
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"{manifest}\n{seconds:.1f} CPU seconds, {memory} MB at the peak\n")
