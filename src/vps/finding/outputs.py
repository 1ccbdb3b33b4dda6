"""What a run leaves to look at: crops, tables, COCO JSON and one page."""

import asyncio
import base64
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from PIL import Image

from vps.errors import InputError
from vps.finding.files import File
from vps.finding.folder import CROPS, FindFolder
from vps.finding.records import COLUMNS, Findings, Found, Searched
from vps.geometry import Box
from vps.images import Picture, View, open_picture
from vps.search.finding.scale import crop_around
from vps.search.pages import ranges
from vps.storage import digest, replacing, write_csv, writing
from vps.viewer.page import render

CROP_PIXELS = 1024 * 1024
THUMBNAIL = 240, 240
MOST_SHOWN = 2000  # on the page, which holds its pictures


async def save_crops(
    folder: FindFolder, picture: Picture, line: Searched, replaced: Searched | None
) -> None:
    """Cuts each object's crop, and notes its path in `line`."""
    stem = re.sub(r"[^\w-]+", "_", Path(picture.source.name).stem)[:40].lstrip("-")
    for thing in line.objects:
        box = crop_around(thing.box, line.pages[thing.page].box)
        region = picture.source.whole(thing.page).at(box)
        try:
            jpeg = await picture.jpeg(View(region=region, size=box.size.within(CROP_PIXELS)))
        except InputError:
            continue  # its margin is damaged, which the unread tiles tell
        thing.crop = f"{CROPS}/{stem}-{digest(line.path, thing.page, thing.box)[:12]}.jpg"
        with writing(folder.crops):
            await asyncio.to_thread((folder.path / thing.crop).write_bytes, jpeg)
    old = {thing.crop for thing in replaced.objects} if replaced else set()
    for crop in old - {thing.crop for thing in line.objects}:
        (folder.crops / Path(str(crop)).name).unlink(missing_ok=True)


async def cut_missing_crops(folder: FindFolder, lines: Mapping[File, Searched]) -> None:
    """Cuts again, with no model call, the crops that were deleted since an earlier sitting."""
    for file, line in lines.items():
        if any(thing.crop and not (folder.path / thing.crop).is_file() for thing in line.objects):
            opening = open_picture(file.path, pages=ranges(line.pages), dpi=line.dpi or 300)
            with await opening as picture:
                await save_crops(folder, picture, line, None)


def write_outputs(
    folder: FindFolder,
    findings: Findings,
    searched: Sequence[tuple[File, Searched]],
    fields: list[str],
) -> None:
    objects = (thing.to_dict() | thing.box._asdict() for thing in findings.objects)
    write_csv(folder.table, COLUMNS + fields, (map(row.get, COLUMNS + fields) for row in objects))
    gaps = ([gap.file, gap.page, *(gap.box or [None] * 4), gap.reason] for gap in findings.unread)
    write_csv(folder.unread, ["file", "page", *Box._fields, "reason"], gaps)
    with replacing(folder.coco) as file:
        json.dump(_coco(findings.what, searched), file)
    template, style = (
        files(__package__).joinpath(name).read_text(encoding="utf-8")
        for name in ("report.html.jinja", "report.css")
    )
    shown: dict[str, Any] = {"findings": findings, "cards": _cards(folder, searched)}
    with replacing(folder.page) as file:
        file.writelines(
            render(template, styles=[style], title=findings.what, most=MOST_SHOWN, **shown)
        )


def _coco(what: str, searched: Sequence[tuple[File, Searched]]) -> dict[str, Any]:
    """A page that was not wholly read is listed only if something was found on it."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for file, line in searched:
        ids, occupied = {}, {thing.page for thing in line.objects}
        gaps = {gap.page for gap in line.unread}
        for page, size in line.pages.items():
            if page in occupied or not gaps & {page, None}:
                ids[page] = len(images) + 1
                where = {"id": ids[page], "file_name": file.name, "page": page}
                images.append(where | size._asdict() | ({"dpi": line.dpi} if line.dpi else {}))
        for thing in line.objects:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": ids[thing.page],
                    "category_id": 1,
                    "bbox": [*thing.box[:2], *thing.box.size],
                    "area": thing.box.area,
                    "iscrowd": 0,
                    "segmentation": [],
                    "score": thing.confidence,
                    "attributes": {"note": thing.note} | thing.fields,
                }
            )
    return {
        "info": {"description": "Model-labelled by vps find", "version": "1"},
        "licenses": [],
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "name": what, "supercategory": ""}],
    }


def _cards(folder: FindFolder, searched: Sequence[tuple[File, Searched]]) -> Iterator[Any]:
    things = [(file, line, thing) for file, line in searched for thing in line.objects]
    things.sort(key=lambda entry: -entry[2].confidence)
    for file, line, thing in things[:MOST_SHOWN]:
        yield {
            "thing": thing,
            "place": file.name + (f", page {thing.page}" if list(line.pages) != [1] else ""),
            "crop": crop_around(thing.box, line.pages[thing.page].box),
            "picture": _thumbnail(folder, thing),
        }


def _thumbnail(folder: FindFolder, thing: Found) -> str:
    small = io.BytesIO()
    with suppress(OSError), Image.open(folder.path / str(thing.crop)) as crop:  # may have none
        crop.thumbnail(THUMBNAIL)
        crop.save(small, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(small.getvalue()).decode()
