"""The figures of a batch of groups, by role. Groups with oracle crops are reported apart."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from vps.training.rollouts.groups import Group

Figures = dict[str, float]


def rollout_figures(groups: Sequence[Group]) -> Figures:
    sections = defaultdict(list)
    for group in groups:
        sections["oracle" if any(s.oracle for s in group.samples) else group.role].append(group)
    return {
        f"{section}/{name}": value
        for section, own in sections.items()
        for name, value in _figures(own).items()
    }


def mixture_figures(groups: Sequence[Group]) -> Figures:
    """Each role's share of the groups that have an advantage to learn from."""
    varied = [group.role for group in groups if group.varies]
    roles = dict.fromkeys(group.role for group in groups)
    return {f"{role}/mixture": varied.count(role) / max(1, len(varied)) for role in roles}


def _figures(groups: Sequence[Group]) -> Figures:
    figures: Figures = {"lost": sum(group.lost for group in groups)}
    if not (scored := [group.samples for group in groups if group.samples]):
        return figures

    def mean(field: str) -> float:
        return fmean(fmean(getattr(sample, field) for sample in samples) for samples in scored)

    right = [fmean(sample.correct for sample in samples) for samples in scored]
    figures |= {"reward": mean("reward"), "pass@1": fmean(right)}
    if any(len(samples) > 1 for samples in scored):
        figures |= {
            "pass@K": fmean(share > 0 for share in right),
            "all_wrong": fmean(share == 0 for share in right),
            "mixed": fmean(0 < share < 1 for share in right),
            "all_correct": fmean(share == 1 for share in right),
        }
    calls = ["tool_calls"] if groups[0].role == "main" else []
    return figures | {field: mean(field) for field in (*calls, "unfinished", "truncated", "tokens")}
