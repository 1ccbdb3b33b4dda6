"""A comparison in words and tables."""

from vps.evaluation.comparing import Comparison, Contrast, leader
from vps.evaluation.statistics import Interval
from vps.evaluation.tables import Table, number, signed, span, with_deviation


def verdict(comparison: Comparison) -> str:
    figures = (
        f"{comparison.b.accuracy:.1f}% against {comparison.a.accuracy:.1f}%, "
        f"{signed(comparison.difference)} points, "
        f"95% interval {span(comparison.interval, sign='+')}"
    )
    if comparison.better:
        return f"B is {'better' if comparison.better == 'b' else 'worse'} than A: {figures}."
    opening = f"These {comparison.rows} rows do not tell whether B is better than A"
    return f"{opening}: {figures}{too_few(comparison.interval)}."


def too_few(interval: Interval | None) -> str:
    """Why there is no verdict, where the interval alone would give one."""
    return ", but too few rows differ to rule out chance" if leader(interval) else ""


def comparison_blocks(comparison: Comparison) -> list[Table | str]:
    a, b = comparison.a, comparison.b
    rows = [
        [
            "accuracy, %",
            with_deviation(a.accuracy, a.sd),
            with_deviation(b.accuracy, b.sd),
            signed(comparison.difference, 2),
            span(comparison.interval, 2, "+"),
            _p(comparison.mcnemar_p),
        ]
    ]
    if comparison.pass_at_k:
        rows.append([f"pass@{comparison.k}, %", *_cells(comparison.pass_at_k, ".1f"), ""])
    if completion := comparison.completion:
        rows.append(["completed, %", *_cells(completion, ".1f"), _p(completion.mcnemar_p)])
    if comparison.tool_calls:
        rows.append(["tool calls", *_cells(comparison.tool_calls, ".2f"), ""])
    title = f"{comparison.rows} rows in {comparison.groups} groups"
    net = comparison.difference * comparison.rows / 100
    parts = {"all": (comparison.rows, comparison.wins, comparison.losses, comparison.ties, net)}
    for name, part in (comparison.by_completion or {}).items():
        if 0 < part.rows < comparison.rows:
            who = name.replace("_a", " A").replace("_b", " B")
            parts[f"completed by {who}"] = part.rows, part.wins, part.losses, part.ties, part.net
    return [
        f"A: {a.name}\nB: {b.name}",
        Table([title, "A", "B", "B − A", "95% interval", "McNemar p"], rows),
        Table(
            ["Rows", "Count", "B wins", "B loses", "Ties", "Net right"],
            [[name, *map(str, n[:4]), f"{round(n[4], 2):+zg}"] for name, n in parts.items()],
        ),
        *comparison.notes,
        verdict(comparison),
    ]


def _cells(contrast: Contrast, form: str) -> list[str]:
    sides = [number(contrast.a, form), number(contrast.b, form)]
    return [*sides, signed(contrast.difference, 2), span(contrast.interval, 2, "+")]


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"
