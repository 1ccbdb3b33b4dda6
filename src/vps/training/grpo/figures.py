"""The figures of a batch of groups, by role. Groups with oracle crops are reported apart."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from vps.training.grpo.outcomes import Outcome

Figures = dict[str, float]


def rollout_figures(outcomes: Sequence[Outcome]) -> Figures:
    sections = defaultdict(list)
    for outcome in outcomes:
        sections["oracle" if outcome.oracle else outcome.role].append(outcome)
    return {
        f"{section}/{name}": value
        for section, own in sections.items()
        for name, value in _figures(own).items()
    }


def mixture_figures(outcomes: Sequence[Outcome]) -> Figures:
    """Each role's share of the groups that have an advantage to learn from."""
    varied = [outcome.role for outcome in outcomes if outcome.varies]
    roles = dict.fromkeys(outcome.role for outcome in outcomes)
    return {f"{role}/mixture": varied.count(role) / max(1, len(varied)) for role in roles}


def _figures(outcomes: Sequence[Outcome]) -> Figures:
    figures: Figures = {"lost": sum(outcome.lost for outcome in outcomes)}
    if not (groups := [outcome.results for outcome in outcomes if outcome.results]):
        return figures

    def mean(field: str) -> float:
        return fmean(fmean(getattr(result, field) for result in group) for group in groups)

    right = [fmean(result.correct for result in group) for group in groups]
    figures |= {"reward": mean("reward"), "pass@1": fmean(right)}
    if any(len(group) > 1 for group in groups):
        figures |= {
            "pass@K": fmean(share > 0 for share in right),
            "all_wrong": fmean(share == 0 for share in right),
            "mixed": fmean(0 < share < 1 for share in right),
            "all_correct": fmean(share == 1 for share in right),
        }
    calls = ["tool_calls"] if outcomes[0].role == "main" else []
    return figures | {field: mean(field) for field in (*calls, "unfinished", "truncated", "tokens")}
