"""The vision tower's output for each view, computed once."""

import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from cachetools import LRUCache
from transformers.utils.generic import ModelOutput

from vps.models.local.general.encoding import Inputs

_KEPT_BYTES = 2**30


class Features(NamedTuple):
    layers: list[torch.Tensor]  # what replaces the image tokens, then Qwen3-VL's deeper layers
    stacked: bool  # whether the model takes several views as one tensor or as a list
    kind: type[ModelOutput]


def feature_cache() -> LRUCache[Any, Features]:
    return LRUCache(_KEPT_BYTES, lambda features: sum(layer.nbytes for layer in features.layers))


class Tower:
    def __init__(self, model: Any) -> None:
        self._encode = model.base_model.get_image_features
        self._takes = set(inspect.signature(self._encode).parameters)
        self._device = model.device
        self.kept: LRUCache[str, Features] = feature_cache()

    def encode(self, views: Mapping[str, Inputs]) -> dict[str, Features]:
        """Views of the same size go through the tower together."""
        alike = defaultdict(list)
        for key, inputs in views.items():
            alike[tuple((n, v.shape) for n, v in inputs.items() if n in self._takes)].append(key)
        found = {}
        for shapes, keys in alike.items():
            batch = {n: torch.cat([views[k][n] for k in keys]).to(self._device) for n, _ in shapes}
            output = self._encode(**batch, return_dict=True)
            layers = [output.pooler_output, *output.get("deepstack_features", ())]
            each = len(output.pooler_output) // len(keys)
            for index, key in enumerate(keys):
                own = [torch.cat(list(layer[index * each :][:each])) for layer in layers]
                stacked = isinstance(output.pooler_output, torch.Tensor)
                found[key] = self.kept[key] = Features(own, stacked, type(output))
        return found


def joined(views: Sequence[Features]) -> dict[str, ModelOutput]:
    """What a model takes as `mm_encoder_outputs`, for views in the order of their tokens."""
    pooled, *deeper = (list(layer) for layer in zip(*(v.layers for v in views), strict=True))
    fields: dict[str, Any] = {"deepstack_features": deeper} if deeper else {}
    fields["pooler_output"] = torch.cat(pooled)[None] if views[0].stacked else pooled
    return {"image": views[0].kind(**fields)}
