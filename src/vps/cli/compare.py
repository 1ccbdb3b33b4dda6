"""vps compare"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from vps.cli.console import out, remarks
from vps.cli.flags import Flags, JsonFlag, with_flags

app = typer.Typer()

_RESULTS = "A run folder, or a table with id and correct."


@app.command()
@with_flags("exclude")
def compare(
    a: Annotated[Path, typer.Argument(metavar="RUN_A", help=_RESULTS)],
    b: Annotated[Path, typer.Argument(metavar="RUN_B", help=_RESULTS)],
    flags: Flags,
    common: Annotated[
        bool, typer.Option("--common", help="Compare the rows that both have, if they differ.")
    ] = False,
    by: Annotated[
        Literal["group", "question", "image"],
        typer.Option(help="What the bootstrap keeps together."),
    ] = "group",
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare two runs row by row: B minus A, with an interval and a test."""
    from vps import evaluation
    from vps.evaluation.tables import as_markdown, as_text
    from vps.evaluation.verdict import comparison_blocks

    comparison = evaluation.compare(a, b, common=common, by=by, **flags)
    if as_json:
        for note in comparison.notes:
            remarks.print(note)
        print(comparison.model_dump_json(indent=2, ensure_ascii=True))
    else:
        out.print((as_markdown if markdown else as_text)(comparison_blocks(comparison)))
