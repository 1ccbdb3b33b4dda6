"""A compiled graph, ready to run."""

import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray


class Runner:
    def __init__(self, model: ov.CompiledModel, mapped: mmap.mmap | None = None) -> None:
        self.input_types = [port.element_type for port in model.inputs]
        self._request = model.create_infer_request()
        self._mapped, self._fresh = mapped, True

    def run(self, inputs: Sequence[Any]) -> tuple[NDArray[Any], ...]:
        """The outputs, which the next run overwrites."""
        results = self._request.infer(inputs, share_inputs=True, share_outputs=True)
        outputs: tuple[NDArray[Any], ...] = results.to_tuple()
        if self._fresh and self._mapped and hasattr(mmap, "MADV_DONTNEED"):
            # The first run copied the weights into the kernels' layout, so the file's can go.
            self._mapped.madvise(mmap.MADV_DONTNEED)
        self._fresh = False
        return outputs


def load_runners(core: ov.Core, path: Path, streams: int = 1) -> list[Runner]:
    """One for each stream. They share the weights, and each has its own part of the cores."""
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    blob = ov.Tensor(np.frombuffer(mapped, np.uint8), shared_memory=True)
    model = core.import_model(blob, "CPU", {"NUM_STREAMS": streams} if streams > 1 else {})
    return [Runner(model, mapped) for _ in range(streams)]
