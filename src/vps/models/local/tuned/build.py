"""Compile a checkpoint for this CPU, in parts that checkpoints share where their weights agree."""

import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import openvino as ov

from vps.models.local.checkpoints import Checkpoint
from vps.models.local.tuned.calibration import image_token_ranges, vision_ranges
from vps.models.local.tuned.cpu import has_bfloat16, has_int8
from vps.models.local.tuned.decoder import Decoder
from vps.models.local.tuned.graphs import (
    CONNECTOR,
    EMBEDDINGS,
    TEXT,
    VISION,
    head_graph,
    head_name,
    text_graph,
    vision_graph,
)
from vps.models.local.tuned.layers import Layers
from vps.models.local.tuned.layout import Layout, read_layout
from vps.models.local.tuned.runner import Runner, load_runners
from vps.models.local.tuned.store import Files, stored
from vps.models.local.tuned.vision import Tower
from vps.models.local.tuned.weights import Floats, Weights

log = logging.getLogger(__name__)

FORMAT = 7  # raise it with any change to what is built

_towers = WeakValueDictionary[object, Tower]()


class Parts(NamedTuple):
    tower: Tower
    decoder: Decoder
    head: Runner


def load_tower(checkpoint: Checkpoint) -> Tower | None:
    """The tuned vision tower and connector alone, or None for a model that has none."""
    layout = tuned_layout(checkpoint)
    return Builder(checkpoint, layout, threading.Event()).tower() if layout else None


def tuned_layout(checkpoint: Checkpoint) -> Layout | None:
    """None unless the tuned engine computes the same model as transformers and PEFT."""
    layout = read_layout(checkpoint.processor_folder, checkpoint.config)
    return layout if layout and Weights(checkpoint).complete else None


class Builder:
    def __init__(self, checkpoint: Checkpoint, layout: Layout, stop: threading.Event) -> None:
        self._checkpoint, self._layout, self._stop = checkpoint, layout, stop
        self._core = core = ov.Core()
        self._floats = ov.Type.bf16 if has_bfloat16() else ov.Type.f32
        # Pinned threads would make two processes fight over the same cores.
        core.set_property(
            "CPU", {"INFERENCE_PRECISION_HINT": self._floats, "ENABLE_CPU_PINNING": False}
        )
        self._int8 = has_int8(core)
        self._announced = False

    def parts(self, opening: list[int]) -> Parts:
        """`opening` is the tokens that usually precede a tile."""
        with ThreadPoolExecutor() as threads:
            tower = threads.submit(self.tower)
            head = threads.submit(self._head)
            return Parts(decoder=self._decoder(opening), tower=tower.result(), head=head.result())

    def tower(self) -> Tower:
        """One for all checkpoints in this process that have the same, so they share features."""

        def load(folder: Path) -> Tower:
            any_size, whole = self._runners(folder, "vision", "whole_tile")
            cores = self._core.get_property("CPU", "RANGE_FOR_STREAMS")[1]
            pair = partial(load_runners, self._core, folder / "whole_tile", 2)
            paired = self._int8 and cores % 2 == 0
            return Tower(any_size, whole, self._layout, self._weights(), pair if paired else None)

        facts = self._facts(VISION, CONNECTOR)
        key = (os.getpid(), facts, self._layout)  # a forked process inherits no threads
        tower = _towers.get(key) or stored(facts, load, self._tower_files, self._stop)
        return _towers.setdefault(key, tower)

    def _tower_files(self) -> Files:
        self._announce()
        layout = self._layout
        ranges: dict[str, Floats] = {}
        if self._int8:
            ranges, features = vision_ranges(self._core, self._weights(), layout, self._stop)
            yield "samples", np.stack(features).tobytes()
            patches = (layout.tile // layout.patch) ** 2
            yield "whole_tile", self._blob(vision_graph(self._layers(ranges), layout, patches))
        compact = self._floats == ov.Type.bf16  # the language model always is, to stay under 3 GB
        yield "vision", self._blob(vision_graph(self._layers(ranges, compact=compact), layout))

    def _decoder(self, opening: list[int]) -> Decoder:
        layout, floats, stop = self._layout, self._floats, self._stop
        embeddings = self._weights().stored(EMBEDDINGS)
        shape = (-1, (layout.tile // layout.patch // layout.merge) ** 2, embeddings.shape[1])

        def read_samples(folder: Path) -> Floats:
            return np.fromfile(folder / "samples", np.float32).reshape(shape)

        def files() -> Files:
            self._announce()
            if samples is not None:
                ranges = image_token_ranges(
                    self._core, self._weights(), layout, floats, opening, list(samples), stop
                )
                layers = self._layers(ranges)
                yield "image_tokens", self._blob(text_graph(layers, layout, floats, words=False))
                del layers
            yield "text", self._blob(text_graph(self._layers(), layout, floats))

        def load(folder: Path) -> Decoder:
            text, image = self._runners(folder, "text", "image_tokens")
            return Decoder(text, image, layout, embeddings)

        tower = self._facts(VISION, CONNECTOR)
        samples = stored(tower, read_samples, self._tower_files, stop) if self._int8 else None
        return stored(self._facts(VISION, CONNECTOR, TEXT), load, files, stop)

    def _head(self) -> Runner:
        def files() -> Files:
            yield "head", self._blob(head_graph(self._layers()))

        facts = self._facts(head_name(self._weights()))
        return stored(facts, lambda at: load_runners(self._core, at / "head")[0], files, self._stop)

    def _runners(self, folder: Path, usual: str, special: str) -> list[Runner]:
        """Without int8, the usual graph does the special one's work too."""
        if not self._int8:
            return 2 * load_runners(self._core, folder / usual)
        with ThreadPoolExecutor() as threads:
            loads = [threads.submit(load_runners, self._core, folder / n) for n in (usual, special)]
        return [load.result()[0] for load in loads]

    def _facts(self, *modules: str) -> object:
        """All that a part made of these modules depends on."""
        cpu = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        weights = self._weights().stamp(modules)
        return FORMAT, modules, weights, ov.__version__, cpu, str(self._floats), self._int8

    def _weights(self) -> Weights:
        """Mapped anew for each graph, so that few are in memory at once."""
        return Weights(self._checkpoint)

    def _layers(self, ranges: dict[str, Floats] | None = None, *, compact: bool = True) -> Layers:
        return Layers(self._weights(), ranges, self._floats, compact=compact)

    def _blob(self, graph: ov.Model) -> memoryview:
        blob: memoryview = self._core.compile_model(graph, "CPU").export_model().getbuffer()
        return blob

    def _announce(self) -> None:
        if not self._announced:
            log.info("Tuning %s for this CPU. This happens once.", self._checkpoint.name)
        self._announced = True
