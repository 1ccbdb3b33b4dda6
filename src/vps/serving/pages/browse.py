"""`vps view`: a trace, a run, or two of them side by side."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from pydantic_core import to_json

from vps.errors import InputError
from vps.images import Picture, Source, open_picture
from vps.images.shelf import Shelf
from vps.search.pages import ranges
from vps.serving.pages.pictures import picture_router
from vps.serving.pages.records import Entry, Run, pair
from vps.serving.refusals import Refusal
from vps.viewer.page import viewer_page
from vps.viewer.story import tell


def browse_router(runs: Sequence[Run], images: Path | None = None) -> APIRouter:
    """`images` is one more folder in which to look for pictures that have moved."""
    rows = pair(*runs) if len(runs) == 2 else [(entry,) for entry in runs[0].entries]
    folders = ([images] if images else []) + [folder for run in runs for folder in run.folders]
    sources: dict[str, Source] = {}

    async def fetch(key: str) -> Picture:
        if key not in sources:
            raise Refusal(404, "This server knows no such picture; reload the page.")
        return await _reopen(sources[key], folders)

    router = APIRouter()
    router.include_router(picture_router(Shelf(fetch)))
    page = viewer_page(
        "browse",
        " and ".join(run.name for run in runs),
        runs=[_about(run, len(rows)) for run in runs],
        rows=list(map(_listed, rows)),
    )

    @router.get("/")
    async def index() -> HTMLResponse:
        return HTMLResponse(page)

    @router.get("/page/rows/{number}")
    async def row(number: int) -> Response:
        if number not in range(len(rows)):
            raise Refusal(404, "There is no such episode; reload the page.")
        sides = []
        for run, entry in zip(runs, rows[number], strict=True):
            episode, task = run.read(entry.place)
            keys = {source.id: _key(source) for source in episode.sources}
            sources.update({keys[source.id]: source for source in episode.sources})
            gold = task and {"answer": task.answer, "boxes": task.boxes, "correct": entry.correct}
            sides.append({"story": tell(episode), "keys": keys, "gold": gold})
        return Response(to_json(sides), media_type="application/json")

    return router


def _about(run: Run, listed: int) -> dict[str, Any]:
    return {
        "name": run.name,
        "is_trace": run.is_trace,
        "missing": run.missing,
        "unpaired": len(run.entries) - listed,
    }


def _listed(row: Sequence[Entry]) -> dict[str, Any]:
    first = row[0]
    return {
        "id": first.id,
        "replicate": first.replicate,
        "question": first.question,
        "category": first.category,
        "sides": [{"answer": e.answer, "status": e.status, "correct": e.correct} for e in row],
    }


def _key(source: Source) -> str:
    """Runs may have opened other pages of one document."""
    return hashlib.sha256(f"{source.id} {list(source.pages)}".encode()).hexdigest()[:16]


async def _reopen(source: Source, folders: Sequence[Path]) -> Picture:
    """Only a file with the recorded hash will do: other pixels would show what no model saw."""
    recorded = PureWindowsPath(source.path or source.name)  # which splits at either slash
    tails = [Path(*recorded.parts[-count:]) for count in range(1, len(recorded.parts))]
    places = [Path(source.path)] if source.path else []
    places += [folder / tail for folder in folders for tail in tails or [Path(recorded.name)]]
    problem = f"{source.name} is no longer at {recorded.as_posix()}"
    for path in filter(os.path.isfile, dict.fromkeys(places)):  # never raises
        try:
            picture = await open_picture(path, pages=ranges(source.pages), dpi=source.dpi or 300)
        except InputError as error:
            problem = str(error).partition(";")[0].rstrip(".")
            continue
        if picture.source.sha256 == source.sha256:
            picture.source = source  # the Episode's boxes count its pixels
            return picture
        picture.close()
        problem = f"{path} has changed since the search"
    raise Refusal(404, f"{problem}; name a folder that holds the original with --images.")
