"""Task files, and a stand-in policy whose answers a test can choose."""

import json
import re

from PIL import Image, ImageDraw
from standin import call

MARK = (620, 420, 660, 450)


def write_tasks(folder, count, name="tasks.jsonl", **columns):
    """Each task has its own image with a red mark. A column may be a function of the number."""
    rows = []
    for n in range(count):
        image = Image.new("RGB", (900, 600), (90, n % 200, 90 + n // 200))
        ImageDraw.Draw(image).rectangle(MARK, fill=(255, 0, 0))
        image.save(folder / f"{n}.png", compress_level=1)
        row = {"id": f"q{n}", "image": f"{n}.png", "question": f"Colour of mark {n}?"}
        row |= {"answer": "red"} | {k: v(n) if callable(v) else v for k, v in columns.items()}
        rows.append({key: value for key, value in row.items() if value is not None})
    write_lines(folder / name, rows)
    return folder / name


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def number_of(text):
    return int(re.search(r"mark (\d+)\?", text)[1])


def is_reader(seen):
    return "You inspect one tile" in seen.text


def read_tile(seen):
    """A record that is useful exactly when the tile shows the mark."""
    red = seen.images[0].convert("RGB").getchannel("R").point(lambda value: 255 * (value > 220))
    box = red.getbbox()
    size = red.size * 2
    return json.dumps(
        {
            "useful": bool(box),
            "priority": 3 if box else 0,
            "evidence": "a mark" if box else "nothing",
            "candidate_answer": None,
            "bbox": box and [edge / side for edge, side in zip(box, size, strict=True)],
            "confidence": 0.9 if box else 0.1,
        }
    )


def policy(answer=lambda seen: "red"):
    """Uses each tool on offer once, and then says `answer(seen)`."""

    def handler(seen):
        if is_reader(seen):
            return read_tile(seen)
        calls = [call("grid_search", n=3), call("zoom_in", boxes=[0.6, 0.6, 0.8, 0.8])]
        calls = [each for each in calls if each["function"]["name"] in seen.tools]
        if len(seen.results) < len(calls):
            return calls[len(seen.results)]
        said = answer(seen)
        return f"Answer: {said}" if isinstance(said, str) else said

    return handler
