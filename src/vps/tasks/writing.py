"""A Task as a row of our own task file, which `load_tasks` reads back as the same Task."""

import os
from pathlib import Path
from typing import Any

from vps.tasks.task import Task


def task_row(task: Task, folder: Path) -> dict[str, Any]:
    """For a file in `folder`. The task's image must have a path."""
    if not isinstance(task.image, Path):
        raise ValueError(f"the image of {task.id} has no file")
    # The file itself may be a link into the hub's nameless blobs.
    image = os.path.relpath(task.image.parent.resolve() / task.image.name, folder.resolve())
    answer = task.answer
    if answer and any(answer.lower() == option.lower().strip(" .()") for option in task.options):
        answer = f"({answer})"
    row = {
        "id": task.id,
        "image": Path(image).as_posix(),
        "question": task.question,
        "options": task.options,
        "answer": answer,
        "boxes": task.boxes,
        "group": task.group,
        "rotation_of": task.rotation_of,
        "category": task.category,
    }
    return row | {name: cell for name, cell in task.extra.items() if name not in row}
