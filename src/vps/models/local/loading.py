"""Which model, device and engine to use. Each is loaded once, and shared by the roles."""

import os
import platform
import shutil
import threading
from pathlib import Path

from vps.errors import InputError, require_extra
from vps.models.local.checkpoints import Checkpoint, cached_folder, find_checkpoint, first_sentence
from vps.models.local.engine import Engine
from vps.models.local.worker import Worker
from vps.settings import ROLES, ModelSettings

SMALL, LARGE = "HuggingFaceTB/SmolVLM-500M-Instruct", "Qwen/Qwen3.5-4B"
_LARGE_NEEDS = 14 * 2**30  # 9 GB of weights in 16 bits, and room for a grid
_EXTRA = ("cachetools", "openvino", "peft", "torch", "transformers")

_loading = threading.Lock()
_loaded: dict[tuple[object, ...], Worker] = {}  # least recently asked for first


def default_name(settings: ModelSettings) -> str:
    _require_extra()
    device = _device(settings)
    if device == "cpu":
        return SMALL
    from vps.models.local.devices import memory_of

    return LARGE if memory_of(device) >= _LARGE_NEEDS else SMALL


def has_default(settings: ModelSettings) -> bool:
    """Whether the default model can run without anything being installed or downloaded."""
    try:
        return cached_folder(default_name(settings)) is not None
    except InputError:
        return False


def load(name: str, settings: ModelSettings, stop: threading.Event) -> Worker:
    _require_extra()
    device = _device(settings)
    with _loading:
        checkpoint = find_checkpoint(name, stop)
        # A forked process inherits no threads.
        key = (os.getpid(), checkpoint.stamp, device, settings.precision)
        worker = _loaded.pop(key, None)
        for stale in list(_loaded)[: 1 - len(ROLES)]:
            del _loaded[stale]
        _loaded[key] = worker or Worker(_engine(checkpoint, device, settings, stop))
        return _loaded[key]


def _engine(
    checkpoint: Checkpoint, device: str, settings: ModelSettings, stop: threading.Event
) -> Engine:
    if device == "cpu" and settings.precision in (None, "int8") and not checkpoint.adapter:
        from vps.models.local.tuned.layout import read_layout

        if layout := read_layout(checkpoint.folder, checkpoint.config):
            from vps.models.local.tuned.engine import TunedEngine

            try:
                return TunedEngine(checkpoint, layout, stop)
            except (KeyError, OSError, ValueError) as error:
                raise InputError(
                    f"Cannot load {checkpoint.name} ({first_sentence(error)});"
                    " fetch or save the model again."
                ) from None
    if settings.precision == "int8":
        raise InputError("int8 is only for a full SmolVLM model on a CPU; leave precision unset.")
    from vps.models.local.general.engine import GeneralEngine

    return GeneralEngine(checkpoint, device, settings.precision)


def _require_extra() -> None:
    require_extra(
        "local",
        *_EXTRA,
        needed_by="A model in this process",
        otherwise=", or name a served model with --model",
    )


def _device(settings: ModelSettings) -> str:
    if settings.device == "cpu" or not (settings.device or _may_have_gpu()):
        return "cpu"
    from vps.models.local.devices import choose_device

    return choose_device(settings.device)


def _may_have_gpu() -> bool:
    """A look for drivers, which spares machines without one the seconds of importing torch."""
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    drivers = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # CUDA, ROCm, and either under WSL
    return apple or any(Path(path).exists() for path in drivers) or bool(shutil.which("nvidia-smi"))
