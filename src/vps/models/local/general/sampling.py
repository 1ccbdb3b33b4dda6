"""Writing many replies at once. Those that are still identical take one row of the batch."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch

from vps.models.local.engine import Chances, Draft, Sampling
from vps.models.local.general.batch import Batch, Row

_HOPELESS = 25  # a token that is this far below the best, in log-probability, is never drawn


def end_tokens(model: Any, tokenizer: Any) -> set[int]:
    ends = model.generation_config.eos_token_id
    return {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id}


def chances_of(logits: torch.Tensor, temperature: float, top_p: float) -> Chances:
    """Only the tokens with any chance leave the device; the vocabulary can be 250,000 long."""
    logits = logits.float()
    (ids,) = (logits >= logits.max() - _HOPELESS * temperature).nonzero(as_tuple=True)
    return Chances(logits[ids].cpu().numpy(), Sampling(1, temperature, top_p), ids.cpu().numpy())


def draw_next(logits: torch.Tensor, drafts: Sequence[Draft]) -> dict[int, list[Draft]]:
    """Add a token to drafts that are identical so far. Those that go on, by the token drawn."""
    chances = cache(lambda temperature, top_p: chances_of(logits, temperature, top_p))
    branches: dict[int, list[Draft]] = {}
    for draft in drafts:
        token = draft.draw(chances(draft.sampling.temperature, draft.sampling.top_p))
        if draft.job.wanted:
            branches.setdefault(token, []).append(draft)
    return branches


def write_replies(model: Any, prompts: Sequence[tuple[Row, list[Draft]]]) -> None:
    """Complete the drafts of each prompt."""
    batch = Batch(model, [row for row, _ in prompts])
    logits = batch.logits
    live = [(drafts, tail) for (_, drafts), tail in zip(prompts, batch.tails, strict=True)]
    while True:
        going = []
        for row, ((drafts, tail), own) in enumerate(zip(live, logits, strict=True)):
            branches: Mapping[int, list[Draft]]
            branches = {tail[0]: drafts} if tail else draw_next(own, drafts)
            going += [(row, token, same, tail[1:]) for token, same in branches.items()]
        if not going:
            return
        if (rows := [row for row, *_ in going]) != list(range(len(live))):
            batch.keep(rows)
        live = [(same, tail) for _, _, same, tail in going]
        logits = batch.read([[token] for _, token, _, _ in going])[:, 0]
