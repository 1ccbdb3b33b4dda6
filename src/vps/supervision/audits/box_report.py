"""A box audit as a table, and as files with a sheet of the worst cases."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from vps.errors import InputError
from vps.evaluation.tables import Table, number
from vps.geometry import Box, enclosing
from vps.images import Picture, View, open_picture
from vps.storage import Journal, replacing
from vps.supervision.audits.boxes import BoxAudit, Case, is_bare
from vps.supervision.derive import answer_of
from vps.supervision.manifest import Manifest, Setup
from vps.supervision.steps import claimed
from vps.tasks import Task, load_tasks
from vps.tasks.loading import locate
from vps.viewer.page import render

COLOURS = {"A": "#ff2d7a", "B": "#00c8ff"}
PANEL = 380  # pixels along a picture's longer side
_STYLES = [
    ".panels { display: flex; flex-wrap: wrap; gap: 12px } img { max-width: 100% }",
    *(
        f".{side} {{ border-left: 1em solid {c}; padding-left: 6px }}"
        for side, c in COLOURS.items()
    ),
]


def box_table(audit: BoxAudit) -> Table:
    rows = [
        [
            name,
            str(found.compared),
            str(found.skipped),
            number(found.median_iou, ".3f"),
            number(found.disjoint and 100 * found.disjoint, unit="%"),
        ]
        for name, found in [*audit.sources.items(), ("all", audit.overall)]
    ]
    header = ["Source", "Compared", "Skipped", "Median IoU", "Disjoint"]
    return Table(header, rows if len(audit.sources) > 1 else rows[-1:])


async def write_box_audit(
    audit: BoxAudit, a: str | Path, b: str | Path, out: Path, worst: int
) -> None:
    shown = audit.cases[:worst]
    tasks = _tasks([a, b], {case.id for case in shown})
    cards = [await _card(case, tasks.get(case.id)) for case in shown]
    template = Path(__file__).with_name("sheet.html.jinja").read_text(encoding="utf-8")
    table = box_table(audit)
    page = render(template, styles=_STYLES, title="Box audit", a=a, b=b, table=table, cards=cards)
    with claimed(out, Setup(step="box-audit")):
        with replacing(out / "worst.html") as file:
            file.writelines(page)
        Journal(out / "cases.jsonl", Case).replace(audit.cases)
        rows = len(audit.cases) + len(audit.skipped)
        Manifest(
            step="box-audit",
            options={"a": str(a), "b": str(b)},
            tasks=rows,
            considered=rows,
            kept={name: found.compared for name, found in audit.sources.items()},
            dropped=audit.skipped,
        ).write(out)


def _tasks(sources: Sequence[str | Path], ids: set[str]) -> dict[str, Task]:
    for path in map(locate, sources):
        if not is_bare(path):
            return {task.id: task for task in load_tasks(path) if task.id in ids}
    return {}


async def _card(case: Case, task: Task | None) -> dict[str, object]:
    """The whole picture, then each side's boxes enlarged: they may be tiny and far apart."""
    card = {"case": case, "question": "", "answer": "", "note": "", "panels": {}}
    if task is None:
        return card | {"note": "Neither labelling names the image."}
    card |= {"question": task.question, "answer": answer_of(task) or ""}
    try:
        with await open_picture(task.image, pages="1") as picture:
            whole = picture.source.pages[1].box
            crops = {"The image": whole}
            for side, boxes in {"A": case.a, "B": case.b}.items():
                side_length = max(96, 2 * max((around := enclosing(boxes)).size))
                crops[side] = around.grown(side_length, side_length, whole)
            return card | {"panels": {k: await _panel(picture, v, case) for k, v in crops.items()}}
    except InputError as error:
        return card | {"note": str(error)}


async def _panel(picture: Picture, crop: Box, case: Case) -> str:
    scale = PANEL / max(crop.size)
    view = View(region=picture.source.whole(1).at(crop), size=crop.size.scaled(scale))
    image = Image.fromarray(await picture.pixels(view))
    for side, boxes in {"A": case.a, "B": case.b}.items():
        for box in boxes:
            x1, y1, x2, y2 = ((e - at) * scale for e, at in zip(box, crop[:2] * 2, strict=True))
            outside = x1 - 3, y1 - 3, x2 + 2, y2 + 2
            ImageDraw.Draw(image).rectangle(outside, outline=COLOURS[side], width=3)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return base64.b64encode(jpeg.getvalue()).decode()
