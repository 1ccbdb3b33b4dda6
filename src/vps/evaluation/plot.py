"""Accuracy against cost, with one panel for each set of tasks."""

import math
from pathlib import Path

from vps.evaluation.contrasts import Matrix
from vps.evaluation.matrix_tables import mean_tokens
from vps.storage import writing

_MARKERS = {"direct": "s", "zoom": "^", "grid": "o", "guided": "D", "find": "P"}
_PANELS_IN_A_ROW = 3


def plot_accuracy_against_cost(matrix: Matrix, path: Path) -> None:
    """Cost is money where every cell has prices, and otherwise tokens."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    names = list(dict.fromkeys(cell.tasks for cell in matrix.cells))
    arms = list(dict.fromkeys(cell.arm for cell in matrix.cells))
    models = list(dict.fromkeys((arm.main, arm.reader or arm.main) for arm in arms))
    priced = all(cell.summary.answering_cost is not None for cell in matrix.cells)
    columns = min(len(names), _PANELS_IN_A_ROW)
    rows = math.ceil(len(names) / columns)
    with rc_context({"text.parse_math": False}), writing(path):  # a name's "$" is only a "$"
        size = max(6.5, 4.2 * columns), 3.8 * rows + 0.25 * math.ceil(len(arms) / 2)
        figure = Figure(figsize=size, dpi=150, layout="constrained")
        for number, name in enumerate(names, 1):
            axes, points = figure.add_subplot(rows, columns, number), []
            for cell in (cell for cell in matrix.cells if cell.tasks == name):
                arm, summary = cell.arm, cell.summary
                cost = (
                    (summary.answering_cost or 0) / summary.total if priced else mean_tokens(cell)
                )
                colour = f"C{models.index((arm.main, arm.reader or arm.main)) % 10}"
                if summary.interval:
                    axes.vlines(cost, *summary.interval, color=colour, alpha=0.5)
                marker = _MARKERS[arm.strategy]
                points += axes.plot(cost, summary.accuracy or 0, marker, color=colour, ms=7)
            unit = "Cost" if priced else "Tokens"
            axes.set(title=name, xlabel=f"{unit} per question", ylabel="Accuracy, % (95% interval)")
            axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
            if not priced:
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        labels = [
            f"{arm.strategy}: {arm.main}"
            + f", reader {arm.reader}" * (arm.reader not in (None, arm.main))
            for arm in arms
        ]
        figure.legend(points, labels, loc="outside lower center", ncols=2, frameon=False)
        figure.savefig(path)
