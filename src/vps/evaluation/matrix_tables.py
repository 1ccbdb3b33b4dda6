"""A matrix as the paper shows one (its Tables 1, 3 and 11), and its verdict in words."""

from collections.abc import Iterator

from vps.evaluation.contrasts import Arm, Cell, Effect, Matrix
from vps.evaluation.tables import Table, number, signed, span, with_deviation
from vps.evaluation.verdict import too_few


def matrix_blocks(matrix: Matrix) -> list[Table | str]:
    blocks: list[Table | str] = [_accuracies(matrix), *_roles(matrix), _costs(matrix)]
    if matrix.contrasts:
        rows = [
            [e.tasks, _describe(e), signed(e.difference, 2), span(e.interval, 2, "+")]
            for e in matrix.contrasts
        ]
        blocks.append(Table(["Tasks", "Contrast", "Δ", "95% interval"], rows, labels=2))
    return [*blocks, *matrix.notes, *_verdicts(matrix)]


def mean_tokens(cell: Cell) -> float:
    """What answering takes; a judge is no part of that."""
    usage = cell.summary.usage
    return (usage["main"].tokens + usage["reader"].tokens) / cell.summary.total


def _accuracies(matrix: Matrix) -> Table:
    names = list(dict.fromkeys(cell.tasks for cell in matrix.cells))
    summaries = {(cell.arm, cell.tasks): cell.summary for cell in matrix.cells}
    gains = {(e.a, e.b, e.tasks): e.difference for e in matrix.contrasts if e.factor == "strategy"}
    arms, rows = list(dict.fromkeys(cell.arm for cell in matrix.cells)), []
    for arm in arms:
        own = [summaries[arm, name] for name in names]
        rows.append([*_columns(arm), *(with_deviation(s.accuracy, s.sd) for s in own)])
        for base in (base for base in arms if (base, arm, names[0]) in gains):
            deltas = [signed(gains[base, arm, name]) for name in names]
            rows.append(["", "", f"Δ over {base.strategy}", *deltas])
    return Table(["Main", "Reader", "Strategy", *(f"{name}, %" for name in names)], rows, labels=3)


def _roles(matrix: Matrix) -> Iterator[Table]:
    for tasks, strategy in dict.fromkeys((c.tasks, c.arm.strategy) for c in matrix.cells):
        own = {
            (cell.arm.main, cell.arm.reader): cell.summary
            for cell in matrix.cells
            if (cell.tasks, cell.arm.strategy) == (tasks, strategy)
        }
        mains, readers = (list(dict.fromkeys(role)) for role in zip(*own, strict=True))
        if len(readers) > 1 and len(own) == len(mains) * len(readers):
            rows = [
                [main, *(with_deviation(own[main, r].accuracy, own[main, r].sd) for r in readers)]
                for main in mains
            ]
            yield Table([f"Main ({strategy}, {tasks})", *(f"{r} reads" for r in readers)], rows)


def _costs(matrix: Matrix) -> Table:
    priced = any(cell.summary.answering_cost is not None for cell in matrix.cells)
    rows = []
    for arm in dict.fromkeys(cell.arm for cell in matrix.cells):
        cells = [cell for cell in matrix.cells if cell.arm == arm]
        total = sum(cell.summary.total for cell in cells)
        weights = [(cell, cell.summary, cell.summary.total / total) for cell in cells]
        costs = [cell.summary.answering_cost for cell in cells]
        figures = [
            number(100 * sum(s.unfinished for _, s, _ in weights) / total),
            number(sum(w * (s.tool_calls["all"].mean or 0) for _, s, w in weights), ".2f"),
            number(sum(w * mean_tokens(cell) for cell, _, w in weights), ",.0f"),
            number(sum(w * (s.latency.mean or 0) for _, s, w in weights)),
            number(None if None in costs else sum(filter(None, costs)) / total, ".4f"),
        ]
        rows.append([*_columns(arm), *figures[: 4 + priced]])
    figures = ["Unfinished, %", "Tool calls", "Tokens", "Seconds", "Cost"]
    return Table(["Main", "Reader", "Per episode", *figures[: 4 + priced]], rows, labels=3)


def _columns(arm: Arm) -> list[str]:
    return [arm.main, arm.reader or "–", arm.strategy]


def _describe(effect: Effect) -> str:
    a, b = effect.a, effect.b
    reader = f", reader {a.reader or b.reader}" if a.reader or b.reader else ""
    return {
        "strategy": f"{b.strategy} − {a.strategy}, main {b.main}{reader}",
        "main": f"main {b.main} − {a.main}{reader}, {b.strategy}",
        "reader": f"reader {b.reader} − {a.reader}, main {b.main}, {b.strategy}",
        "both roles": f"both roles {b.main}/{b.reader} − {a.main}/{a.reader}, {b.strategy}",
        "role interaction": f"role interaction {b.main} × {b.reader}, {b.strategy}",
    }[effect.factor]


def _verdicts(matrix: Matrix) -> Iterator[str]:
    """Does searching help? One sentence for each search that was set against `direct`."""
    cells = {(cell.arm, cell.tasks): cell for cell in matrix.cells}
    for effect in matrix.contrasts:
        if effect.factor != "strategy" or "direct" not in (effect.a.strategy, effect.b.strategy):
            continue
        sign, plain, search = (1, effect.a, effect.b)
        if effect.b.strategy == "direct":
            sign, plain, search = (-1, effect.b, effect.a)
        gain, interval = sign * effect.difference, effect.interval
        if interval and sign < 0:
            interval = -interval[1], -interval[0]
        who = search.main + (
            f" (reader {search.reader})" * (search.reader not in (None, search.main))
        )
        opening = f"These questions do not tell whether searching helps {who}"
        if effect.better:
            opening = f"Searching {'helps' if gain > 0 else 'hurts'} {who}"
        base, spent = (mean_tokens(cells[arm, effect.tasks]) for arm in (plain, search))
        price = f", for {spent / base:.1f}× the tokens" if base else ""
        doubt = "" if effect.better else too_few(interval)
        yield (
            f"{opening} on {effect.tasks}: {search.strategy} scores {signed(gain)} points against "
            f"direct (95% interval {span(interval, sign='+')}){price}{doubt}."
        )
