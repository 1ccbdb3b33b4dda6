"""`vps data tasks`: one task file, whatever the source."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import BaseModel

from vps.errors import InputError
from vps.evaluation.answering import OnProgress, silently
from vps.evaluation.runner import Load, Runner
from vps.geometry import Box
from vps.images.picture import page_sizes
from vps.search import Agent
from vps.supervision.copies import Gallery
from vps.supervision.derive import LOOSE
from vps.supervision.examples import Split
from vps.supervision.manifest import Dropped, Manifest, Setup
from vps.supervision.sources.detections import detection_drafts
from vps.supervision.sources.drafts import LABELLED_SIZE, Drafts
from vps.supervision.sources.proposing import Proposer
from vps.supervision.sources.zwz import is_zwz, zwz_drafts
from vps.supervision.split import VALIDATION_SHARE, split_readable
from vps.supervision.steps import Made, claimed, run_step
from vps.tasks import Task, TaskSet, load_tasks
from vps.tasks.coco import is_coco
from vps.tasks.loading import locate
from vps.tasks.writing import write_tasks

log = logging.getLogger(__name__)

VERSION = 1
_UNBOXED = "tasks without a box"


class _Labels(BaseModel):
    """What the step adds to a task. The split is not here, as a grown source may change it."""

    id: str
    boxes: list[Box]
    model: str | None = None  # that proposed them


def import_tasks(
    source: str | Path,
    out: Path,
    *,
    images: Path | None = None,
    teacher: Agent | None = None,
    validation: float = VALIDATION_SHARE,
    per_image: int = 3,
    seed: int = 0,
    limit: int | None = None,
    on_progress: OnProgress = silently,
) -> Manifest:
    """Writes `out`/tasks.jsonl and its manifest."""
    path = _table_of(locate(source))
    options = {"source": path.name, "validation": validation, "per_image": per_image, "seed": seed}
    setup = Setup(step="tasks", options=options)
    proposer = Proposer(teacher, out) if teacher else None
    if proposer:
        setup.models, setup.prompts = proposer.describe()
    with claimed(out, setup):
        drafts = _read(path, images, out, per_image, seed, limit)
    with Gallery(on_progress) as gallery:
        sides, unreadable = split_readable(islice(drafts.read(), limit), validation, gallery)

    def readable() -> Iterator[Task]:
        return (task for task in islice(drafts.read(), limit) if task.id in sides)

    def write(rows: list[_Labels]) -> None:
        labelled = {row.id: row for row in rows}
        own = (task for task in readable() if task.id in labelled)
        write_tasks(out, (_with(t, labelled[t.id], sides[t.id], drafts.format) for t in own))

    broken = [
        Dropped(id=name, reason="its image cannot be read", detail=str(error))
        for name, error in unreadable.items()
    ]
    manifest = run_step(
        out,
        setup,
        TaskSet(drafts.format, None, len(sides), 0, readable),
        partial(_label, proposer),
        _Labels,
        write,
        runner=proposer.runner if proposer else Runner(4),
        sort_by=lambda row: sides[row.id],
        refused=drafts.dropped + broken,
        on_progress=on_progress,
    )
    _advise(manifest, validation)
    return manifest


def _table_of(path: Path) -> Path:
    """The file that a training set's folder stands for."""
    if not path.is_dir() or any(path.glob("tasks.*")):
        return path
    for name in ("train.parquet", "train1.parquet", "train.json"):  # the second holds the first
        if (path / name).is_file():
            return path / name
    labels = sorted(filter(is_coco, [*path.glob("*.json"), *path.glob("annotations/*.json")]))
    if len(labels) > 1:
        names = ", ".join(str(file.relative_to(path)) for file in labels[:5])
        raise InputError(f"{path} holds several label files ({names}); name the one you mean.")
    return labels[0] if labels else path


def _read(
    path: Path, images: Path | None, out: Path, per_image: int, seed: int, limit: int | None
) -> Drafts:
    images = images and images.expanduser().absolute()
    if is_coco(path):
        return detection_drafts(path, images, per_image, seed, limit)
    if is_zwz(path):
        return zwz_drafts(path, images, out.absolute() / "images", limit)
    tasks = load_tasks(path, seed=seed)
    if images:
        raise InputError(f"{path} names its own images; --images is for COCO and ZwZ-RL-VQA.")
    return Drafts(tasks.format, tasks.read, [])


async def _label(proposer: Proposer | None, task: Task, load: Load) -> Made[_Labels]:
    counts: dict[str, int] = {}

    def dropped(reason: str) -> Made[_Labels]:
        return Made(considered=1, dropped=[Dropped(id=task.id, reason=reason)], counts=counts)

    if task.answer is None:
        return dropped("it has no answer")
    size = (await page_sizes(task.image, pages="1"))[0][1]
    if task.extra.get(LABELLED_SIZE, list(size)) != list(size):
        return dropped("the upright image is not of the size that was labelled")
    labels = _Labels(
        id=task.id, boxes=[b for box in task.boxes if (b := box.intersection(size.box))]
    )
    if len(labels.boxes) < len(task.boxes):
        return dropped("a box lies outside the image")
    if labels.boxes != task.boxes:
        counts["tasks with a box cut to the image"] = 1
    if not task.boxes and task.category != "absent":
        if proposer:
            boxes, counts = await proposer.propose(task, load)
            if isinstance(boxes, str):
                return dropped(boxes)
            labels.boxes, labels.model = boxes, proposer.agent.main.name
        counts["tasks model-labelled" if proposer else _UNBOXED] = 1
    return Made(considered=1, rows=[labels], counts=counts)


def _with(task: Task, labels: _Labels, side: Split, source: str) -> Task:
    extra = {"source": source, "box_labels": "source", "box_model": "", LOOSE: source == "zwz"}
    extra |= task.extra | {"split": side, "version": VERSION}
    extra.pop(LABELLED_SIZE, None)
    if labels.model:
        extra |= {"box_labels": "model-labelled", "box_model": labels.model, LOOSE: True}
    return task.model_copy(update={"boxes": labels.boxes, "extra": extra})


def _advise(manifest: Manifest, validation: float) -> None:
    if unboxed := manifest.counts.get(_UNBOXED):
        log.warning("%d tasks have no box; --teacher has a model propose them.", unboxed)
    if validation and set(manifest.kept) == {"train"}:
        log.warning("No task fell to validation; raise --validation, or add pictures.")
