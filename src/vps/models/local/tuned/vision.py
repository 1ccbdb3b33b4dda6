"""A view's pixels to the features that stand in the prompt for it."""

import threading
from typing import Any

import numpy as np
from cachetools import LRUCache
from PIL import Image

from vps.models.local.engine import Pixels
from vps.models.local.tuned.graphs import POSITIONS
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.runner import Runner
from vps.models.local.tuned.weights import Floats, Weights

_FEATURE_BYTES = 256 * 2**20  # a thousand tiles


class Tower:
    """Threads may share it."""

    def __init__(self, any_size: Runner, whole: Runner, layout: Layout, weights: Weights) -> None:
        self._any_size, self._whole = any_size, whole
        self.layout = layout
        full = layout.tile // layout.patch
        self._table = weights[POSITIONS].reshape(full, full, -1)
        self._positions: dict[int, Floats] = {}
        self._kept = LRUCache[str, Floats](_FEATURE_BYTES, lambda array: array.nbytes)
        self._keeping, self._running = threading.Lock(), threading.Lock()

    def features(self, pixels: Pixels) -> Floats:
        """A row for each image token of `layout.placeholder`, from RGB pixels of any size."""
        return np.concatenate([self.encode(tile) for tile in self.layout.tiles(pixels)])

    def recall(self, key: str) -> Floats | None:
        with self._keeping:
            return self._kept.get(key)

    def keep(self, key: str, features: Floats) -> None:
        with self._keeping:
            self._kept[key] = features

    def inputs(self, tile: Pixels) -> list[Any]:
        count = len(tile) // self.layout.patch
        if count not in self._positions:
            self._positions[count] = self.layout.in_token_order(self._resampled(count))
        return [self.layout.patches(tile), self._positions[count]]

    def encode(self, tile: Pixels) -> Floats:
        runner = self._whole if len(tile) == self.layout.tile else self._any_size
        with self._running:
            features: Floats = runner.run(self.inputs(tile))[0][0].copy()
        return features

    def _resampled(self, count: int) -> Floats:
        """Position embeddings for a square of `count` patches a side."""
        identity = Image.fromarray(np.eye(len(self._table), dtype=np.float32))
        mix = np.asarray(identity.resize((len(self._table), count), Image.Resampling.BICUBIC))
        resampled: Floats = mix @ np.tensordot(mix, self._table, 1)
        return resampled
