"""Compile a checkpoint for this CPU on first use, and load that from the cache ever after."""

import hashlib
import logging
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino as ov
import openvino.opset15 as op
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from vps.errors import InputError
from vps.models.local.checkpoints import Checkpoint
from vps.models.local.tuned.cpu import has_bfloat16, has_int8
from vps.models.local.tuned.graphs import head_graph, text_graph, vision_graph
from vps.models.local.tuned.layers import Layers
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.samples import sample_tile
from vps.models.local.tuned.vision import Tower
from vps.models.local.tuned.weights import Floats, Weights

log = logging.getLogger(__name__)

FORMAT = 3  # raise it with any change to what is built
_KEPT_BUILDS = 4
_SAMPLES = 15


class Graphs(NamedTuple):
    vision: ov.CompiledModel
    text: ov.CompiledModel
    head: ov.CompiledModel


def compiled(checkpoint: Checkpoint, layout: Layout, stop: threading.Event) -> Graphs:
    core = ov.Core()
    floats = ov.Type.bf16 if has_bfloat16() else ov.Type.f32
    # Pinned threads would make two processes fight over the same cores.
    core.set_property("CPU", {"INFERENCE_PRECISION_HINT": floats, "ENABLE_CPU_PINNING": False})
    int8 = has_int8(core)
    cpu = (core.get_property("CPU", "FULL_DEVICE_NAME"), floats.get_type_name(), int8)
    facts = repr((FORMAT, checkpoint.stamp, ov.__version__, cpu))
    folder = user_cache_path("vps") / "models" / hashlib.sha256(facts.encode()).hexdigest()[:16]
    with suppress(OSError, RuntimeError):  # not built yet, or damaged
        return _load(core, folder)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _acquired(FileLock(folder.parent / "lock"), stop):
            with suppress(OSError, RuntimeError):  # another process may have built it meanwhile
                return _load(core, folder)
            log.info("Tuning %s for this CPU. This happens once.", checkpoint.name)
            graphs = _graphs(core, Weights(checkpoint.folder), layout, floats, int8, stop)
            _save(core, graphs, folder)
    except OSError as error:
        raise InputError(
            f"Cannot save the tuned model in {folder.parent} ({error.strerror});"
            " make room there, or set XDG_CACHE_HOME to another folder."
        ) from None
    return _load(core, folder)


def _acquired(lock: FileLock, stop: threading.Event) -> Any:
    while not stop.is_set():
        with suppress(Timeout):
            return lock.acquire(timeout=0.2)
    raise CancelledError


def _load(core: ov.Core, folder: Path) -> Graphs:
    def load(name: str) -> ov.CompiledModel:
        return core.import_model(ov.tensor_from_file(folder / name), "CPU")

    with suppress(PermissionError):
        os.utime(folder)  # the builds that were used last are the ones kept
    with ThreadPoolExecutor() as threads:
        return Graphs(*threads.map(load, Graphs._fields))


def _save(core: ov.Core, graphs: Iterable[ov.Model], folder: Path) -> None:
    draft = folder.with_name("draft")
    builds = sorted(folder.parent.glob("*/"), key=lambda build: -build.stat().st_mtime)
    for old in [draft, folder, *builds[_KEPT_BUILDS - 1 :]]:
        shutil.rmtree(old, ignore_errors=True)
    draft.mkdir()
    for name, graph in zip(Graphs._fields, graphs, strict=True):
        with (draft / name).open("wb") as file:
            file.write(core.compile_model(graph, "CPU").export_model().getbuffer())
            os.fsync(file.fileno())
    draft.rename(folder)


def _graphs(
    core: ov.Core,
    weights: Weights,
    layout: Layout,
    floats: ov.Type,
    int8: bool,
    stop: threading.Event,
) -> Iterator[ov.Model]:
    ranges = {}
    if int8:
        layers = Layers(weights)
        probe = _probe(core, vision_graph(layers, layout), layers)
        tower = Tower(probe, layout, weights)
        samples = (tower.inputs(sample_tile(seed, layout.tile)) for seed in range(_SAMPLES))
        ranges = _ranges(probe, layers, samples, stop)
        del layers, probe, tower
    yield vision_graph(Layers(weights, ranges), layout)
    yield text_graph(Layers(weights), layout, floats)
    yield head_graph(Layers(weights))


def _probe(core: ov.Core, graph: ov.Model, layers: Layers) -> ov.CompiledModel:
    """`graph` with the lowest, highest and mean input of each linear layer as its outputs."""
    measures = [
        op.concat([reduce(x, [1]) for reduce in (op.reduce_min, op.reduce_max, op.reduce_mean)], 0)
        for x in layers.inputs.values()
    ]
    return core.compile_model(ov.Model(measures, graph.get_parameters()), "CPU")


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
