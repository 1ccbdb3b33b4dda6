"""A checkpoint's tensors, mapped from its safetensors files, with its adapter merged in."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vps.models.local.checkpoints import Checkpoint
from vps.models.local.tuned.adapter import Change, read_changes

Floats = NDArray[np.float32]

# numpy has no bfloat16, which is why safetensors' own reader will not do.
_STORED = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


def dithered(matrix: Floats) -> NDArray[np.uint16]:
    """In bfloat16, rounded at random. Rounding to the nearest would undo a slight adapter."""
    noise = np.random.default_rng(0).integers(2**16, size=matrix.shape, dtype=np.uint16)
    return ((matrix.view(np.uint32) + noise) >> 16).astype(np.uint16)


class Weights:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._base = replace(checkpoint, adapter=None)
        self._tensors = _mapped(checkpoint.folder.glob("model*.safetensors"))
        changes: dict[str, Change] | None = {}
        if adapter := checkpoint.adapter:
            saved = _mapped(adapter.glob("adapter_model.safetensors"))
            changes = read_changes(adapter, saved, self._tensors)
        self.complete = bool(self._tensors) and changes is not None
        self._changes = changes or {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Floats:
        return widen(self.stored(name))

    def stored(self, name: str) -> NDArray[Any]:
        """The tensor as the file has it, with bfloat16 as uint16. Nothing is read until used."""
        start, factors, scale = self._changes.get(name, Change())
        tensor = self._tensors[name] if start is None else start
        if not factors:
            return tensor
        up, down = map(widen, factors)
        merged: Floats = widen(tensor) + (up * scale) @ down
        return merged

    def stamp(self, modules: tuple[str, ...]) -> str:
        """Changes whenever the weights of `modules` may have."""
        digest = hashlib.sha256(self._base.stamp.encode())
        for name, (start, factors, scale) in sorted(self._changes.items()):
            if name.startswith(modules):
                digest.update(f"{name} {scale}".encode())
                for tensor in factors if start is None else (start, *factors):
                    digest.update(tensor.data)
        return digest.hexdigest()


def widen(stored: NDArray[Any]) -> Floats:
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def _mapped(files: Iterable[Path]) -> dict[str, NDArray[Any]]:
    tensors = {}
    for file in sorted(files):
        raw = np.asarray(np.memmap(file, np.uint8, "r"))
        start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        for name, entry in json.loads(raw[8:start].tobytes()).items():
            if name != "__metadata__":
                data = raw[start:][slice(*entry["data_offsets"])]
                tensors[name] = data.view(_STORED[entry["dtype"]]).reshape(entry["shape"])
    return tensors
