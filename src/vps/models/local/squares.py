"""How SmolVLM reads a square that is smaller than its tile, in every engine and in training."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vps.geometry import Size


def tile_side(size: Size, tile: int, token: int) -> int:
    """Only a small square of whole tokens, each `token` pixels wide, keeps its own side."""
    whole = size.width == size.height and size.width % token == 0
    return min(size.width, tile) if whole else tile


def resampled(table: NDArray[np.float32], count: int) -> NDArray[np.float32]:
    """A tile's position embeddings, by row and column, for a square of `count` patches a side."""
    identity = Image.fromarray(np.eye(len(table), dtype=np.float32))
    mix = np.asarray(identity.resize((len(table), count), Image.Resampling.BICUBIC))
    smaller: NDArray[np.float32] = mix @ np.tensordot(mix, table, 1)
    return smaller
