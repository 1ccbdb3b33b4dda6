"""Which model, device and engine to use. Each is loaded once, and shared by the roles."""

import os
import platform
import shutil
import threading
from importlib.util import find_spec
from pathlib import Path

from vps.errors import InputError, require_extra
from vps.models.families import family_of
from vps.models.local.checkpoints import Checkpoint, cached_folder, find_checkpoint, first_sentence
from vps.models.local.engine import Engine
from vps.models.local.worker import Worker
from vps.settings import ROLES, ModelSettings

SMALL, LARGE = "HuggingFaceTB/SmolVLM-500M-Instruct", "Qwen/Qwen3.5-4B"
_LARGE_NEEDS = 14 * 2**30  # 9 GB of weights in 16 bits, and room for a grid
_CPU_EXTRA = ("cachetools", "openvino", "tokenizers")
_LOCAL_EXTRA = ("accelerate", "peft", "torch", "transformers")

_loading = threading.Lock()
_loaded: dict[tuple[object, ...], Worker] = {}  # least recently asked for first


def default_name(settings: ModelSettings) -> str:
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
    device = _device(settings)
    with _loading:
        if not (Path(name).expanduser().exists() or family_of(name).square):  # before a download
            require_extra("local", *_LOCAL_EXTRA, needed_by=f"Running {name} in this process")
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
    if device == "cpu" and settings.precision in (None, "int8"):
        from vps.models.local.tuned.build import tuned_layout
        from vps.models.local.tuned.engine import TunedEngine

        try:
            if layout := tuned_layout(checkpoint):
                return TunedEngine(checkpoint, layout, stop)
        except (KeyError, OSError, ValueError) as error:
            raise InputError(
                f"Cannot load {checkpoint.name} ({first_sentence(error)});"
                " fetch or save the model again."
            ) from None
    if settings.precision == "int8":
        raise InputError(
            "int8 is only for SmolVLM, whole or with a plain LoRA adapter, on a CPU;"
            " leave precision unset."
        )
    require_extra("local", *_LOCAL_EXTRA, needed_by=f"Running {checkpoint.name} with transformers")
    from vps.models.local.general.engine import GeneralEngine

    return GeneralEngine(checkpoint, device, settings.precision)


def _device(settings: ModelSettings) -> str:
    require_extra(
        "cpu",
        *_CPU_EXTRA,
        needed_by="The default model on a CPU",
        otherwise=" ([local] for any model or a GPU), or name a served model with --model",
    )
    unasked = not settings.device
    if settings.device == "cpu" or (unasked and not _may_use_gpu()):
        return "cpu"
    require_extra("local", *_LOCAL_EXTRA, needed_by="A GPU")
    from vps.models.local.devices import choose_device

    return choose_device(settings.device)


def _may_use_gpu() -> bool:
    """A look for drivers, which spares machines without one the seconds of importing torch."""
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    drivers = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # CUDA, ROCm, and either under WSL
    found = apple or any(Path(path).exists() for path in drivers) or shutil.which("nvidia-smi")
    return bool(found) and all(map(find_spec, _LOCAL_EXTRA))
