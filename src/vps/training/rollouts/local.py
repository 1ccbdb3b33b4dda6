"""Sampling in this process, on the very weights that are trained."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

import torch
from cachetools import LRUCache

from vps.images import View
from vps.models import Request
from vps.models.local.drafting import Drafter
from vps.models.local.engine import Draft, Job, Outcome, Sampling
from vps.models.local.general import batch
from vps.models.local.general.features import Features, feature_cache
from vps.models.local.general.sampling import end_tokens, write_replies
from vps.training.policy import Policy
from vps.training.rollouts.actor import Actor, Sampler
from vps.training.rollouts.tree import Tree, grows_trees
from vps.training.rows import Role, Row

_PROMPTS = 48  # at once in a tree, which holds logits for all of their guesses
_BATCH = 64  # replies at once, where they cannot share a tree
_BATCH_TOKENS = 2**16  # of their prompts, with padding
_REMEMBERED = 96  # replies of each role, to guess from
_LEAD_IN = 16  # tokens of its prompt that are kept with each


class _Asked(NamedTuple):
    owner: str
    row: Row
    draft: Draft
    done: asyncio.Future[Outcome]


class LocalSampler(Sampler):
    """Waits until every search needs the model, and then answers them all.

    So batches are as large as can be, and timing has no say in them, nor in their rounding.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._policy, self._ends = policy, end_tokens(policy.model, policy.encoder.tokenizer)
        self._asked: list[_Asked] = []
        self._players = 0
        self._trees: dict[Role, Tree] = {}  # by adapter
        self._features: LRUCache[tuple[Role, View], Features] = feature_cache()
        self._drafter = Drafter()

    def begin(self) -> None:
        self._asked.clear()
        self._features.clear()
        for tree in self._trees.values():
            tree.clear()
        self._drafter = Drafter()
        for _, ids in self.memory:
            self._drafter.learn(ids, _LEAD_IN)

    @contextmanager
    def playing(self) -> Iterator[None]:
        self._players += 1
        try:
            yield
        finally:
            self._players -= 1
            asyncio.get_running_loop().call_soon(self._answer_if_all_wait)

    async def sample(self, actor: Actor, request: Request, row: Row, how: Sampling) -> Outcome:
        job, loop = Job("", (), actor.context, sampling=how), asyncio.get_running_loop()
        draft = Draft(job, len(row.ids), self._ends, lambda _: "")
        self._asked.append(asked := _Asked(request.owner, row, draft, loop.create_future()))
        loop.call_soon(self._answer_if_all_wait)  # after the other tiles of its grid have asked
        return await asked.done

    def _answer_if_all_wait(self) -> None:
        asked = self._asked = [one for one in self._asked if not one.done.done()]
        if not asked or len({one.owner for one in asked}) < self._players:
            return
        self._asked = []
        asked.sort(key=lambda one: (one.row.role, one.row.ids, repr(one.row.views)))
        try:
            for adapter, own in groupby(asked, lambda one: self._adapter(one.row)):
                prompts: defaultdict[Row, list[Draft]] = defaultdict(list)
                for one in own:
                    prompts[one.row].append(one.draft)
                with self._policy.acting(adapter):
                    self._write(adapter, list(prompts.items()))
        except Exception as error:  # an event loop would only log it
            for one in asked:
                one.done.set_exception(error)
            return
        for one in asked:
            one.done.set_result(one.draft.job.future.result())
        self._remember(asked)

    def _write(self, adapter: Role, prompts: Sequence[tuple[Row, list[Draft]]]) -> None:
        model = self._policy.model
        if grows_trees(model) and adapter not in self._trees:
            self._trees[adapter] = Tree(model, self._see, self._guess)
        tree = self._trees.get(adapter)
        replies = max(len(drafts) for _, drafts in prompts)
        tokens = max(len(row.ids) for row, _ in prompts)
        step = _PROMPTS if tree else max(1, min(_BATCH // replies, _BATCH_TOKENS // tokens))
        for start in range(0, len(prompts), step):
            part = prompts[start:][:step]
            if tree:
                tree.write_replies(part)
            else:
                write_replies(model, [(self._inputs(row), drafts) for row, drafts in part])

    def _inputs(self, row: Row) -> batch.Row:
        encoder = self._policy.encoder
        inputs = {"input_ids": torch.tensor([row.ids])}
        shows = (inputs["input_ids"] == encoder.image_token).long()
        grids = [encoder.placeholder(view.size).grid for view in row.views]
        if found := [grid for grid in grids if grid is not None]:
            inputs |= {"mm_token_type_ids": shows, "image_grid_thw": torch.cat(found)}
        elif self._policy.model.config.model_type.startswith("gemma"):
            inputs["token_type_ids"] = shows
        return batch.Row(inputs, [self._see(row, view) for view in row.views])

    def _adapter(self, row: Row) -> Role:
        return row.role if self._policy.per_role else "main"

    def _see(self, row: Row, view: View) -> Features:
        if (features := self._features.get(key := (self._adapter(row), view))) is None:
            found, model = self._policy.sight.features(view, row.pictures), self._policy.model
            layers = [layer.to(model.device, model.dtype) for layer in found.layers]
            features = self._features[key] = found._replace(layers=layers)
        return features

    def _guess(self, ids: Sequence[int], least: float) -> list[int]:
        return self._drafter.propose(ids, least)

    def _remember(self, asked: Sequence[_Asked]) -> None:
        replies = {(one.row.role, (*one.row.ids[-_LEAD_IN:], *one.draft.ids)): 0 for one in asked}
        for role, ids in replies:
            self._drafter.learn(ids, _LEAD_IN)
            self.memory.append((role, list(ids)))
        by_role = groupby(sorted(self.memory, key=lambda kept: kept[0]), lambda kept: kept[0])
        self.memory = [kept for _, own in by_role for kept in list(own)[-_REMEMBERED:]]
