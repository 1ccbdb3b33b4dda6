"""The route that cuts tiles and crops from the pictures that pages are looking at."""

from fastapi import APIRouter, Request, Response

from vps.geometry import Box, Size
from vps.images import View
from vps.images.shelf import Shelf
from vps.serving.refusals import Refusal
from vps.serving.traffic import while_connected

MOST_VIEW_PIXELS = 40_000_000  # above what any model is shown
LONGEST_VIEW_SIDE = 65_500  # of a JPEG


def picture_router(shelf: Shelf[str]) -> APIRouter:
    router = APIRouter(prefix="/page/pictures/{key}")

    @router.get("", status_code=204)
    async def ready(key: str, request: Request) -> None:
        """Answers once the picture is open, or says why it cannot be."""
        async with while_connected(request), shelf.use(key):
            pass

    @router.get("/{page}/{x1},{y1},{x2},{y2}/{width},{height}.jpg")
    async def cut(
        key: str, page: int, x1: int, y1: int, x2: int, y2: int, width: int, height: int
    ) -> Response:
        """The same bytes that a served model gets for this view."""
        box, size = Box(x1, y1, x2, y2), Size(width, height)
        async with shelf.use(key) as picture:
            whole = picture.source.pages.get(page)
            if not whole or box.intersection(whole.box) != box:
                raise Refusal(404, "That region is not in the picture.")
            if min(size) < 1 or max(size) > LONGEST_VIEW_SIDE or size.area > MOST_VIEW_PIXELS:
                raise Refusal(400, f"A view has from 1 to {MOST_VIEW_PIXELS:,} pixels.")
            jpeg = await picture.jpeg(View(region=picture.source.whole(page).at(box), size=size))
        # The page keeps what it needs in memory; a private picture is not left in a disk cache.
        return Response(jpeg, media_type="image/jpeg", headers={"cache-control": "no-store"})

    return router
