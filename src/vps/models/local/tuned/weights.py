"""A checkpoint's tensors, mapped from its safetensors files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# numpy has no bfloat16, which is why safetensors' own reader will not do.
_STORED = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


class Weights:
    def __init__(self, folder: Path) -> None:
        self._tensors: dict[str, NDArray[Any]] = {}
        for file in sorted(folder.glob("model*.safetensors")):
            raw = np.asarray(np.memmap(file, np.uint8, "r"))
            start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
            for name, entry in json.loads(raw[8:start].tobytes()).items():
                if name != "__metadata__":
                    data = raw[start:][slice(*entry["data_offsets"])]
                    self._tensors[name] = data.view(_STORED[entry["dtype"]]).reshape(entry["shape"])

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Floats:
        return widen(self._tensors[name])

    def stored(self, name: str) -> NDArray[Any]:
        """The tensor as the file has it, with bfloat16 as uint16. Nothing is read until used."""
        return self._tensors[name]


def widen(stored: NDArray[Any]) -> Floats:
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)
