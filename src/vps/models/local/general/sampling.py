"""Writing many replies at once. Those that are still identical take one row of the batch."""

from collections.abc import Sequence
from typing import Any

import torch

from vps.errors import ModelFailure
from vps.models.local.engine import Draft
from vps.models.local.general.batch import Batch, Row


def end_tokens(model: Any, tokenizer: Any) -> set[int]:
    ends = model.generation_config.eos_token_id
    return {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id}


def draw_tokens(logits: torch.Tensor, drafts: Sequence[Draft]) -> list[int]:
    """Add to each draft a token from its row, as `Chances` would, but without leaving the device.

    Copying 250,000 logits a row to the host would take longer than the model's step.
    """
    if not logits.amax(-1).isfinite().all():  # an index past the end would disable the GPU
        raise ModelFailure("The model's output is not finite; check its weights, or use float32.")
    precision = torch.float32 if logits.is_mps else torch.float64
    how = [(d.sampling.temperature, d.sampling.top_p, d.random.random()) for d in drafts]
    temperature, top_p, luck = logits.new_tensor(how, dtype=precision).T[..., None]
    tokens, logs = logits.argmax(-1, keepdim=True), torch.zeros_like(luck)
    if any(draft.sampling.temperature for draft in drafts):
        warm = temperature > 0
        chances = (logits / temperature.where(warm, 1)).softmax(-1)
        if any(draft.sampling.top_p < 1 for draft in drafts):
            falling, order = logits.sort(descending=True)
            totals = chances.gather(1, order).cumsum(-1)
            least = falling.gather(1, torch.searchsorted(totals, top_p * totals[:, -1:]))
            chances *= logits >= least
        totals = chances.cumsum(-1)
        tokens = torch.searchsorted(totals, luck * totals[:, -1:], right=True).where(warm, tokens)
        logs = chances.gather(1, tokens).log().where(warm, 0)
    drawn = zip(drafts, tokens[:, 0].tolist(), logs[:, 0].tolist(), strict=True)
    return [draft.add(token, log) for draft, token, log in drawn]


def write_replies(model: Any, prompts: Sequence[tuple[Row, list[Draft]]]) -> None:
    """Complete the drafts of each prompt."""
    batch = Batch(model, [row for row, _ in prompts])
    logits = batch.logits
    live = [(drafts, tail) for (_, drafts), tail in zip(prompts, batch.tails, strict=True)]
    while True:
        going = {(row, tail[0]): drafts for row, (drafts, tail) in enumerate(live) if tail}
        if due := [(row, d) for row, (drafts, tail) in enumerate(live) if not tail for d in drafts]:
            tokens = draw_tokens(logits[[row for row, _ in due]], [draft for _, draft in due])
            for (row, draft), token in zip(due, tokens, strict=True):
                if draft.job.wanted:
                    going.setdefault((row, token), []).append(draft)
        if not going:
            return
        branches = sorted(going)
        if (rows := [row for row, _ in branches]) != list(range(len(live))):
            batch.keep(rows)
        live = [(going[row, token], live[row][1][1:]) for row, token in branches]
        logits = batch.read([[token] for _, token in branches])[:, 0]
