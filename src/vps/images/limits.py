"""What is refused, from a file's header and before any pixel is decoded."""

from vps.errors import InputError
from vps.geometry import Size

PIXELS = 4_000_000_000
PYRAMID_PIXELS = 100_000_000_000  # a tiled pyramid is read where it lies, a view at a time
WHOLE_PIXELS = 300_000_000  # for files whose decoder holds the whole picture in memory
SIDE = 1_000_000
PAGES = 10_000
DOWNLOAD_BYTES = 4_000_000_000
DOWNLOAD_SECONDS = 1800


def check_size(name: str, size: Size, pixels: int) -> None:
    if size.area <= pixels and max(size) <= SIDE:
        return
    limit = f"{SIDE:,} pixels a side" if max(size) > SIDE else f"{pixels // 10**6:,} megapixels"
    fix = "split it" if pixels == PYRAMID_PIXELS else "save it as a tiled pyramidal TIFF"
    raise InputError(
        f"{name} is {size.width:,} × {size.height:,} pixels, over the limit of {limit} for its "
        f"kind of file; {'split it' if max(size) > SIDE else fix}."
    )


def check_pages(name: str, count: int) -> None:
    if count > PAGES:
        raise InputError(f"{name} has more than the limit of {PAGES:,} pages; split it.")
