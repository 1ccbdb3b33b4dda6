"""Linear layers of a graph, in floating point or in int8."""

from collections.abc import Mapping

import numpy as np
import openvino as ov
import openvino.opset15 as op
from numpy.typing import ArrayLike

from vps.models.local.tuned.weights import Floats, Weights, dithered

_GELU_LOW = -0.17
_MARGIN = 1.1  # for values beyond those that calibration saw


def constant(value: ArrayLike) -> ov.Node:
    return op.constant(np.asarray(value, np.float32))


class Layers:
    """Builds a layer in int8 if `ranges` has its input channels' lows, highs and means."""

    def __init__(
        self,
        weights: Weights,
        ranges: Mapping[str, Floats] | None = None,
        floats: ov.Type = ov.Type.f32,
        *,
        compact: bool = True,
    ) -> None:
        self.weights = weights
        self.ranges = ranges or {}
        self.floats = floats
        self.compact = compact  # keeps 16-bit weights so; without bfloat16 that costs time
        self.inputs: dict[str, ov.Node] = {}  # where to measure ranges

    def exact(self, x: ov.Node, name: str) -> ov.Node:
        """A layer with the checkpoint's own weights."""
        stored = self.weights.stored(f"{name}.weight")
        stored = stored.reshape(len(stored), -1)
        if stored.dtype == np.float32 and self.floats == ov.Type.bf16:
            stored = dithered(stored)
        kind = ov.Type.bf16 if stored.dtype == np.uint16 else ov.Type(stored.dtype)
        copy = stored.copy()
        weight = op.convert(op.constant(ov.Tensor(copy, copy.shape, kind), False), "f32")
        if self.compact:
            weight.get_rt_info()["decompression_0"] = ""  # or it would be folded into float32
        x = op.matmul(x, weight, False, True)
        return x + constant(self.weights[f"{name}.bias"]) if f"{name}.bias" in self.weights else x

    def linear(self, x: ov.Node, *names: str) -> list[ov.Node]:
        """The named layers, each applied to `x`."""
        self.inputs[names[0]] = x
        if names[0] not in self.ranges:
            return [self.exact(x, name) for name in names]
        low, high, mean = self.ranges[names[0]]
        matrices = [self.weights[f"{name}.weight"] for name in names]
        reach = np.sqrt(np.square(np.concatenate(matrices)).mean(0)) + 1e-8
        step, centre = _levels(names[0], low, high, reach)
        x = x * constant(1 / step) + constant(128 - centre / step)
        x = op.fake_quantize(x, *map(constant, (0, 255, 0, 255)), 256)
        outputs = []
        for name, matrix in zip(names, matrices, strict=True):
            scaled = matrix * step
            scale = np.maximum(np.abs(scaled).max(1, keepdims=True), 1e-12) / 127
            whole = np.rint(scaled / scale).astype(np.int8)
            # Exact at the mean input, so that rounded weights add no constant error.
            bias = matrix @ mean - whole @ (128 + (mean - centre) / step) * scale[:, 0]
            if f"{name}.bias" in self.weights:
                bias += self.weights[f"{name}.bias"]
            weight = op.convert(op.constant(whole), "f32") * constant(scale)
            outputs.append(op.matmul(x, weight, False, True) + constant(bias[None, None]))
        return outputs

    def paired(
        self, query: ov.Node, key: ov.Node, name: str, heads: int
    ) -> tuple[ov.Node, ov.Node, Floats]:
        """Queries and keys to multiply, and what to scale each head's products by."""
        self.inputs |= {f"{name}.query": query, f"{name}.key": key}
        if f"{name}.query" not in self.ranges:
            return query, key, np.ones(heads, np.float32)
        query_half = np.abs(self.ranges[f"{name}.query"]).max(0) + 1e-5
        low, high, _ = self.ranges[f"{name}.key"]
        key_half = (high - low) / 2 + 1e-5
        # Within a head, the two steps of every channel must have the same product.
        step = _MARGIN * np.sqrt(query_half * key_half).reshape(heads, -1).max(1) / 127
        steps, balance = np.repeat(step, len(low) // heads), np.sqrt(query_half / key_half)
        query = query * constant(1 / (steps * balance))
        # Softmax does not notice a shift of all keys.
        key = key * constant(balance / steps) - constant((high + low) / 2 * balance / steps)
        signed = [constant(bound) for bound in (-128, 127, -128, 127)]
        return op.fake_quantize(query, *signed, 256), op.fake_quantize(key, *signed, 256), step**2


def _levels(name: str, low: Floats, high: Floats, reach: Floats) -> tuple[Floats, Floats]:
    """Each input channel's step between its 256 levels, and the value of level 128.

    Fine steps in a narrow channel are paid for with coarse weights, since all weights of an output
    share one scale. So the burden is split between the two, as in SmoothQuant.
    """
    if name.endswith("fc2"):
        # After GELU a channel is mostly near zero, and a photo can wake one that no sample did.
        high = np.maximum(high, max(float(np.median(high)), -_GELU_LOW))
        step = high**0.75 / reach**0.25
        step *= 2 * ((high - _GELU_LOW) / step).max() / 254
        return step, (128 + np.floor(_GELU_LOW / step)) * step
    half = np.maximum((high - low) / 2, 1e-5)
    step = np.sqrt(half / reach)
    return step * _MARGIN * (half / step).max() / 127, (high + low) / 2
