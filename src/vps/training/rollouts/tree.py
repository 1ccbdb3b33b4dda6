"""Decoding over a tree of tokens, in which no start that replies share is computed twice.

A step of a small model costs as much as dozens of tokens. So each pass takes the new tokens
of every reply with no padding, and a guess at what follows them, which is checked as it is drawn.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from vps.images import View
from vps.models.local.engine import Chances, Draft, Sampling
from vps.models.local.general.features import Features
from vps.training.attention import Block
from vps.training.rows import Row

_PASS_COST = 60  # tokens that take as long as an empty pass
_PASS_TOKENS = 512  # many more fall out of a CPU's cache
_BLOCK = 128  # queries that attend together
_KEPT_BYTES = 2**30

Path = list[int]  # the nodes of a sequence, from its start. A node's number exceeds its parent's.
Branch = tuple[Path, list[Draft]]  # drafts that are identical; the path lacks their latest token


class _Memory:
    """The keys and values of every node, in the place of a transformers cache."""

    def __init__(self) -> None:
        self._layers: dict[int, list[torch.Tensor]] = {}
        self.new = slice(0, 0)  # the nodes of the present pass

    @property
    def nbytes(self) -> int:
        return sum(
            part[:, :, : self.new.stop].nbytes for own in self._layers.values() for part in own
        )

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, **_: object
    ) -> list[torch.Tensor]:
        old = self._layers.get(layer, [keys[:, :, :0], values[:, :, :0]])
        self._layers[layer] = [
            _stored(*pair, self.new) for pair in zip(old, (keys, values), strict=True)
        ]
        return self._layers[layer]


def grows_trees(model: Any) -> bool:
    """Recurrent and windowed layers cannot, nor can positions with several axes."""
    return bool(model.config.get_text_config().model_type == "llama")


class Tree:
    """Holds the keys and values of all that it has read, so `clear` it when the weights change."""

    def __init__(
        self,
        model: Any,
        see: Callable[[Row, View], Features],
        guess: Callable[[Sequence[int], float], Sequence[int]],
    ) -> None:
        """`guess` continues some ids for as long as it is right with the given chance."""
        self._model, self._see, self._guess = model, see, guess
        self._memory = _Memory()
        self._hidden = torch.empty(0)
        self.clear()

    def clear(self) -> None:
        self._nodes: dict[tuple[int, int | str], int] = {}  # by parent, and token or view
        self._forget_pending()

    def write_replies(self, prompts: Sequence[tuple[Row, list[Draft]]]) -> None:
        """Complete the drafts of each prompt."""
        if self._memory.nbytes > _KEPT_BYTES:
            self.clear()
        live = [(row, [(self._read(row), drafts)]) for row, drafts in prompts]
        while live:
            width = sum(len(branches) for _, branches in live)
            least = max(0.25, width / (width + _PASS_COST))  # at which a guess pays for itself
            tips = list({tip: 0 for prompt in live for tip in self._extend(*prompt, least)})
            self._compute()
            scores = self._model.get_output_embeddings()(self._hidden[tips])
            logits = dict(zip(tips, scores.cpu(), strict=True))
            live = [(row, left) for row, branches in live if (left := self._draw(branches, logits))]

    def _read(self, row: Row) -> Path:
        path: Path = []
        first, views = len(self._nodes), iter(row.views)
        while len(path) < len(row.ids):
            if (token := row.ids[len(path)]) != self._model.config.image_token_id:
                self._append(path, token, token)
                continue
            view = next(views)
            key, features = view.model_dump_json(), self._see(row, view).layers[0]
            pending, left = len(self._ids), len(features)
            while left:  # a large view's tokens come in several runs, with marks between them
                own = row.ids[len(path)]
                if self._append(path, own, key if own == token else own) and own == token:
                    self._places.append(len(self._ids) - 1)
                left -= own == token
            if len(self._ids) > pending:
                self._features.append(features)
        self._close_block(first, [path])
        return path

    def _extend(self, row: Row, branches: Sequence[Branch], least: float) -> list[int]:
        """Add each branch's latest token and a guess. Returns the nodes that may be drawn from."""
        first, paths, tips = len(self._nodes), [], []
        for path, (draft, *_) in branches:
            if draft.ids:
                self._append(path, draft.ids[-1], draft.ids[-1])
            longer = list(path)
            for token in self._guess([*row.ids, *draft.ids], least):
                self._append(longer, token, token)
            paths.append(longer)
            tips += longer[len(path) - 1 :]
        self._close_block(first, paths)
        return tips

    def _draw(self, branches: Sequence[Branch], logits: dict[int, torch.Tensor]) -> list[Branch]:
        """Draw for as long as the guesses hold. They change no draw, and only save passes."""
        waiting, left = list(branches), []
        while waiting:
            path, drafts = waiting.pop()
            for token, same in _draw_next(logits[path[-1]], drafts).items():
                if (node := self._nodes.get((path[-1], token), -1)) in logits:
                    waiting.append(([*path, node], same))
                else:
                    left.append((list(path), same))
        return left

    def _append(self, path: Path, token: int, key: int | str) -> bool:
        """Whether the node is new."""
        new = len(self._nodes)
        path.append(self._nodes.setdefault((path[-1] if path else -1, key), new))
        if path[-1] == new:
            self._ids.append(token)
            self._positions.append(len(path) - 1)
        return path[-1] == new

    def _close_block(self, first: int, paths: Sequence[Path]) -> None:
        """The nodes from `first` on all lie on `paths`."""
        if not (count := len(self._nodes) - first):
            return
        arrays = [np.array(path) for path in paths]
        visible = np.unique(np.concatenate(arrays))
        mask = np.full((count, len(visible)), -np.inf, np.float32)
        for path in arrays:
            mask[np.ix_(path[path >= first] - first, visible.searchsorted(path))] = 0
        mask[visible > np.arange(first, first + count)[:, None]] = -np.inf
        device = self._model.device
        keys, bias = torch.from_numpy(visible).to(device), torch.from_numpy(mask).to(device)
        for start in range(0, count, _BLOCK):
            seen = visible.searchsorted(first + start + _BLOCK)
            self._blocks.append(
                Block(keys[:seen], bias[start:][:_BLOCK, :seen].to(self._model.dtype))
            )
        if len(self._ids) >= _PASS_TOKENS:
            self._compute()

    def _compute(self) -> None:
        if not self._ids:
            return
        new = self._memory.new = slice(len(self._nodes) - len(self._ids), len(self._nodes))
        ids, positions = torch.tensor([[self._ids], [self._positions]], device=self._model.device)
        embedded = self._model.get_input_embeddings()(ids)
        if self._features:
            embedded[0, self._places] = torch.cat(self._features).to(embedded)
        hidden = self._model.get_decoder()(
            inputs_embeds=embedded,
            position_ids=positions,
            attention_mask=embedded.new_zeros(1, 1, 1, 1),  # or one is made; the blocks hold ours
            cache=self._memory,
            blocks=self._blocks,
        ).last_hidden_state[0]
        self._hidden = _stored(self._hidden if new.start else hidden[:0], hidden, new)
        self._forget_pending()

    def _forget_pending(self) -> None:
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._places: list[int] = []  # among `_ids`, of the rows of `_features`
        self._features: list[torch.Tensor] = []
        self._blocks: list[Block] = []


def _draw_next(logits: torch.Tensor, drafts: Sequence[Draft]) -> dict[int, list[Draft]]:
    """Add a token to drafts that are identical so far. Those that go on, by the token drawn."""
    values = logits.float().numpy()
    chances = cache(lambda temperature, top_p: Chances(values, Sampling(1, temperature, top_p)))
    branches: dict[int, list[Draft]] = {}
    for draft in drafts:
        token = draft.draw(chances(draft.sampling.temperature, draft.sampling.top_p))
        if draft.job.wanted:
            branches.setdefault(token, []).append(draft)
    return branches


def _stored(store: torch.Tensor, rows: torch.Tensor, places: slice) -> torch.Tensor:
    """`store` with `rows` in its last axis but one, where it has room to grow."""
    if places.stop > store.shape[-2]:
        longer = rows.new_empty(*rows.shape[:-2], 2 * places.stop, rows.shape[-1])
        longer[..., : places.start, :] = store[..., : places.start, :]
        store = longer
    store[..., places, :] = rows
    return store
