"""Which GPU torch can use, and how much it holds."""

import torch

from vps.errors import InputError


def choose_device(wanted: str | None) -> str:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usable = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    device = {None: usable[0], "cuda": "cuda:0"}.get(wanted, str(wanted))
    if device not in usable:
        raise InputError(f"torch has no device {wanted!r} here; use {' or '.join(usable)}.")
    return device


def memory_of(device: str) -> int:
    """Bytes in all, not bytes free, so that the default model stays the same from run to run."""
    if device == "mps":
        return torch.mps.recommended_max_memory()
    return int(torch.cuda.get_device_properties(device).total_memory)
