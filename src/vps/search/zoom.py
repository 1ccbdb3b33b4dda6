"""zoom_in: a crop from the original pixels."""

import math
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from vps.search.episode import Step
from vps.search.report import place, sharpness
from vps.search.state import Search
from vps.search.tools import Arguments, Numbers, Tool, decoded, locate

LEAST_SIDE = 160  # original pixels: less than this shows a thing without its surroundings
LONGEST_ASPECT = 5


def one_or_many(value: Any) -> Any:
    value = decoded(value)
    lone = isinstance(value, list) and value and not isinstance(decoded(value[0]), list)
    return [value] if lone else value


class ZoomIn(Arguments):
    """Look closely at one region, cut from the original pixels. Several boxes give the one crop
    that encloses them all; to see separate places, make separate calls."""

    boxes: Annotated[list[Numbers], BeforeValidator(one_or_many)] = Field(
        min_length=1,
        description="One or more boxes, each four numbers.",
        validation_alias=AliasChoices("boxes", "box", "bbox", "bbox_2d", "box_2d"),
    )
    page: int | None = Field(None, description="The page's number.")


async def zoom_in(search: Search, arguments: ZoomIn, step: Step) -> None:
    region = locate(search, step, arguments.page, arguments.boxes)
    if search.oracle:
        asked = region.box.centre
        nearest = min(search.oracle, key=lambda gold: math.dist(gold.centre, asked))
        whole = search.page_of(region).whole.box
        region = step.region = region.at(nearest.intersection(whole) or region.box)
    page, box, family = search.page_of(region), region.box, search.models["main"].family
    if search.settings.margins:
        # The guided procedure has seen the surroundings in the crop before.
        least = 0 if search.episode.strategy == "guided" else LEAST_SIDE
        least = max(least, max(box.size) // LONGEST_ASPECT)
        region = region.at(box.grown(least, least, page.whole.box))
    pixels = family.tile_pixels
    if not family.square:  # a large region too should come out sharper than in the overview
        pixels = max(pixels, int(4 * region.box.area / search.overview(page).shrink ** 2))
    view = search.detail("main", region, min(pixels, search.overview_pixels))
    step.views = [view]
    step.remembered = any(view in earlier.views for earlier in search.episode.steps)
    step.text = f"Crop of {place(search, region)}, {sharpness(view)}."
    step.brief = f"The crop of {place(search, region)} is not shown, to save room."


def zoom_tool(search: Search) -> Tool:
    return Tool("zoom_in", ZoomIn, zoom_in, frozenset([] if len(search.pages) > 1 else ["page"]))
