"""Several prompts in one run of a decoder, with the text that they all start with read once."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad

from vps.models.local.general.encoding import Inputs
from vps.models.local.general.features import Features, joined

_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
_LONGEST_TAIL = 16


@dataclass(frozen=True)
class Row:
    inputs: Inputs
    views: Sequence[Features]

    @property
    def ids(self) -> torch.Tensor:
        return self.inputs["input_ids"][0]


class Batch:
    """Reads the prompts up to their `tails`, which the caller feeds in with `read`.

    Padding between shared text and the rest would corrupt recurrent and windowed layers. So
    prompts of nearly one length, such as a grid's, are read only as far as the shortest goes, and
    need none. Others are padded on the left and share nothing.
    """

    def __init__(self, model: Any, rows: Sequence[Row]) -> None:
        self._model, self._cache = model, None
        lengths = [len(row.ids) for row in rows]
        images = [(row.ids == model.config.image_token_id).nonzero()[:, 0].tolist() for row in rows]
        shortest = min(lengths)
        even = max(lengths) - shortest <= _LONGEST_TAIL and all(
            places[-1] < shortest for places in images if places
        )
        ends = [shortest] * len(rows) if even else lengths
        self.tails: list[list[int]] = [r.ids[e:].tolist() for r, e in zip(rows, ends, strict=True)]

        def stacked(values: Sequence[torch.Tensor], filler: int = 0) -> torch.Tensor:
            cut = (value[..., :end] for value, end in zip(values, ends, strict=True))
            padded = [pad(value, (max(ends) - value.shape[-1], 0), value=filler) for value in cut]
            return torch.stack(padded, -2).to(model.device)

        inputs = {
            "input_ids": stacked([row.ids for row in rows], int(rows[0].ids[-1])),
            "position_ids": stacked([self._positions(row) for row in rows]),
        }
        for name in _TOKEN_TYPES:
            if any(name in row.inputs for row in rows):
                inputs[name] = stacked([r.inputs.get(name, 0 * r.ids[None])[0] for r in rows])
        self._mask = stacked([torch.ones_like(row.ids) for row in rows])
        self._next = inputs["position_ids"].amax(-1, keepdim=True).reshape(-1, len(rows), 1).amax(0)
        self._axes = inputs["position_ids"].shape[:-2]

        shared = 0
        if even and len(rows) > 1:
            same = (inputs["input_ids"] == inputs["input_ids"][0]).all(0)
            shared = min(int(same.cumprod(0).sum()), shortest - 1, *(p[0] for p in images if p))
        if shared:
            start = {name: value[..., :1, :shared] for name, value in inputs.items()}
            self._forward(start, self._mask[:1, :shared], 1)
            self._reorder([0] * len(rows))
        rest: dict[str, Any] = {name: value[..., shared:] for name, value in inputs.items()}
        if views := [view for row in rows for view in row.views]:
            rest["mm_encoder_outputs"] = joined(views)
        self.logits = self._forward(rest, self._mask, 1)[:, 0]

    def read(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        """The logits after each of `tokens`. Short rows are filled up, and are spent after that."""
        count = max(map(len, tokens))
        ids = self._mask.new_tensor([[*row, *[0] * (count - len(row))] for row in tokens])
        positions = self._next + 1 + torch.arange(count, device=ids.device)
        self._next, self._mask = self._next + count, pad(self._mask, (0, count), value=1)
        inputs = {"input_ids": ids, "position_ids": positions.expand(*self._axes, -1, -1)}
        return self._forward(inputs, self._mask, count)

    def keep(self, rows: Sequence[int]) -> None:
        """Go on with only these rows, which may repeat."""
        self._reorder(rows)
        self._mask, self._next = self._mask[list(rows)], self._next[list(rows)]

    def fork(self, rows: Sequence[int]) -> "Batch":
        fork = copy.copy(self)
        fork._cache = copy.deepcopy(self._cache)
        fork.keep(rows)
        return fork

    def _reorder(self, rows: Sequence[int]) -> None:
        assert self._cache is not None
        self._cache.reorder_cache(self._mask.new_tensor(rows))

    def _positions(self, row: Row) -> torch.Tensor:
        """Qwen and its kin number a picture's tokens by time, row and column."""
        if not hasattr(self._model.base_model, "get_rope_index"):
            return torch.arange(len(row.ids))
        if not row.views:
            return torch.arange(len(row.ids)).expand(3, -1)
        positions: torch.Tensor = self._model.base_model.get_rope_index(**row.inputs)[0][:, 0]
        return positions

    def _forward(self, inputs: dict[str, Any], mask: torch.Tensor, keep: int) -> torch.Tensor:
        output = self._model(
            **inputs, attention_mask=mask, cache=self._cache, use_cache=True, logits_to_keep=keep
        )
        self._cache = output.cache
        logits: torch.Tensor = output.logits
        return logits
