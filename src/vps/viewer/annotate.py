"""The picture with its evidence marked, and the best evidence enlarged in a corner."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from vps.geometry import Box, Size
from vps.images import Picture, View
from vps.search import Episode

LONG_SIDE = 2000
LEAST_HEIGHT = 500  # a panorama gets room below it for the inset
MARK, EDGE = "#ff2d7a", "white"
GAP = 16


async def annotate(episode: Episode, pictures: Sequence[Picture]) -> Image.Image:
    """Draws the page that holds the best evidence, or else the first page."""
    evidence = episode.outcome.evidence
    picture = next(p for p in pictures if not evidence or p.source.id == evidence[0].source)
    page = evidence[0].page if evidence else min(picture.source.pages)
    size = picture.source.pages[page]
    whole, scale = picture.source.whole(page), LONG_SIDE / max(size)
    shown = size.scaled(scale)
    canvas = Image.new("RGB", [max(side, LEAST_HEIGHT) for side in shown], "#202124")
    canvas.paste(Image.fromarray(await picture.pixels(View(region=whole, size=shown))))
    draw = ImageDraw.Draw(canvas)
    if not evidence:
        _label(draw, GAP, GAP, "Nothing was found")
        return canvas

    bounds = Size(*canvas.size).box
    marks = {
        number: _scaled(item.box, size.box, scale).grown(24, 24, bounds)
        for number, item in enumerate(evidence, 1)
        if (item.source, item.page) == (whole.source, page)
    }
    for number, mark in marks.items():
        _outline(draw, mark)
        _label(draw, mark.x1, mark.y1 - 40 if mark.y1 >= 40 else mark.y2 + 6, str(number))

    best = evidence[0].box
    side = max(*best.size, 32) * 1.4
    crop = best.grown(side, max(best.height * 1.4, side / 2), size.box)
    zoom = 0.4 * min(canvas.size) / max(crop.height, crop.width / 1.4)
    if zoom > 1.2 * scale:  # else the evidence is large enough as it is
        view = View(region=whole.at(crop), size=crop.size.scaled(zoom))
        inset = Image.fromarray(await picture.pixels(view))
        _outline(ImageDraw.Draw(inset), _scaled(best, crop, zoom))
        place = _free_corner(bounds, view.size, list(marks.values()))
        draw.line([_nearest(marks[1], place), _nearest(place, marks[1])], fill=MARK, width=3)
        canvas.paste(inset, place[:2])
        _outline(draw, place)
    return canvas


def _scaled(box: Box, within: Box, scale: float) -> Box:
    x, y = within.x1, within.y1
    return Box.around(*((edge - at) * scale for edge, at in zip(box, (x, y, x, y), strict=True)))


def _free_corner(bounds: Box, size: Size, marks: Sequence[Box]) -> Box:
    """The corner that hides the least evidence; of those, the nearest to the best."""
    corners = [
        Box(x, y, x + size.width, y + size.height)
        for x in (GAP, bounds.x2 - size.width - GAP)
        for y in (GAP, bounds.y2 - size.height - GAP)
    ]
    x, y = marks[0].centre

    def cost(corner: Box) -> tuple[float, float]:
        padded = corner.grown(corner.width + 120, corner.height + 120, bounds)
        distance = abs(corner.centre[0] - x) + abs(corner.centre[1] - y)
        return sum(mark.share_in(padded) for mark in marks), distance

    return min(corners, key=cost)


def _nearest(box: Box, other: Box) -> tuple[float, float]:
    x, y = other.centre
    return min(max(x, box.x1), box.x2), min(max(y, box.y1), box.y2)


def _outline(draw: ImageDraw.ImageDraw, box: Box) -> None:
    """Outside the box and in two colours, so that it hides nothing and shows on anything."""
    draw.rectangle((box.x1 - 6, box.y1 - 6, box.x2 + 5, box.y2 + 5), outline=EDGE, width=6)
    draw.rectangle((box.x1 - 5, box.y1 - 5, box.x2 + 4, box.y2 + 4), outline=MARK, width=4)


def _label(draw: ImageDraw.ImageDraw, x: int, y: int, text: str) -> None:
    font = ImageFont.load_default(24)
    draw.rectangle((x - 5, y, x + draw.textlength(text, font) + 11, y + 33), fill=MARK)
    draw.text((x + 3, y + 2), text, fill=EDGE, font=font)
