"""The sizes of an Idefics3 checkpoint, and how it cuts a picture into tiles and patches."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vps.geometry import Size
from vps.images.pixels import Pixels
from vps.models.local.pointing import IMAGE
from vps.models.local.squares import tile_side

_AROUND = "<fake_token_around_image>"


@dataclass(frozen=True)
class Layout:
    tile: int  # side in pixels
    longest: int  # what the long side of a larger picture is scaled to
    patch: int  # side in pixels
    merge: int  # patches along a token's side
    mean: tuple[float, ...]
    std: tuple[float, ...]
    vision_layers: int
    vision_heads: int
    vision_epsilon: float
    layers: int
    heads: int
    key_heads: int
    head_size: int
    epsilon: float
    rope_theta: float
    context: int

    def grid(self, size: Size) -> Size | None:
        """Columns and rows of the stock processor's tiling; None where one tile holds `size`."""
        if max(size) <= self.tile or self.longest <= self.tile:
            return None
        short = max(1, int(self.longest / (max(size) / min(size))))
        along = math.ceil(self.longest / self.tile)
        across = math.ceil(
            int(along * self.tile / (self.longest / (short + short % 2))) / self.tile
        )
        return Size(along, across) if size.width >= size.height else Size(across, along)

    def side(self, size: Size) -> int:
        """The side of each tile."""
        return tile_side(size, self.tile, self.patch * self.merge)

    def placeholder(self, size: Size) -> str:
        """The text that stands for a picture, with one IMAGE for each row of its features."""
        tokens = IMAGE * (self.side(size) // (self.patch * self.merge)) ** 2
        overview = f"{_AROUND}<global-img>{tokens}{_AROUND}"
        if not (grid := self.grid(size)):
            return overview
        rows = (
            "".join(f"{_AROUND}<row_{y + 1}_col_{x + 1}>{tokens}" for x in range(grid.width))
            for y in range(grid.height)
        )
        return "\n".join([*rows, "", overview])

    def tiles(self, pixels: Pixels) -> list[Pixels]:
        image = Image.fromarray(pixels)
        size = Size(*image.size)
        side, tiles = self.side(size), []
        if grid := self.grid(size):
            image = image.resize((grid.width * side, grid.height * side), Image.Resampling.LANCZOS)
            rows = np.vsplit(np.asarray(image), grid.height)
            tiles = [tile for row in rows for tile in np.hsplit(row, grid.width)]
        return [*tiles, np.asarray(image.resize((side, side), Image.Resampling.LANCZOS))]

    def in_token_order(self, cells: NDArray[Any]) -> NDArray[Any]:
        """A square of patches as one row each, with the patches of each token together."""
        tokens = len(cells) // self.merge
        grouped = cells.reshape(tokens, self.merge, tokens, self.merge, -1).swapaxes(1, 2)
        return grouped.reshape(1, len(cells) ** 2, -1)

    def patches(self, tile: Pixels) -> NDArray[np.float32]:
        count = len(tile) // self.patch
        cells = tile.reshape(count, self.patch, count, self.patch, 3).transpose(0, 2, 4, 1, 3)
        mean, std = 255 * np.repeat(np.array([self.mean, self.std], np.float32), self.patch**2, 1)
        normalised: NDArray[np.float32] = (self.in_token_order(cells) - mean) / std
        return normalised


def read_layout(folder: Path, config: dict[str, Any]) -> Layout | None:
    """None for any model that the graphs would not compute exactly as transformers does."""
    if config.get("model_type") not in ("idefics3", "smolvlm") or "quantization_config" in config:
        return None
    images: dict[str, Any] = {}
    for file in folder.glob("*processor_config.json"):
        found = json.loads(file.read_bytes())
        images |= found.get("image_processor", found)
    try:
        vision, text = config["vision_config"], config["text_config"]
        rope = text.get("rope_parameters") or text.get("rope_scaling") or text
        usual = (
            text["model_type"] == "llama"
            and text.get("hidden_act", "silu") == "silu"
            and vision.get("hidden_act", "gelu_pytorch_tanh") == "gelu_pytorch_tanh"
            and rope.get("rope_type", "default") == "default"
            and images["max_image_size"]["longest_edge"] == vision["image_size"]
        )
        layout = Layout(
            tile=vision["image_size"],
            longest=images["size"]["longest_edge"] if images["do_image_splitting"] else 0,
            patch=vision["patch_size"],
            merge=config["scale_factor"],
            mean=tuple(images["image_mean"]),
            std=tuple(images["image_std"]),
            vision_layers=vision["num_hidden_layers"],
            vision_heads=vision["num_attention_heads"],
            vision_epsilon=vision["layer_norm_eps"],
            layers=text["num_hidden_layers"],
            heads=text["num_attention_heads"],
            key_heads=text["num_key_value_heads"],
            head_size=text["head_dim"],
            epsilon=text["rms_norm_eps"],
            rope_theta=rope["rope_theta"],
            context=text["max_position_embeddings"],
        )
    except KeyError:  # left to defaults that only transformers knows
        return None
    return layout if usual else None
