"""Our own task file, which `load_tasks` reads back as the same Tasks."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vps.storage import relative_path, replacing
from vps.tasks.task import Task


def write_tasks(folder: Path, tasks: Iterable[tuple[Task, str | None]]) -> None:
    """Writes tasks.jsonl. A task whose image has no file comes with its copy's name in images/."""
    with replacing(folder / "tasks.jsonl") as file:
        for task, copy in tasks:
            image = folder / "images" / copy if copy else task.image
            assert isinstance(image, Path)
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
