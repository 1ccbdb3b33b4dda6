"""The language model over a tree of prompts, in which a shared start is computed once."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from vps.models.local.pointing import pointing_layers
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.runner import Runner
from vps.models.local.tuned.weights import Floats, widen

Token = int | tuple[str, int]  # an id, or a row of a view's features

_CHUNK = 256  # new tokens in a pass: enough to fill the cores, with attention still a small part
_KEPT_BYTES = 256 * 2**20
_HIDDEN = -1e9


@dataclass(eq=False, slots=True)
class Node:
    """A token at the end of one particular prefix."""

    parent: "Node | None"
    token: Token
    position: int
    hidden: Floats | None = None  # None until computed
    memory: NDArray[Any] = field(init=False)  # its keys and values in every layer
    queries: NDArray[Any] = field(init=False)  # in the pointing layers; for text only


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
        self._outputs = 2 * layout.layers + len(self._pointing)
        self._kind = text.input_types[-1]
        self._shape = (2 * layout.layers, layout.key_heads, layout.head_size)
        self._rates = layout.rope_theta ** -np.linspace(0, 1, layout.head_size // 2, endpoint=False)
        self._node_bytes = math.prod(self._shape) * self._kind.size
        self._nodes: OrderedDict[tuple[Node | None, Token], Node] = OrderedDict()  # stalest first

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
        for node in _lineage(ends):
            if node.hidden is None:
                wave = waves.get(node.parent, 0)
                waves[node] = wave + (wave % 2 == isinstance(node.token, int))
        for wave in sorted(set(waves.values())):
            new = [node for node, own in waves.items() if node and own == wave]
            size = math.ceil(len(new) / math.ceil(len(new) / _CHUNK))
            for start in range(0, len(new), size):
                if not wanted():
                    return
                self._forward(self._runners[wave % 2], new[start : start + size], features)

    def attention(self, end: Node, places: Sequence[int]) -> Floats:
        """How text tokens at `places` before `end` weigh each image token: by place and head."""
        prompt = _lineage([end])
        words = [prompt[place] for place in places]
        seen = _lineage(words)
        keys = self._widen(np.stack([node.memory[::2][self._pointing] for node in seen]))
        queries = self._widen(np.stack([node.queries for node in words]))
        queries = queries.reshape(len(words), *keys.shape[1:3], -1, keys.shape[-1])
        scores = queries @ keys.transpose(1, 2, 3, 0) * keys.shape[-1] ** -0.5
        for row, node in zip(scores, words, strict=True):
            row[..., node.position + 1 :] = _HIDDEN
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        images = [not isinstance(node.token, int) for node in seen]
        by_head: Floats = weights.reshape(len(words), -1, len(seen))[..., images]
        return by_head

    def _widen(self, bits: NDArray[Any]) -> Floats:
        return widen(bits) if self._kind == ov.Type.bf16 else bits.view(np.float32)

    def trim(self, used: Sequence[Node]) -> None:
        """Forget the stalest tokens. A parent stays fresher than its children, which hold it."""
        for node in reversed(_lineage(used)):
            self._nodes.move_to_end((node.parent, node.token))
        while len(self._nodes) * self._node_bytes > _KEPT_BYTES:
            self._nodes.popitem(last=False)

    def inputs(self, new: Sequence[Node], features: Mapping[str, Floats]) -> list[Any]:
        past = [node for node in _lineage(new) if node.hidden is not None]
        # OpenVINO takes no empty past, so the first column is a blank that no token sees.
        columns = {node: column for column, node in enumerate([*past, *new], 1)}
        mask = np.full((len(new), 1 + len(columns)), _HIDDEN, np.float32)
        for row, node in enumerate(new):
            if node.parent and node.parent.hidden is None:
                mask[row] = mask[columns[node.parent] - len(past) - 1]
            elif node.parent:
                mask[row, [columns[seen] for seen in _lineage([node.parent])]] = 0
            mask[row, columns[node]] = 0
        memory = np.empty(
            (self._shape[0], 1, 1 + len(past), *self._shape[1:]), f"u{self._kind.size}"
        )
        memory[:, 0, 0] = 0
        for column, node in enumerate(past, 1):
            memory[:, 0, column] = node.memory
        self._memory = memory  # tensors do not keep their arrays alive
        tokens = [
            widen(self._embeddings[t]) if isinstance(t := node.token, int) else features[t[0]][t[1]]
            for node in new
        ]
        angles = np.outer([node.position for node in new], self._rates)[None, :, None]
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        return [
            np.stack(tokens)[None],
            np.concatenate([cos, cos], -1),
            np.concatenate([-sin, sin], -1),
            mask[None, None],
            *(ov.Tensor(layer, layer.shape, self._kind) for layer in memory),
        ]

    def _forward(self, runner: Runner, new: Sequence[Node], features: Mapping[str, Floats]) -> None:
        hidden, *rest = runner.run(self.inputs(new, features))
        bits = [part[0].view(f"u{self._kind.size}") for part in rest[: self._outputs]]
        memory, queries = np.stack(bits[: self._shape[0]], 1), bits[self._shape[0] :]
        for row, node in enumerate(new):
            node.hidden, node.memory = hidden[0, row].copy(), memory[row].copy()
            if isinstance(node.token, int):
                node.queries = np.array([layer[row] for layer in queries])


def _lineage(ends: Iterable[Node]) -> list[Node]:
    """`ends` and their ancestors, each once, parents first."""
    found: dict[Node, None] = {}
    for end in ends:
        branch = []
        node: Node | None = end
        while node and node not in found:
            branch.append(node)
            node = node.parent
        found |= dict.fromkeys(reversed(branch))
    return list(found)
