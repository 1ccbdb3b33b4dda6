"""Tasks, their scores, the files that hold them and the scenes that make them."""

from vps.tasks.loading import TaskSet, folder_tasks, load_tasks
from vps.tasks.scoring import score_by_rules
from vps.tasks.tables import Row, read_rows
from vps.tasks.task import Score, Task, rotations

__all__ = [
    "Row",
    "Score",
    "Task",
    "TaskSet",
    "folder_tasks",
    "load_tasks",
    "read_rows",
    "rotations",
    "score_by_rules",
]
