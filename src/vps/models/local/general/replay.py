"""Decoding steps on tensors that stay in place, so that CUDA can record one and replay it.

A step is thousands of small kernels, and launching them takes far longer than running them.
"""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer, StaticLayer

_ROOM = 256  # tokens that are added to the cache at a time
# These never wait for the GPU within a step. FSDP, which does, renames the class that it shards.
_DECODERS = ("Qwen3_5TextModel", "Qwen3VLTextModel", "LlamaModel")

_recording = threading.Lock()  # it starts by waiting for the whole GPU, which would spoil another
_stream = functools.cache(torch.cuda.Stream)  # of each GPU; cuBLAS keeps memory for every new one


def replays(model: Any) -> bool:
    decoder = model.get_decoder()
    known = type(decoder).__name__ in _DECODERS
    return known and decoder.rotary_emb.rope_type == "default" and model.device.type == "cuda"


class Replay:
    """Goes on from the cache of a `Batch`, a token at a time.

    A step is recorded again when a shape changes. So that this is rare, the rows are filled up to a
    power of two, and the cache has room to spare.
    """

    def __init__(self, model: Any, cache: Any, mask: torch.Tensor, last: torch.Tensor) -> None:
        """`last` is the position of each row's last token."""
        self._model, self._cache = model, cache
        self._mask, self._positions = mask.bool(), last.clone()
        self._length = mask.shape[1]
        self._graph: torch.cuda.CUDAGraph | None = None
        self._ids: torch.Tensor | None = None  # until a step has run with the present shapes

    def keep(self, rows: Sequence[int]) -> None:
        """Go on with only these rows, which may repeat."""
        count = 1 << (len(rows) - 1).bit_length()
        chosen = self._positions.new_tensor([*rows, *[rows[0]] * (count - len(rows))])
        if count == len(self._mask):
            for tensor in self._state():
                tensor.copy_(tensor[chosen])
            return
        self._forget()
        self._cache.reorder_cache(chosen)
        self._mask, self._positions = self._mask[chosen], self._positions[chosen]

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        """The logits after each row's token. The next step overwrites them."""
        if self._length == self._mask.shape[1]:
            self._grow()
        self._mask[:, self._length] = True
        self._positions += 1
        self._length += 1
        if self._ids is None:  # the first is not recorded, as libraries set themselves up in it
            self._ids = torch.zeros_like(self._positions)
        elif not self._graph and self._ids.is_cuda:
            self._record()
        self._ids[: len(tokens), 0] = torch.tensor(tokens)
        if self._graph:
            self._graph.replay()
        else:
            self._logits = self._forward()
        return self._logits[: len(tokens)]

    def _forward(self) -> torch.Tensor:
        hidden = self._model.get_decoder()(
            input_ids=self._ids,
            position_ids=self._positions,
            attention_mask=self._mask[:, None, None],
            cache=self._cache,
            use_cache=True,
        ).last_hidden_state
        logits: torch.Tensor = self._model.get_output_embeddings()(hidden[:, 0])
        return logits

    def _record(self) -> None:
        graph = torch.cuda.CUDAGraph()
        with _recording, torch.cuda.device(self._model.device):
            stream = _stream(self._model.device)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._logits = self._forward()
        self._graph = graph

    def _grow(self) -> None:
        self._forget()
        size = (self._length // _ROOM + 2) * _ROOM
        self._mask = pad(self._mask, (0, size - self._length))
        for at, layer in enumerate(self._cache.layers):
            if isinstance(layer, DynamicLayer | StaticLayer):  # recurrent states are in place
                self._cache.layers[at] = StaticLayer(size)
                self._cache.layers[at].update(layer.keys, layer.values)

    def _forget(self) -> None:
        self._graph = self._ids = None

    def _state(self) -> list[Any]:
        """All that has a row for each reply."""
        state: list[Any] = [self._mask, self._positions]
        for layer in self._cache.layers:
            if isinstance(layer, DynamicLayer | StaticLayer):
                state += [layer.keys, layer.values]
            else:
                state += [*layer.conv_states.values(), *layer.recurrent_states.values()]
        return state
