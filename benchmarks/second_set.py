"""Builds a development set of other photos, wordings and kinds of question than V*Bench's.

    python benchmarks/second_set.py TINY_COCO MSRA_TD500 OUT

The questions and the answers written here are model-labelled. Which things a COCO photo holds,
and where, comes from COCO's own annotations (Lin et al., 2014). The photos of signs are from
MSRA-TD500 (Yao et al., 2012).
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, cycle
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image

from vps.geometry import Box, Size
from vps.tasks.scenes.synth import synthesize

Row = dict[str, Any]
Things = dict[str, list[Box]]

CELL = Size(560, 420)
COLUMNS, ROWS = 4, 4

# The right answer comes first. One answer alone makes a free-form question.
DETAILS = {
    25560: ("Which pet is standing in front of the television?", "a cat|a dog|a rabbit|a parrot"),
    58636: ("Read out the name on the green street sign.", "Gladys"),
    85329: ("Tell me the colour of the woman's tie.", "black|red|yellow|blue"),
    143931: ("The campaign bus is mostly painted in which colour?", "blue|red|white|green"),
    153299: ("How many giraffes can you count?", "2|1|3|4"),
    174482: ("What colour is the frame of the bicycle?", "blue"),
    184791: ("What shade is the candle in the painting?", "red|white|green|blue"),
    219578: ("Where is the dog lying?", "on a sofa|on grass|in a car|on a beach"),
    239274: ("Find the ferry. Which colour is its hull?", "orange|blue|black|green"),
    233771: ("Which country's flag does the umbrella show?", "Britain|Japan|Brazil|Canada"),
    308394: ("plastic bag colour?", "white"),
    322864: ("Which colour are the taxis?", "yellow|black|green|white"),
    41888: ("Count the birds.", "3|1|2|5"),
    37777: ("What is the colour of the refrigerator?", "white|black|red|silver"),
    184321: ("Which colours does the train have?", "blue and white|red and black|green|yellow"),
    122745: ("What word is on the red sign?", "stop"),
}
SMALL = {
    37777: ("Which room is this?", "a kitchen|a bedroom|a garage|an office"),
    41888: ("How many birds are there?", "3"),
    87038: ("What is the man jumping with?", "a skateboard|a rope|a horse|a ball"),
    174482: ("What colour is the bicycle?", "blue"),
    219578: ("Is the cat to the left or to the right of the dog?", "right|left"),
    286994: ("Which animal is at the water?", "elephant"),
    297343: ("What does the sign say?", "stop"),
    322864: ("How many orange signs are on the pole?", "2|1|3|4"),
}
SCENES = {
    "0675": ("Was this taken indoors or outdoors?", "outdoors|indoors"),
    "0859": ("Where was this photo taken?", "inside a building|on a beach|in a forest|at sea"),
    "0722": ("What is the weather like?", "cloudy|snowing|a thunderstorm|dense fog"),
    "0633": ("What kind of place is this?", "a bank|a farm|a harbour|a stadium"),
    "0707": ("What does this picture show?", "a truck|a boat|a bicycle|a train"),
    "0616": ("Is it day or night?", "day"),
}
SIGNS = {
    "0103": ("Which number is printed under the letters PC?", "55"),
    "0451": ("What is the room number on the blue plate?", "14259"),
    "0496": ("Which drink does the sign advertise?", "milk tea"),
    "0810": ("What does the sign forbid?", "smoking"),
    "1722": ("Which city is named on the flag?", "Shanghai"),
    "2055": ("What is the house number on the wall?", "11"),
    "1964": ("Read the English word on the sign.", "video"),
    "0595": ("What number is shown next to B3?", "134"),
}
# Each with the answer if {0} is left of {1}, and if it is not.
RELATIONS = [
    ("Seen from the {1}, does the {0} lie leftward or rightward?", "leftward", "rightward"),
    ("Which is further right, the {0} or the {1}?", "the {1}", "the {0}"),
    ("Would I find the {0} to the left of the {1}?", "yes", "no"),
    ("Where is the {0}?", "left of the {1}", "right of the {1}"),
]
PRESENCE = ["Is there a {} anywhere?", "Can you see a {} in this picture?"]


def row(category: str, image: Path, question: str, answers: str, **more: Any) -> Row:
    right, *wrong = answers.split("|")
    options = {"options": Random(question).sample([right, *wrong], len(wrong) + 1)} if wrong else {}
    known = {"image": str(image.resolve()), "question": question, "answer": right}
    return known | options | more | {"category": category}


def read_coco(folder: Path) -> dict[int, tuple[Path, Things]]:
    photos: dict[int, tuple[Path, Things]] = {}
    for part in ("train2017", "val2017"):
        labels = json.loads((folder / "annotations" / f"instances_{part}.json").read_bytes())
        names = {category["id"]: category["name"] for category in labels["categories"]}
        for image in labels["images"]:
            photos[image["id"]] = folder / part / image["file_name"], defaultdict(list)
        for thing in labels["annotations"]:
            x, y, width, height = thing["bbox"]
            box = Box.around(x, y, x + width, y + height)
            photos[thing["image_id"]][1][names[thing["category_id"]]].append(box)
    return photos


def compose(photos: list[tuple[Path, Things]], file: Path) -> Things:
    """Saves the photos side by side, and gives where each kind of thing now is."""
    scene = Image.new("RGB", (CELL.width * COLUMNS, CELL.height * ROWS), "grey")
    things: Things = defaultdict(list)
    for place, (path, labelled) in enumerate(photos):
        photo = Image.open(path).convert("RGB")
        scale = min(CELL.width / photo.width, CELL.height / photo.height)
        x, y = place % COLUMNS * CELL.width, place // COLUMNS * CELL.height
        scene.paste(photo.resize(Size(*photo.size).scaled(scale)), (x, y))
        for name, boxes in labelled.items():
            things[name] += [
                Box.around(*(edge * scale + at for edge, at in zip(box, (x, y, x, y), strict=True)))
                for box in boxes
            ]
    scene.save(file, quality=95)
    return things


def about_things(image: Path, things: Things, kinds: set[str], rng: Random) -> Iterator[Row]:
    lone = {name: box for name, (box, *more) in things.items() if not more and min(box.size) >= 20}
    apart = [
        pair
        for pair in combinations(sorted(lone), 2)
        if abs(lone[pair[0]].centre[0] - lone[pair[1]].centre[0]) > CELL.width / 2
    ]
    for (question, *answers), pair in zip(RELATIONS, rng.sample(apart, 4), strict=True):
        boxes = [lone[name] for name in pair]
        ordered = answers if boxes[0].centre < boxes[1].centre else answers[::-1]
        texts = (text.format(*pair) for text in (question, "|".join(ordered)))
        yield row("relation", image, *texts, boxes=boxes)
    for name, wording in zip(rng.sample(sorted(lone), 2), cycle(PRESENCE)):
        yield row("present", image, wording.format(name), "yes", boxes=[lone[name]])
    *missing, other = rng.sample(sorted(kinds - things.keys()), 3)
    for name, wording in zip(missing, cycle(PRESENCE)):
        yield row("absent", image, wording.format(name), "no")
    yield row("absent", image, f"What colour is the {other}?", "there is none|red|blue|white")


def questions(coco: Path, signs: Path, out: Path) -> Iterator[Row]:
    photos, rng = read_coco(coco), Random(0)
    kinds = {name for _, things in photos.values() for name in things}
    detailed = list(DETAILS)
    for number in range(4):
        asked = detailed[number::4]
        # No other photo may hold a thing of the kinds that are asked about.
        taken = {name for id in asked for name in photos[id][1]} - {"person"}
        fillers = [id for id in photos if id not in DETAILS and not taken & photos[id][1].keys()]
        chosen = asked + rng.sample(fillers, COLUMNS * ROWS - len(asked))
        rng.shuffle(chosen)
        image = out / f"collage-{number}.jpg"
        things = compose([photos[id] for id in chosen], image)
        yield from (row("detail", image, *DETAILS[id]) for id in asked)
        yield from about_things(image, things, kinds, rng)
    yield from (row("small", photos[id][0], *asked) for id, asked in SMALL.items())
    for category, table in (("scene", SCENES), ("reading", SIGNS)):
        yield from (row(category, signs / f"IMG_{id}.JPG", *asked) for id, asked in table.items())
    drawn = synthesize(out / "drawn", 11, size=Size(4096, 2304), detail=10)
    for line in drawn.read_text(encoding="utf-8").splitlines():
        task = json.loads(line)
        kept = {key: task[key] for key in ("question", "options", "answer", "boxes")}
        yield kept | {"image": f"drawn/{task['image']}", "category": "drawn"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("coco", "signs", "out"):
        parser.add_argument(name, type=Path)
    folders = parser.parse_args()
    folders.out.mkdir(parents=True, exist_ok=True)
    rows = questions(folders.coco, folders.signs, folders.out)
    lines = [json.dumps({"id": f"{r['category']}-{n}", **r}) for n, r in enumerate(rows)]
    (folders.out / "tasks.jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"{len(lines)} questions in {folders.out / 'tasks.jsonl'}")


if __name__ == "__main__":
    main()
