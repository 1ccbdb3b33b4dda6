"""Can the generated questions be answered from the options alone, or from an overview?

python benchmarks/scenes.py                     without a model: a blind guesser, and sizes
python benchmarks/scenes.py --model NAME        also asks a model that gives probabilities
"""

import argparse
import asyncio
import io
import math
import tempfile
import time
from collections import Counter, defaultdict
from itertools import groupby
from pathlib import Path

from PIL import Image

from vps.geometry import Box, Size
from vps.images import Region, View, open_picture
from vps.models import Message, Request, open_model
from vps.search.answers import letter
from vps.settings import load_settings
from vps.tasks import load_tasks
from vps.tasks.scenes import synth, synthesize
from vps.tasks.scenes.drawings import SUBJECTS

MEGAPIXEL = 2**20
ONE_LABEL = ("text", "number", "seam", "colour", "easy")  # where a crop gives nothing else away


def chance(tasks):
    return 100 * sum(1 / len(task.options) for task in tasks) / len(tasks)


def blind_guessers(folder, count):
    """Each learns from half of the questions which options tend to be right, and tries the rest."""
    # The size of a scene has no bearing on the options, so these are as small as can be.
    tasks = list(load_tasks(synthesize(folder, count, size=Size(1400, 1400), per_scene=2)))
    tasks = [task for task in tasks if task.category != "easy"]
    seen, unseen = tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :]
    features = {
        "place": lambda task, n: (len(task.options), n),
        "text": lambda task, n: task.options[n].partition(" such ")[0],
        "text and subject": lambda task, n: (task.options[n], task.extra["subject"]),
        "alphabetical rank": lambda task, n: sorted(task.options).index(task.options[n]),
        "length rank": lambda task, n: sorted(task.options, key=len).index(task.options[n]),
    }
    print(f"Options alone, {len(unseen)} questions; chance is {chance(unseen):.1f}%")
    for name, feature in features.items():
        offered, right = Counter(), Counter()
        for task in seen:
            for n in range(len(task.options)):
                offered[feature(task, n)] += 1
                right[feature(task, n)] += letter(n) == task.answer
        hits = 0
        for task in unseen:
            keys = [feature(task, n) for n in range(len(task.options))]
            rates = [(right[key] + 1) / (offered[key] + 4) for key in keys]
            hits += letter(rates.index(max(rates))) == task.answer
        print(f"  guessing by {name}: {100 * hits / len(unseen):.1f}%")


def sizes():
    for megapixels in (4, 8):
        shrink = math.sqrt(synth.SIZE.area / (megapixels * MEGAPIXEL))
        print(f"Lettering in a {megapixels}-megapixel overview: {synth.DETAIL / shrink:.1f} pixels")


async def choose(model, question, options, image=None, box=None):
    """The letter that the model finds likeliest, shown `box` of `image`, or all of it."""
    letters = [letter(n) for n in range(len(options))]
    listed = "\n".join(f"{label}. {text}" for label, text in zip(letters, options, strict=True))
    parts, pictures = [f"{question}\n{listed}\nAnswer with the letter."], {}
    if image:
        whole, family = image.source.pages[1].box, model.family
        region = Region(source=image.source.id, page=1, box=box or whole)
        budget = family.tile_pixels if box else family.overview_pixels
        parts.insert(0, View(region=region, size=family.fit(region.box.size, budget, budget)))
        pictures[image.source.id] = image
    messages = [
        Message(role="user", parts=tuple(parts)),
        Message(role="assistant", parts=("Answer:",)),
    ]
    reply = await model.score(Request(messages, pictures), [f" {label}" for label in letters])
    return letters[reply.scores.index(max(reply.scores))]


async def ask_model(name, tasks):
    model = open_model(load_settings(model=name), "model")
    await model.prepare()
    results = defaultdict(list)
    for path, about_it in groupby(tasks, lambda task: task.image):
        with Image.open(path) as whole:
            small = whole.resize(Size(*whole.size).within(8 * MEGAPIXEL), Image.Resampling.LANCZOS)
            scale = small.width / whole.width
        small.save(lossless := io.BytesIO(), "BMP")
        with await open_picture(path) as scene, await open_picture(lossless.getvalue()) as overview:
            for task in about_it:
                shown = {"no image": (), "the model's own overview": (scene,)}
                if task.category in ONE_LABEL:
                    box = Box(*task.extra["subject_boxes"][0])
                    shrunk = Box.around(*(edge * scale for edge in box))
                    shown["the subject, enlarged from an 8-megapixel overview"] = overview, shrunk
                    shown["the subject, from the original"] = scene, box
                    names = list(SUBJECTS)
                    named = await choose(model, "What is this?", names, scene, box)
                    right = letter(names.index(task.extra["subject"]))
                    results["all", "naming the subject"].append((named == right, 1 / len(names)))
                for condition, view in shown.items():
                    chosen = await choose(model, task.question, task.options, *view)
                    kind = "easy" if task.category == "easy" else "others"
                    results[kind, condition].append((chosen == task.answer, 1 / len(task.options)))
    for (kind, condition), rows in sorted(results.items()):
        hits, luck = map(sum, zip(*rows, strict=True))
        print(f"{kind}, {condition}: {hits} of {len(rows)} right; chance gives {luck:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=88, help="questions for the model")
    parser.add_argument("--blind", type=int, default=2200, help="questions for the guessers")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sizes()
        if arguments.blind:
            blind_guessers(Path(folder, "blind"), arguments.blind)
        if arguments.model:
            start = time.perf_counter()
            tasks = load_tasks(synthesize(Path(folder, "full"), arguments.count, seed=1))
            print(f"Made {len(tasks)} questions in {time.perf_counter() - start:.1f} s")
            asyncio.run(ask_model(arguments.model, tasks))


if __name__ == "__main__":
    main()
