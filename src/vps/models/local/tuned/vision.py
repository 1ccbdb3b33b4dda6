"""A view's pixels to the features that stand in the prompt for it."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from cachetools import LRUCache

from vps.images.pixels import Pixels
from vps.models.local.squares import resampled
from vps.models.local.tuned.graphs import POSITIONS
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.runner import Runner
from vps.models.local.tuned.weights import Floats, Weights

_FEATURE_BYTES = 256 * 2**20  # a thousand tiles


class Tower:
    """Threads may share it."""

    def __init__(
        self,
        any_size: Runner,
        whole: Runner,
        layout: Layout,
        weights: Weights,
        load_pair: Callable[[], list[Runner]] | None = None,
    ) -> None:
        """`load_pair` gives two more like `whole`, on half of the cores each."""
        self._any_size, self._whole, self._load_pair = any_size, whole, load_pair
        self._pair: list[Runner] = []
        self.layout = layout
        full = layout.tile // layout.patch
        self._table = weights[POSITIONS].reshape(full, full, -1)
        self._positions: dict[int, Floats] = {}
        self._kept = LRUCache[str, Floats](_FEATURE_BYTES, lambda array: array.nbytes)
        self._keeping, self._running = threading.Lock(), threading.Lock()

    def features(self, pixels: Pixels) -> Floats:
        """A row for each image token of `layout.placeholder`, from RGB pixels of any size."""
        return self.features_of([pixels])[0]

    def features_of(
        self, pictures: Sequence[Pixels], wanted: Callable[[int], bool] = lambda _: True
    ) -> dict[int, Floats]:
        """By index, for the pictures that stay `wanted`. Faster than one at a time."""
        tiles = [self.layout.tiles(pixels) for pixels in pictures]
        done: list[dict[int, Floats]] = [{} for _ in pictures]

        def work(runner: Runner, places: Iterable[tuple[int, int]]) -> None:
            for index, part in places:
                if wanted(index):
                    done[index][part] = self.encode(tiles[index][part], runner)

        places = [(index, part) for index, own in enumerate(tiles) for part in range(len(own))]
        whole = [place for place in places if len(tiles[place[0]][0]) == self.layout.tile]
        with self._running:
            work(self._any_size, sorted(set(places) - set(whole)))
            # Two tiles side by side leave no core waiting for another, or for Python.
            if self._load_pair and len(whole) > 1:
                with suppress(OSError):  # the cache has been emptied since
                    self._pair = self._pair or self._load_pair()
            paired = len(whole) // 2 * 2 if self._pair else 0
            queue = iter(whole[:paired])
            with ThreadPoolExecutor(2) as threads:
                list(threads.map(work, self._pair if paired else (), [queue, queue]))
            work(self._whole, whole[paired:])
        return {
            index: np.concatenate([parts[part] for part in sorted(parts)])
            for index, parts in enumerate(done)
            if len(parts) == len(tiles[index])
        }

    def recall(self, key: str) -> Floats | None:
        with self._keeping:
            return self._kept.get(key)

    def keep(self, key: str, features: Floats) -> None:
        with self._keeping:
            self._kept[key] = features

    def inputs(self, tile: Pixels) -> list[Any]:
        count = len(tile) // self.layout.patch
        if count not in self._positions:
            self._positions[count] = self.layout.in_token_order(resampled(self._table, count))
        return [self.layout.patches(tile), self._positions[count]]

    def encode(self, tile: Pixels, runner: Runner) -> Floats:
        features: Floats = runner.run(self.inputs(tile))[0][0].copy()
        return features
