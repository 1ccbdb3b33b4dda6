"""Compile a checkpoint for this CPU on first use, and load that from the cache ever after."""

import hashlib
import logging
import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np
import openvino as ov
import openvino.opset15 as op
from filelock import FileLock
from platformdirs import user_cache_path
from tokenizers import Tokenizer

from vps.models.local.checkpoints import Checkpoint
from vps.models.local.tuned.graphs import head_graph, text_graph, vision_graph
from vps.models.local.tuned.layers import Layers
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.samples import sample_tile
from vps.models.local.tuned.vision import Tower
from vps.models.local.tuned.weights import Floats, Weights

log = logging.getLogger(__name__)

FORMAT = 2  # raise it with any change to what is built


class Graphs(NamedTuple):
    vision: ov.CompiledModel
    text: ov.CompiledModel
    head: ov.CompiledModel


def compiled(
    checkpoint: Checkpoint,
    layout: Layout,
    weights: Weights,
    tokenizer: Tokenizer,
    stop: threading.Event,
) -> Graphs:
    core = ov.Core()
    core.set_property("CPU", {"ENABLE_CPU_PINNING": False})
    facts = (FORMAT, checkpoint.stamp, ov.__version__)
    folder = (
        user_cache_path("vps") / "models" / hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            log.info("Tuning %s for this CPU. This happens once.", checkpoint.name)
            draft = folder.with_suffix(".draft")
            draft.mkdir(exist_ok=True)
            layers = Layers(weights)
            probe = _probe(core, vision_graph(layers, layout), layers)
            tower = Tower(probe, layout, weights)
            samples = (tower.inputs(sample_tile(seed, layout.tile)) for seed in range(15))
            ranges = _ranges(probe, layers, samples, stop)
            for name, graph in (
                ("vision", lambda: vision_graph(Layers(weights, ranges), layout)),
                ("text", lambda: text_graph(Layers(weights), layout, ov.Type.bf16)),
                ("head", lambda: head_graph(Layers(weights))),
            ):
                (draft / name).write_bytes(
                    core.compile_model(graph(), "CPU").export_model().getvalue()
                )
            draft.rename(folder)
    blobs = (ov.tensor_from_file(folder / name) for name in Graphs._fields)
    return Graphs(*(core.import_model(blob, "CPU") for blob in blobs))


def _probe(core: ov.Core, graph: ov.Model, layers: Layers) -> ov.CompiledModel:
    extremes = [
        op.concat([op.reduce_min(x, [1]), op.reduce_max(x, [1]), op.reduce_mean(x, [1])], 0)
        for x in layers.inputs.values()
    ]
    return core.compile_model(ov.Model(extremes, graph.get_parameters()), "CPU")


def _ranges(
    probe: ov.CompiledModel, layers: Layers, samples: Iterable[Any], stop: threading.Event
) -> dict[str, Floats]:
    seen = []
    for inputs in samples:
        if stop.is_set():
            raise CancelledError
        seen.append(probe(inputs).to_tuple())
    return {
        name: np.stack([np.min(found, (0, 1)), np.max(found, (0, 1)), np.mean(found, 0)[2]])
        for name, *found in zip(layers.inputs, *seen, strict=True)
    }
