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

import openvino as ov
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from vps.errors import InputError
from vps.models.local.checkpoints import Checkpoint
from vps.models.local.tuned.calibration import image_token_ranges, vision_ranges
from vps.models.local.tuned.cpu import has_bfloat16, has_int8
from vps.models.local.tuned.graphs import head_graph, text_graph, vision_graph
from vps.models.local.tuned.layers import Layers
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.runner import Runner, load_runner
from vps.models.local.tuned.weights import Floats, Weights

log = logging.getLogger(__name__)

FORMAT = 5  # raise it with any change to what is built
_KEPT_BUILDS = 4
_UNUSABLE = (OSError, RuntimeError, ValueError)


class Runners(NamedTuple):
    vision: Runner
    text: Runner
    head: Runner
    # Without int8, these two are the same as `vision` and `text`.
    whole_tile: Runner
    image_tokens: Runner


def compiled(
    checkpoint: Checkpoint, layout: Layout, opening: list[int], stop: threading.Event
) -> Runners:
    core = ov.Core()
    floats = ov.Type.bf16 if has_bfloat16() else ov.Type.f32
    # Pinned threads would make two processes fight over the same cores.
    core.set_property("CPU", {"INFERENCE_PRECISION_HINT": floats, "ENABLE_CPU_PINNING": False})
    int8 = has_int8(core)
    cpu = (core.get_property("CPU", "FULL_DEVICE_NAME"), floats.get_type_name(), int8)
    facts = repr((FORMAT, checkpoint.stamp, ov.__version__, cpu))
    folder = user_cache_path("vps") / "models" / hashlib.sha256(facts.encode()).hexdigest()[:16]
    with suppress(*_UNUSABLE):  # not built yet, or damaged
        return _load(core, folder, int8)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _acquired(FileLock(folder.parent / "lock"), stop):
            with suppress(*_UNUSABLE):  # another process may have built it meanwhile
                return _load(core, folder, int8)
            log.info("Tuning %s for this CPU. This happens once.", checkpoint.name)
            graphs = _graphs(core, checkpoint.folder, layout, floats, int8, opening, stop)
            _save(core, graphs, folder, stop)
    except OSError as error:
        raise InputError(
            f"Cannot save the tuned model in {folder.parent} ({error.strerror});"
            " make room there, or set XDG_CACHE_HOME to another folder."
        ) from None
    return _load(core, folder, int8)


def _acquired(lock: FileLock, stop: threading.Event) -> Any:
    while not stop.is_set():
        with suppress(Timeout):
            return lock.acquire(timeout=0.2)
    raise CancelledError


def _load(core: ov.Core, folder: Path, int8: bool) -> Runners:
    with suppress(PermissionError):
        os.utime(folder)  # the builds that were used last are the ones kept
    names = Runners._fields if int8 else ("vision", "text", "head", "vision", "text")
    with ThreadPoolExecutor() as threads:
        loads = {name: threads.submit(load_runner, core, folder / name) for name in set(names)}
    return Runners(*(loads[name].result() for name in names))


def _save(
    core: ov.Core, graphs: Iterable[tuple[str, ov.Model]], folder: Path, stop: threading.Event
) -> None:
    draft = folder.with_name("draft")
    builds = sorted(folder.parent.glob("*/"), key=lambda build: -build.stat().st_mtime)
    for old in [draft, folder, *builds[_KEPT_BUILDS - 1 :]]:
        shutil.rmtree(old, ignore_errors=True)
    draft.mkdir()
    for name, graph in graphs:
        if stop.is_set():
            raise CancelledError
        with (draft / name).open("wb") as file:
            file.write(core.compile_model(graph, "CPU").export_model().getbuffer())
            file.flush()
            os.fsync(file.fileno())
    draft.rename(folder)


def _graphs(
    core: ov.Core,
    source: Path,
    layout: Layout,
    floats: ov.Type,
    int8: bool,
    opening: list[int],
    stop: threading.Event,
) -> Iterator[tuple[str, ov.Model]]:
    """One at a time, each with the weights mapped anew, so that few are in memory at once."""
    ranges: dict[str, Floats] = {}
    if int8:
        ranges, features = vision_ranges(core, Weights(source), layout, stop)
        ranges |= image_token_ranges(core, Weights(source), layout, floats, opening, features, stop)
        yield "image_tokens", text_graph(Layers(Weights(source), ranges), layout, floats)
        patches = (layout.tile // layout.patch) ** 2
        yield "whole_tile", vision_graph(Layers(Weights(source), ranges), layout, patches)
    compact = floats == ov.Type.bf16  # the language model always is, to stay under 3 GB
    yield "vision", vision_graph(Layers(Weights(source), ranges, compact=compact), layout)
    yield "head", head_graph(Layers(Weights(source)))
    yield "text", text_graph(Layers(Weights(source)), layout, floats)
