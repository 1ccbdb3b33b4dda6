"""Our own task file, which `load_tasks` reads back as the same Tasks."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vps.background import wait
from vps.images import open_picture
from vps.storage import relative_path, replacing
from vps.tasks.task import Task


def write_tasks(folder: Path, tasks: Iterable[Task]) -> None:
    """Writes tasks.jsonl. An image that has no file is saved in images/."""
    with replacing(folder / "tasks.jsonl") as file:
        for task in tasks:
            if not isinstance(image := task.image, Path):
                with wait(open_picture(image, decode=False)) as picture:
                    image = wait(picture.save(folder / "images"))
            print(json.dumps(_row(task, relative_path(image, folder)), default=str), file=file)


def _row(task: Task, image: str) -> dict[str, Any]:
    answer = task.answer
    if answer and any(answer.lower() == option.lower().strip(" .()") for option in task.options):
        answer = f"({answer})"
    row = {
        "id": task.id,
        "image": image,
        "question": task.question,
        "options": task.options,
        "answer": answer,
        "boxes": task.boxes,
        "group": task.group,
        "rotation_of": task.rotation_of,
        "category": task.category,
    }
    return row | {name: cell for name, cell in task.extra.items() if name not in row}
