"""What the vision tower makes of each view. A frozen tower's output is kept on disk."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from transformers.utils.generic import ModelOutput

from vps import background
from vps.images import Picture, View
from vps.models.local.checkpoints import Checkpoint
from vps.models.local.general.encoding import encode
from vps.models.local.general.features import Features, Tower
from vps.models.local.tuned.build import load_tower, tuned_layout

_FORMAT = 1
_KEPT_BYTES = 20 * 2**30  # on disk, for all models together


class Sight:
    def __init__(
        self, model: Any, processor: Any, base: Checkpoint, *, frozen: bool, tuned: bool
    ) -> None:
        """With `tuned`, a frozen SmolVLM tower runs in int8, as it does when the model answers."""
        self._model, self._processor, self._base = model, processor, base
        self.frozen = frozen
        self._int8 = tuned and frozen and bool(tuned_layout(base))
        self._weights = (_FORMAT, base.stamp, "int8" if self._int8 else model.dtype)
        self._folder = user_cache_path("vps") / "features"
        self._written = _KEPT_BYTES  # since the last pruning

    def knows(self, view: View) -> bool:
        return self.frozen and self._file(view).exists()

    def features(self, view: View, pictures: Mapping[str, Picture]) -> Features:
        if self.frozen:
            with suppress(OSError, SafetensorError), safe_open(self._file(view), "pt") as file:
                layers = [file.get_tensor(str(at)) for at in range(len(file.keys()))]
                return Features(layers, file.metadata()["stacked"] == "True", ModelOutput)
        pixels = background.wait(pictures[view.region.source].pixels(view))
        if self._int8:
            encoded = torch.tensor(self._tuned.features(pixels), dtype=self._model.dtype)
            found = Features([encoded], False, ModelOutput)
        else:
            inputs = encode(self._processor, self._processor.image_token, [pixels])
            found = Tower(self._model).encode({"": inputs})[""]
        if self.frozen:
            with suppress(OSError, SafetensorError):  # a full disk only costs time
                self._keep(self._file(view), found)
        return found

    @cached_property
    def _tuned(self) -> Any:
        return load_tower(self._base)

    def _file(self, view: View) -> Path:
        facts = repr((self._weights, view.model_dump_json()))
        return self._folder / hashlib.sha256(facts.encode()).hexdigest()[:32]

    def _keep(self, file: Path, features: Features) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._written > _KEPT_BYTES // 10:
            self._prune()
        draft = file.with_suffix(f".{os.getpid()}")
        layers = {str(at): layer.contiguous() for at, layer in enumerate(features.layers)}
        save_file(layers, draft, {"stacked": str(features.stacked)})
        self._written += draft.stat().st_size
        draft.replace(file)

    def _prune(self) -> None:
        self._written = total = 0
        for file in sorted(os.scandir(self._folder), key=lambda file: -file.stat().st_mtime):
            total += file.stat().st_size
            if total > _KEPT_BYTES:
                Path(file).unlink(missing_ok=True)
