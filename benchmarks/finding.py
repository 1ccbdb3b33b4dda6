"""How well and how fast `vps find` works.

python benchmarks/finding.py accuracy COCO   precision and recall on scenes composed from COCO
python benchmarks/finding.py folder          200 and 2,000 photos against a stand-in
python benchmarks/finding.py merging         10,000 and 100,000 boxes
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

from PIL import Image, ImageOps

import vps
from vps.background import wait
from vps.evaluation.detection import Detections, centred
from vps.geometry import Box, Size, covering, grid
from vps.search.finding.merging import Sighting, merge

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from marks import finder, paint
from standin import completion, standin

SCENE, CELL = Size(2048, 1536), Size(512, 384)
KINDS, OBJECTS = 10, 20
SIDES, STATED_SIZE = (100, 200), 150  # an object's longer side, in pixels
MOST_ENLARGED, MARGIN = 3, 0.2


def compose(coco, split, count, folder):
    """Yields each scene's path and, for each of the split's commonest kinds, two lists of boxes.

    The first are objects, cut out with a margin and strewn over photos that hold none of these
    kinds. The second are other labelled objects that came along, which count neither way.
    """
    labels = json.loads((coco / "annotations" / f"instances_{split}.json").read_bytes())
    names = {category["id"]: category["name"] for category in labels["categories"]}
    photos = {image["id"]: coco / split / image["file_name"] for image in labels["images"]}
    by_photo, by_kind = defaultdict(list), defaultdict(list)
    for label in sorted(labels["annotations"], key=lambda label: -label["area"]):
        x, y, width, height = label["bbox"]
        name, box = names[label["category_id"]], Box.around(x, y, x + width, y + height)
        by_photo[photos[label["image_id"]]].append((name, box))
        if not label["iscrowd"]:
            by_kind[name].append((photos[label["image_id"]], box))
    kinds = sorted(by_kind, key=lambda name: (-len(by_kind[name]), name))[:KINDS]
    backdrops = [p for p in photos.values() if not {name for name, _ in by_photo[p]} & set(kinds)]
    for number in range(count):
        rng, scene, taken = random.Random(f"{split} {number}"), Image.new("RGB", SCENE), []
        gold, bystanders = {name: [] for name in kinds}, defaultdict(list)
        for corner in product(*map(range, (0, 0), SCENE, CELL)):
            scene.paste(ImageOps.fit(Image.open(rng.choice(backdrops)), CELL), corner)
        for name in rng.choices(kinds, k=OBJECTS):
            # The smaller half of a kind are specks that nobody could name out of their photo.
            path, box = rng.choice(by_kind[name][: len(by_kind[name]) // 2])
            photo, longer = Image.open(path), max(box.size)
            cut = box.grown(*(n + 2 * MARGIN * longer for n in box.size), Size(*photo.size).box)
            size = cut.size.scaled(min(rng.randint(*SIDES) / longer, MOST_ENLARGED))
            taken.append(place := free_place(size, taken, rng))
            scene.paste(photo.resize(size, box=cut), place)
            gold[name].append(moved(box, cut, place))
            for other, its_box in by_photo[path]:
                if its_box != box and (part := its_box.intersection(cut)):
                    bystanders[other].append(moved(part, cut, place))
        path = folder / f"{split}-{number}.jpg"
        scene.save(path, quality=92)
        yield path, gold, bystanders


def free_place(size, others, rng):
    while True:
        x, y = (rng.randrange(room - length) for room, length in zip(SCENE, size, strict=True))
        box = Box(x, y, x + size.width, y + size.height)
        if not any(map(box.intersection, others)):
            return box


def moved(box, old, new):
    scale = new.width / old.width
    return Box.around(*(new[i % 2] + (edge - old[i % 2]) * scale for i, edge in enumerate(box)))


def counted(found, gold, bystanders):
    def is_on(box, others):
        return any(Box.around(*box.centre, *box.centre).intersection(other) for other in others)

    return [b for b in found if any(centred(b, g) for g in gold) or not is_on(b, bystanders)]


def accuracy(coco, split, scenes, model):
    tallies = defaultdict(Detections)
    agents = {check: vps.Agent(model, check=check) for check in (False, True)}
    with tempfile.TemporaryDirectory() as folder:
        for path, gold, bystanders in compose(coco, split, scenes, Path(folder)):
            for (check, agent), name in product(agents.items(), gold):
                findings = wait(agent.find(path, name, size=STATED_SIZE))
                assert findings.complete, findings.unread
                found = counted([o.box for o in findings.objects], gold[name], bystanders[name])
                for part in (name, "all"):
                    tallies[check, part].count(found, gold[name])
    for (check, name), tally in sorted(tallies.items()):
        print("checked  " if check else "unchecked", f"{name:12}", tally.figures())


def folder_run(count):
    """A cap, a kill, and then the rest. Each photo is two tiles, and every tenth holds a mark."""
    handle = finder()

    def model(seen):
        return completion(handle(seen), usage=(900, 100))

    with tempfile.TemporaryDirectory() as folder, standin(model, record=False) as server:
        for n in range(count):
            marks = [(100, 100, 140, 140)] * (n % 10 == 0)
            paint(Path(folder) / f"{n}.jpg", (1100 + n % 200, 600 + n // 200), marks)
        command = [Path(sys.executable).with_name("vps"), "find", folder, "--what", "red mark"]
        command += ["--json", "--out", Path(folder) / "run", "-m", server.model]
        told = json.loads(subprocess.check_output([*command, "--dry-run"]))["scan_calls"]

        subprocess.run([*command, "--max-tokens", str(count // 5 * 1000)], capture_output=True)
        overshoot = server.count - count // 5
        with subprocess.Popen(command) as killed:
            while server.count < count // 2:
                time.sleep(0.01)
            killed.kill()
        started, run = time.monotonic(), subprocess.Popen(command, stdout=subprocess.PIPE)
        found = json.load(run.stdout)
        used = os.wait4(run.pid, 0)[2]
        repeated = server.count - sum(usage["calls"] for usage in found["usage"].values())
        print(
            f"{count} photos: {len(found['objects'])} objects; {found['usage']['reader']['calls']} "
            f"scans, {told} foretold; {overshoot} calls past the cap; {repeated} repeated after "
            f"the kill; the last sitting took {time.monotonic() - started:.1f} s and "
            f"{used.ru_maxrss / 1024:.0f} MB"
        )


def merging(count):
    across = round(count**0.5)
    page = Size(200 * across, 200 * across)
    rng, sightings = random.Random(0), []
    for tile in (tile for row in grid(page.box, *covering(page, 1024, 0.1)) for tile in row):
        for cell in product(*(range(tile[i] // 200, tile[i + 2] // 200 + 1) for i in (0, 1))):
            rng.seed(str(cell))
            x, y = (200 * n + rng.randrange(140) for n in cell)
            if part := Box(x, y, x + 50, y + 50).intersection(tile):
                sightings.append(Sighting(part, tile))
    started = time.process_time()
    objects = len(merge(sightings))
    print(
        f"{len(sightings)} boxes, {objects} of {across**2}: {time.process_time() - started:.2f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "folder", "merging"])
    parser.add_argument("coco", nargs="?", type=Path, help="holds annotations/ and the split")
    parser.add_argument("--split", default="val2017")
    parser.add_argument("--scenes", type=int, default=8)
    parser.add_argument("--model")
    given = parser.parse_args()
    if given.part == "accuracy":
        accuracy(given.coco, given.split, given.scenes, given.model)
    elif given.part == "folder":
        for photos in (200, 2000):
            folder_run(photos)
    else:
        for boxes in (10_000, 100_000):
            merging(boxes)
