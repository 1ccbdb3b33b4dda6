"""Log-probabilities and entropy from hidden states, without holding logits for a sequence."""

import torch
from torch.nn.functional import linear

_LOGITS = 2**22  # at a time


def score_targets(
    hidden: torch.Tensor,
    targets: torch.Tensor,
    head: torch.Tensor,
    temperature: float,
    entropy: bool,
) -> torch.Tensor:
    """Two rows: each target's log-probability, and the entropy there (zero unless asked for).

    The head is frozen and each result depends on one hidden state, so its gradient is worked out
    while a chunk's logits are at hand. Only that is kept, which is as small as the hidden state.
    """
    values = hidden.new_zeros(2, len(hidden), dtype=torch.float32)
    slopes = hidden.new_zeros(2, *hidden.shape, dtype=torch.float32)
    step = max(_LOGITS // len(head), 256 if hidden.is_cuda else 64)
    with torch.no_grad():
        for start in range(0, len(hidden), step):
            part = slice(start, start + step)
            chosen = targets[part, None]
            logs = linear(hidden[part], head).float().div_(temperature).log_softmax(-1)
            chances = logs.exp()
            values[0, part] = logs.gather(1, chosen)[:, 0]
            if entropy:
                weighted = logs.mul_(chances)
                values[1, part] = -weighted.sum(-1)
                if hidden.requires_grad:
                    weighted.addcmul_(chances, values[1, part, None])
                    slopes[1, part] = weighted.to(head.dtype) @ head
            if hidden.requires_grad:
                chances.scatter_(1, chosen, values[0, part, None].expm1())
                slopes[0, part] = chances.to(head.dtype) @ head
    change = (hidden - hidden.detach()).float()  # zero, but with the hidden state's gradient
    return values - (slopes * change).sum(-1) / temperature
