"""Measure what the linear layers see, so that int8 can be fitted to it."""

import threading
from collections.abc import Iterable
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset15 as op

from vps.models.local.tuned.decoder import Decoder
from vps.models.local.tuned.graphs import EMBEDDINGS, text_graph, vision_graph
from vps.models.local.tuned.layers import Layers
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.runner import Runner
from vps.models.local.tuned.samples import sample_tile
from vps.models.local.tuned.tree import passes
from vps.models.local.tuned.vision import Tower
from vps.models.local.tuned.weights import Floats, Weights

_TILES = 15


def vision_ranges(
    core: ov.Core, weights: Weights, layout: Layout, stop: threading.Event
) -> tuple[dict[str, Floats], list[Floats]]:
    """The ranges, and the features of the tiles that they were measured on."""
    layers = Layers(weights)
    probe = _probe(core, vision_graph(layers, layout), layers)
    tower = Tower(probe, probe, layout, weights)
    tiles = (tower.inputs(sample_tile(seed, layout.tile)) for seed in range(_TILES))
    return _measure(probe, layers, tiles, stop)


def image_token_ranges(
    core: ov.Core,
    weights: Weights,
    layout: Layout,
    floats: ov.Type,
    opening: list[int],
    features: list[Floats],
    stop: threading.Event,
) -> dict[str, Floats]:
    """The language model's ranges while it reads each of `features` after the tokens `opening`."""
    layers = Layers(weights)
    probe = _probe(core, text_graph(layers, layout, floats), layers)
    decoder = Decoder(probe, probe, layout, weights.stored(EMBEDDINGS))
    start = decoder.path(opening)[-1]
    decoder.compute([start], {}, lambda: True)
    nodes = decoder.path([("tile", row) for row in range(len(features[0]))], start)
    (lanes,) = passes(nodes)
    return _measure(probe, layers, (decoder.inputs(lanes, {"tile": f}) for f in features), stop)[0]


def _probe(core: ov.Core, graph: ov.Model, layers: Layers) -> Runner:
    """`graph` with the lowest, highest and mean input of each linear layer as further outputs."""
    measures = [
        op.concat([reduce(x, [1]) for reduce in (op.reduce_min, op.reduce_max, op.reduce_mean)], 0)
        for x in layers.inputs.values()
    ]
    graph.add_results([op.result(measure) for measure in measures])
    return Runner(core.compile_model(graph, "CPU"))


def _measure(
    probe: Runner, layers: Layers, samples: Iterable[Any], stop: threading.Event
) -> tuple[dict[str, Floats], list[Floats]]:
    seen, firsts = [], []
    for inputs in samples:
        if stop.is_set():
            raise CancelledError
        outputs = probe.run(inputs)
        firsts.append(outputs[0][0].copy())
        seen.append([output.copy() for output in outputs[-len(layers.inputs) :]])
    ranges = {
        name: np.stack([np.min(found, (0, 1)), np.max(found, (0, 1)), np.mean(found, 0)[2]])
        for name, *found in zip(layers.inputs, *seen, strict=True)
    }
    return ranges, firsts
