"""From a prompt's text and pictures to a model's inputs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from vps.geometry import Size
from vps.images.pixels import Pixels
from vps.models.local.squares import resampled, tile_side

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
    tile = cutter.max_image_size["longest_edge"]
    token = tile // math.isqrt(processor.image_seq_len)
    first, *rest = text.split(processor.image_token)
    pieces, tiles = [first], []
    for image, following in zip(images, rest, strict=True):
        side = tile_side(Size(*image.size), tile, token)
        options: dict[str, Any] = {"max_image_size": {"longest_edge": side}}
        if max(image.size) <= tile:
            options |= {"do_resize": False, "do_image_splitting": False}
        cut = cutter([[image]], return_row_col_info=True, return_tensors="pt", **options)
        usual, own = (processor.image_token * (s // token) ** 2 for s in (tile, side))
        pieces += [processor.replace_image_token(cut, 0).replace(usual, own), following]
        tiles.append(cut["pixel_values"])
    ids = processor.tokenizer(["".join(pieces)], add_special_tokens=False, return_tensors="pt")
    if len({own.shape[-1] for own in tiles}) > 1:
        return dict(ids)  # they make no one tensor; the tower gets each view by itself
    return {**ids, "pixel_values": torch.cat(tiles, 1)}


def read_small_squares(model: Any) -> None:
    """transformers would give each patch of a small square the nearest position of a tile's."""

    def embed(module: Any, given: Any, named: Any, usual: torch.Tensor) -> torch.Tensor:
        if usual.shape[1] == module.num_patches:
            return usual
        patches: torch.Tensor = module.patch_embedding(given[0] if given else named["pixel_values"])
        table = module.position_embedding.weight.detach().float().cpu()
        by_row = table.unflatten(0, (module.num_patches_per_side, -1)).numpy()
        positions = patches.new_tensor(resampled(by_row, patches.shape[-1]))
        return patches.flatten(2).mT + positions.flatten(0, 1)

    model.base_model.vision_model.embeddings.register_forward_hook(embed, with_kwargs=True)
