"""A contact sheet of labelled tiles as the student sees them, for a person to check."""

import math
import textwrap
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw, ImageFont

from vps.storage import writing
from vps.supervision.examples import LabelledTile, open_source

SIDE, CAPTION, GAP, COLUMNS = 384, 76, 8, 5


async def write_sheet(path: Path, tiles: Sequence[LabelledTile], count: int, seed: int) -> None:
    """Draws a random sample, with each record's box in red."""
    places = sorted(Random(seed).sample(range(len(tiles)), min(count, len(tiles))))
    cells = []
    for source, own in groupby((tiles[n] for n in places), lambda tile: tile.sources[0]):
        with await open_source(source) as picture:
            cells += [_cell(t, Image.fromarray(await picture.pixels(t.view))) for t in own]
    width, height = SIDE + GAP, SIDE + CAPTION + GAP
    size = min(COLUMNS, len(cells)) * width, math.ceil(len(cells) / COLUMNS) * height
    sheet = Image.new("RGB", size, "white")
    for number, cell in enumerate(cells):
        row, column = divmod(number, COLUMNS)
        sheet.paste(cell, (column * width, row * height))
    with writing(path):
        sheet.save(path, quality=90)


def _cell(tile: LabelledTile, shown: Image.Image) -> Image.Image:
    shown.thumbnail((SIDE, SIDE))
    cell = Image.new("RGB", (SIDE, SIDE + CAPTION), "white")
    cell.paste(shown)
    draw, record, region = ImageDraw.Draw(cell), tile.record, tile.view.region.box
    if box := record.bbox:
        across, down = shown.width / region.width, shown.height / region.height
        corners = [
            ((x - region.x1) * across, (y - region.y1) * down) for x, y in (box[:2], box[2:])
        ]
        draw.rectangle(corners, outline="red", width=2)
    verdict = "USEFUL" if record.useful else "not useful"
    answer = f", answer {record.candidate_answer}" if record.candidate_answer else ""
    lines = [
        f"{verdict}{answer}: {record.evidence}".rstrip(": "),
        f"Look for: {tile.query}" if tile.query else "",
        tile.question,
        f"{tile.id}, {tile.candidate}",
    ]
    text = "\n".join(textwrap.shorten(line, 58, placeholder="...") for line in lines if line)
    colour = "darkgreen" if record.useful else "black"
    draw.text((2, shown.height + 2), text, colour, ImageFont.load_default(13))
    return cell
