"""The language model over a tree of prompts, in which a shared start is computed once."""

import math
import mmap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from vps.models.local.pointing import pointing_layers
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.runner import Runner
from vps.models.local.tuned.tree import HIDDEN, Lane, Node, Token, arrange, lineage, passes
from vps.models.local.tuned.weights import Floats, widen

_CHUNK = 256  # new tokens in a pass: enough to fill the cores, with attention still a small part
_KEPT_BYTES = 256 * 2**20


class Decoder:
    """`text` reads words, and `image` reads image tokens: the same model, perhaps in int8.

    Rounding errors in a word go straight into the answer, while those of a tile's many tokens
    average out. And those tokens are most of the work.
    """

    def __init__(
        self, text: Runner, image: Runner, layout: Layout, embeddings: NDArray[Any]
    ) -> None:
        self._runners = (text, image)
        self._embeddings = embeddings
        self._pointing = pointing_layers(layout.layers)
        self._kind = text.input_types[-1]
        self._rates = layout.rope_theta ** -np.linspace(0, 1, layout.head_size // 2, endpoint=False)
        self._nodes: OrderedDict[tuple[Node | None, Token], Node] = OrderedDict()  # stalest first
        # Keys and values, which the graphs read in place. Slot 0 is a blank for padding.
        shape = (2 * layout.layers, layout.key_heads, 1, layout.head_size)
        self._memory: NDArray[Any] = np.zeros(shape, f"u{self._kind.size}")
        self._free: list[int] = []
        self.node_bytes = self._memory.nbytes

    def path(self, tokens: Iterable[Token], after: Node | None = None) -> list[Node]:
        """The nodes of `tokens`, computed or not."""
        nodes = []
        for token in tokens:
            if (node := self._nodes.get((after, token))) is None:
                position = after.position + 1 if after else 0
                node = self._nodes[after, token] = Node(after, token, position)
            nodes.append(after := node)
        return nodes

    def compute(
        self, ends: Sequence[Node], features: Mapping[str, Floats], wanted: Callable[[], bool]
    ) -> None:
        """Fill in `ends` and all that leads to them, unless `wanted` turns false."""
        waves: dict[Node | None, int] = {}  # even for words, odd for image tokens
        for node in lineage(ends, pending=True):
            wave = waves.get(node.parent, 0)
            waves[node] = wave + (wave % 2 == isinstance(node.token, int))
        for wave in sorted(set(waves.values())):
            new = [node for node, own in waves.items() if node and own == wave]
            size = math.ceil(len(new) / math.ceil(len(new) / _CHUNK))
            for start in range(0, len(new), size):
                for lanes in passes(new[start : start + size]):
                    if not wanted():
                        return
                    self._forward(self._runners[wave % 2], lanes, features)

    def attention(self, end: Node, places: Sequence[int]) -> Floats:
        """How text tokens at `places` before `end` weigh each image token: by place and head."""
        prompt = lineage([end])
        words = [prompt[place] for place in places]
        seen = lineage(words)
        layers = slice(2 * self._pointing.start, 2 * self._pointing.stop, 2)
        keys = self._widen(self._memory[layers, :, [node.slot for node in seen]])
        queries = self._widen(np.stack([node.queries for node in words]))
        queries = queries.reshape(len(words), *keys.shape[:2], -1, keys.shape[-1])
        scores = queries @ keys.swapaxes(2, 3)
        for row, node in zip(scores, words, strict=True):
            row[..., node.position + 1 :] = HIDDEN
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        images = [not isinstance(node.token, int) for node in seen]
        by_head: Floats = weights.reshape(len(words), -1, len(seen))[..., images]
        return by_head

    def _widen(self, bits: NDArray[Any]) -> Floats:
        return widen(bits) if self._kind == ov.Type.bf16 else bits.view(np.float32)

    def trim(self, used: Sequence[Node]) -> None:
        """Forget the stalest tokens, but none that leads to `used`.

        A parent stays fresher than its children, which hold it.
        """
        for node in reversed(fresh := lineage(used)):
            self._nodes.move_to_end((node.parent, node.token))
        while len(self._nodes) > max(len(fresh), _KEPT_BYTES // self.node_bytes):
            if slot := self._nodes.popitem(last=False)[1].slot:
                self._free.append(slot)

    def inputs(self, lanes: Sequence[Lane], features: Mapping[str, Floats]) -> list[Any]:
        new = [node for lane in lanes for node in lane.new]
        tokens = [
            widen(self._embeddings[t]) if isinstance(t := node.token, int) else features[t[0]][t[1]]
            for node in new
        ]
        angles = np.outer([node.position for node in new], self._rates)[None, :, None]
        # Queries and keys each take the root of attention's scale, which spares a step.
        scale = self._memory.shape[-1] ** -0.25
        cos, sin = ((scale * wave(angles)).astype(np.float32) for wave in (np.cos, np.sin))
        return [
            np.stack(tokens)[None],
            np.concatenate([cos, cos], -1),
            np.concatenate([sin, sin], -1),
            *arrange(lanes),
            *(ov.Tensor(layer, layer.shape, self._kind) for layer in self._memory),
        ]

    def _forward(self, runner: Runner, lanes: list[Lane], features: Mapping[str, Floats]) -> None:
        new = [node for lane in lanes for node in lane.new]
        memory, *rest = runner.run(self.inputs(lanes, features))
        slots = self._take(len(new))
        self._memory[:, :, slots] = memory.view(self._memory.dtype)
        for row, (node, slot) in enumerate(zip(new, slots, strict=True)):
            node.slot = slot
            if isinstance(node.token, int):
                node.hidden = rest[0][0, row].copy()
                node.queries = rest[1][:, row].view(self._memory.dtype).copy()

    def _take(self, count: int) -> list[int]:
        """Free slots. Those used before come first, since the rest take no memory yet."""
        if len(self._free) < count:
            layers, heads, size, channels = self._memory.shape
            larger = max(2 * _KEPT_BYTES // self.node_bytes, 2 * size + count)
            memory = _untouched((layers, heads, larger, channels), self._memory.dtype)
            memory[:, :, :size] = self._memory
            self._memory, self._free[:0] = memory, range(larger - 1, size - 1, -1)
        return [self._free.pop() for _ in range(count)]


def _untouched(shape: tuple[int, ...], kind: np.dtype[Any]) -> NDArray[Any]:
    """Zeros that take memory page by page as they are written. numpy would ask for huge pages."""
    pages = mmap.mmap(-1, math.prod(shape) * kind.itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, kind).reshape(shape)
