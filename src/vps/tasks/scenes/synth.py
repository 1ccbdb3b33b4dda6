"""Makes scenes and writes them with their tasks."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

from vps.errors import InputError, writing
from vps.geometry import Size
from vps.storage import replacing
from vps.tasks.scenes.pen import Label
from vps.tasks.scenes.photos import photo_theme
from vps.tasks.scenes.questions import KINDS, Kind
from vps.tasks.scenes.scene import SUBJECT_SIDE, Scene, Theme
from vps.tasks.task import Task

VERSION = 1
# The largest 16:9 scene that Pillow opens without a warning. An 8-megapixel overview shrinks it
# 3.2 times, which leaves the lettering 2 pixels tall.
SIZE, DETAIL = Size(12288, 6912), 7
LARGEST = Size(32768, 16384)
_DEMO_BYSTANDERS = [
    ("boat", "orange", (1000, 3620)),
    ("boat", "purple", (4150, 1950)),
    ("boat", "yellow", (7100, 3300)),
    ("hot air balloon", "purple", (1300, 1500)),
    ("hot air balloon", "orange", (6700, 1500)),
    ("airplane", "blue", (4300, 1000)),
    ("car", "yellow", (1200, 600)),
    ("car", "blue", (6800, 745)),
]


def synthesize(
    out: Path,
    count: int,
    *,
    seed: int = 0,
    size: Size = SIZE,
    detail: int = DETAIL,
    per_scene: int = 4,
    photos: Path | None = None,
    labels: Sequence[Path] = (),
    categories: Sequence[str] = (),
) -> Path:
    """Writes `count` tasks and their scenes into `out`, and gives the path of the task file."""
    least = 8 * SUBJECT_SIDE * detail
    if min(size) < least or size.area > LARGEST.area or max(size) > max(LARGEST):
        raise InputError(
            f"With --detail {detail}, --size must be at least {least} each way, "
            f"and at most {LARGEST.width}x{LARGEST.height}."
        )
    if labels and not photos:
        raise InputError("--labels needs --photos, the folder of the photos that it labels.")
    known = dict(KINDS)
    if unknown := [name for name in categories if name not in known]:
        raise InputError(f"There is no category {unknown[0]!r}; there are {', '.join(known)}.")
    kinds = [(name, known[name]) for name in categories] or KINDS
    theme = photo_theme(photos, labels) if photos else Theme()
    per_scene = min(per_scene, len(theme.names))
    if (table := out / "tasks.jsonl").exists():
        raise InputError(f"{table} exists already; remove it or choose another --out.")
    with replacing(table) as file, writing(out):
        (out / "images").mkdir(exist_ok=True)
        for first in range(0, count, per_scene):
            numbers = range(first, min(count, first + per_scene))
            name = f"images/scene-{seed}-{first // per_scene:04}.jpg"
            scene = Scene(theme, size, detail, Random(f"{seed}:{first}"))
            for number, row in _ask(scene, numbers, kinds):
                row = {"id": f"{seed}-{number:05}", "image": name, **row, "version": VERSION}
                print(json.dumps(row), file=file)
            scene.save(out / name)
    return table


def _ask(scene: Scene, numbers: range, kinds: Sequence[Kind]) -> list[tuple[int, dict[str, Any]]]:
    """Each question has a kind of subject to itself, so that no other can be meant."""
    names = scene.rng.sample(scene.theme.names, len(numbers))
    rows: dict[int, dict[str, Any]] = {}
    # The large subject goes first, while there is room for it.
    for number in sorted(numbers, key=lambda n: kinds[n % len(kinds)][0] != "easy"):
        (category, ask), name = kinds[number % len(kinds)], names.pop()
        question = ask(scene, name)
        rows[number] = {
            "question": question.text,
            "options": scene.rng.sample(question.options, len(question.options)),
            "answer": question.answer,
            "boxes": question.boxes,
            "category": category,
            "subject": name,
            "subject_boxes": [placed.subject for placed in question.subjects],
            "instances": scene.instances[name],
        }
    _add_bystanders(scene, [row["subject"] for row in rows.values()])
    return sorted(rows.items())


def _add_bystanders(scene: Scene, asked_about: list[str]) -> None:
    """Other labelled subjects, so that finding some label is not enough."""
    others = [name for name in scene.theme.names if name not in asked_about]
    room = scene.size.area // (SUBJECT_SIDE * scene.detail) ** 2
    for _ in range(min(24, room // 30) if others else 0):
        scene.put(scene.rng.choice(others), Label(str(scene.rng.randrange(100, 1000))))


def demo_scene() -> Task:
    """An 8K scene, in memory, with one bus whose number is too small for an overview."""
    scene = Scene(Theme(), Size(7680, 4320), 8, Random(4))
    bus = scene.put("bus", Label("427"), colour="red", spots=[(4700, 3745)])
    for name, colour, spot in _DEMO_BYSTANDERS:
        scene.put(name, Label(str(scene.rng.randrange(100, 1000))), colour=colour, spots=[spot])
    scene.save(jpeg := io.BytesIO())
    question = "What number is written on the red bus?"
    return Task(
        id="demo", image=jpeg.getvalue(), question=question, answer="427", boxes=[bus.label]
    )
