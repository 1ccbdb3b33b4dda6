"""From a prompt's text and pictures to a model's inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from vps.models.local.engine import Pixels

Inputs = dict[str, torch.Tensor]


def encode(processor: Any, text: str, pictures: Sequence[Pixels]) -> Inputs:
    """Token ids and pixel inputs as a batch of one. `text` comes from `prompt.write_prompt`."""
    images = [Image.fromarray(pixels) for pixels in pictures]
    if images and has_tiles(processor):
        return _encode_tiled(processor, text, images)
    start = processor.tokenizer.bos_token
    inputs = processor(
        text=[text],
        images=[images] if images else None,
        add_special_tokens=not (start and text.startswith(start)),
        return_tensors="pt",
    )
    return dict(inputs)


def has_tiles(processor: Any) -> bool:
    return type(processor).__name__ in ("Idefics3Processor", "SmolVLMProcessor")


def _encode_tiled(processor: Any, text: str, images: Sequence[Image.Image]) -> Inputs:
    """Idefics3's processor would enlarge a small picture and cut it into 17 tiles. It stays one."""
    cutter = processor.image_processor
    first, *rest = text.split(processor.image_token)
    pieces, tiles = [first], []
    for image, following in zip(images, rest, strict=True):
        small = max(image.size) <= cutter.max_image_size["longest_edge"]
        options = {"do_resize": False, "do_image_splitting": False} if small else {}
        cut = cutter([[image]], return_row_col_info=True, return_tensors="pt", **options)
        pieces += [processor.replace_image_token(cut, 0), following]
        tiles.append(cut["pixel_values"])
    ids = processor.tokenizer(["".join(pieces)], add_special_tokens=False, return_tensors="pt")
    return {**ids, "pixel_values": torch.cat(tiles, 1)}
