"""Tool results that fit the clients' limits.

Claude Desktop refuses one of over 1,048,576 characters, and Claude Code one of over 25,000 tokens.
"""

import asyncio
import json
import math
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import Any

from mcp.types import ImageContent, TextContent

from vps.images import Picture, View
from vps.images.pixels import Pixels, from_array
from vps.search.state import together

Content = list[TextContent | ImageContent]

MOST_PICTURES = 9  # a picture of a megapixel is about 1,600 tokens
PICTURE_BYTES = 720_000  # 960,000 in base64
TEXT_BYTES = 32_000  # boxes take nearly a token for each character

_QUALITIES = (88, 72, 55)


def text(words: str) -> TextContent:
    data = words.encode(errors="replace")
    if len(data) > TEXT_BYTES:
        data = data[: TEXT_BYTES - 100] + b"\n(The rest is left out, to fit the client's limit.)"
    return TextContent(type="text", text=data.decode(errors="ignore"))


def in_parts(findings: dict[str, Any]) -> list[str]:
    """What `vps find --json` prints, as documents that each fit a result and give the totals."""
    lists = "objects", "unread"
    batches: list[dict[str, list[Any]]] = [{name: [] for name in lists}]
    used = 0
    for name in lists:
        for entry in findings[name]:
            length = len(json.dumps(entry, ensure_ascii=False).encode(errors="replace")) + 2
            if used and used + length > TEXT_BYTES - 2000:  # the other fields are short
                batches.append({name: [] for name in lists})
                used = 0
            batches[-1][name].append(entry)
            used += length
    totals = {f"total_{name}": len(findings[name]) for name in lists}
    return [
        json.dumps(
            totals | {"part": number, "parts": len(batches)} | findings | batch, ensure_ascii=False
        )
        for number, batch in enumerate(batches, 1)
    ]


async def pictures(
    picture: Picture, views: Sequence[View], label: Callable[[int, View], str]
) -> Content:
    """Each view after its label, which is given the view's index and the view as it was sent."""
    share = PICTURE_BYTES // len(views)
    content: Content = []
    encoded = await together(_encode(picture, view, share) for view in views)
    for index, (view, jpeg) in enumerate(encoded):
        image = ImageContent(type="image", data=b64encode(jpeg).decode(), mime_type="image/jpeg")
        content += [text(label(index, view)), image]
    return content


async def _encode(picture: Picture, view: View, most: int) -> tuple[View, bytes]:
    """Quality goes before resolution, which is what the assistant came for."""
    while True:
        jpeg = await asyncio.to_thread(_best_jpeg, await picture.pixels(view), most)
        if len(jpeg) <= most:
            return view, jpeg
        size = view.size.scaled(0.95 * math.sqrt(most / len(jpeg)))
        view = View(region=view.region, size=size)


def _best_jpeg(pixels: Pixels, most: int) -> bytes:
    image = from_array(pixels)
    for quality in _QUALITIES:
        chroma = "off" if quality == _QUALITIES[0] else "on"
        jpeg = image.jpegsave_buffer(Q=quality, subsample_mode=chroma, optimize_coding=True)
        if len(jpeg) <= most:
            break
    return bytes(jpeg)
