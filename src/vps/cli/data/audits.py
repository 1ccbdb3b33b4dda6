"""vps data overlap and vps data box-audit"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vps.cli.console import out as stdout
from vps.cli.console import remarks
from vps.cli.flags import JsonFlag

app = typer.Typer()


@app.command()
def overlap(
    a: Annotated[str, Argument(help="Training data: tasks, images, a corpus or a checkpoint.")],
    b: Annotated[str, Argument(help="A benchmark: tasks or images.")],
    pool: Annotated[list[str] | None, Option(help="Another A; repeatable.")] = None,
    benchmark: Annotated[list[str] | None, Option(help="Another B; repeatable.")] = None,
    run: Annotated[
        list[Path] | None, Option(help="Score this run with and without the matches; repeatable.")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for exclusion lists and all pairs.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Count B's images that are in A: by bytes, by decoded RGB, and as near copies."""
    from vps.cli.running import progress_bar
    from vps.evaluation.tables import as_text
    from vps.supervision.audits.overlap import audit_overlap
    from vps.supervision.audits.overlap_report import overlap_tables, write_overlap

    with progress_bar() as on_progress:
        found = audit_overlap([a, *(pool or [])], [b, *(benchmark or [])], run or [], on_progress)
    if as_json:
        more = found.model_dump(include={"cells", "runs"}) if pool or benchmark or run else {}
        print(json.dumps(found.total.model_dump() | more))
    else:
        stdout.print(as_text(overlap_tables(found)))
    if out:
        write_overlap(found, out.expanduser())
        remarks.print(f"Wrote {out}.")


@app.command()
def box_audit(
    a: Annotated[str, Argument(help="Tasks with boxes.")],
    b: Annotated[str, Argument(help="The same tasks labelled again, or a table of id and boxes.")],
    by: Annotated[str, Option(help="The column that tells sources apart.")] = "source",
    out: Annotated[Path | None, Option(help="A folder for the sheet and every case.")] = None,
    worst: Annotated[int, Option(min=0, help="How many cases the sheet shows.")] = 24,
    as_json: JsonFlag = False,
) -> None:
    """Compare two labellings' boxes: median IoU and the share that are disjoint, by source."""
    from collections import Counter

    from vps.background import wait
    from vps.supervision.audits.box_report import box_table, write_box_audit
    from vps.supervision.audits.boxes import audit_boxes

    audit = audit_boxes(a, b, by)
    if as_json:
        print(json.dumps(audit.model_dump(include={"overall", "sources"})))
    else:
        stdout.print(box_table(audit).text())
    for reason, count in Counter(row.reason for row in audit.skipped).most_common():
        remarks.print(f"Skipped {count:,}: {reason}.")
    if out:
        wait(write_box_audit(audit, a, b, out.expanduser(), worst))
        remarks.print(f"The worst cases are in {out / 'worst.html'}.")
