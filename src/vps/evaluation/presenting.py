"""A summary in words and tables, the same for the terminal and the page."""

from vps.evaluation.accuracy import Accuracy
from vps.evaluation.summary import LONG_EPISODE, Summary
from vps.evaluation.tables import Table, number, span, with_deviation


def headline(summary: Summary) -> str:
    if summary.accuracy is None:
        return f"{summary.total - summary.unfinished} of {summary.planned} answered."
    return (
        f"Accuracy{'' if summary.complete else ' so far'} "
        f"{with_deviation(summary.accuracy, summary.sd)}% "
        f"({summary.correct} of {summary.total}; 95% interval {span(summary.interval)}), "
        f"scored by {summary.scorer}."
    )


def shortfalls(summary: Summary) -> list[str]:
    """Why the run is not complete, the failures that it counted as wrong, and what it skipped."""
    # A server that refuses every request would otherwise look like a model that knows nothing.
    remarks = [f"{n} × no answer: {reason}" for reason, n in summary.failure_reasons.items()]
    if count := summary.first_frame_only:
        remarks.append(
            f"{count} × only the first frame of an animation was looked at; "
            "see first_frame_only in results.csv."
        )
    if summary.complete:
        return remarks
    counts = {
        "lost to an outage": summary.outages,
        "stopped by a bad input": summary.bad_inputs,
        "not run yet": summary.planned - summary.total - summary.outages - summary.bad_inputs,
        "not judged yet": summary.unjudged,
    }
    left = ", ".join(f"{count} {what}" for what, count in counts.items() if count > 0)
    return [
        f"The run is not complete. Of {summary.planned} episodes: {left}. "
        "None of these counts as wrong, and the same command goes on with them.",
        *(f"{count} × {reason}" for reason, count in summary.setback_reasons.items()),
        *remarks,
    ]


def figure_tables(summary: Summary) -> list[Table]:
    if not summary.total:
        return []
    makers = (
        _accuracy,
        _finding,
        _consistency,
        _endings,
        _tool_calls,
        _tools,
        _hits,
        _usage,
        _time,
    )
    return [table for make in makers if (table := make(summary)).rows]


def _accuracy(summary: Summary) -> Table:
    parts: dict[str, Accuracy | Summary | None] = {
        "all": summary if summary.accuracy is not None else None,
        "without the excluded rows": summary.after_exclusion,
        "completed only": summary.completed if summary.unfinished else None,
    }
    parts |= {f"category {name}": part for name, part in summary.categories.items()}
    rows = [
        [name, f"{part.correct}/{part.total}", number(part.accuracy), span(part.interval)]
        for name, part in parts.items()
        if part
    ]
    return Table(["Accuracy", "Right", "%", "95% interval"], rows)


def _finding(summary: Summary) -> Table:
    rows = []
    if found := summary.finding:
        rows = [
            [f"precision, of {found.found:,} found", number(found.precision, unit="%")],
            [f"recall, of {found.gold:,} gold boxes", number(found.recall, unit="%")],
            ["F1", number(found.f1, unit="%")],
            ["F1 at IoU 0.5", number(found.f1_iou50, unit="%")],
            ["mean count error", number(found.count_error, ".2f")],
        ]
    return Table(["Finding", "Value"], rows)


def _consistency(summary: Summary) -> Table:
    rows = []
    if circular := summary.circular:
        name = f"CircularEval, {circular.questions} questions"
        rows.append([name, with_deviation(circular.accuracy, circular.sd)])
    if replicates := summary.replicates:
        if len(replicates.accuracies) <= 8:
            rows.append(["each replicate", " / ".join(map(number, replicates.accuracies))])
        most = max(replicates.pass_at)
        rows += [[f"pass@{k}", number(replicates.pass_at[k])] for k in (1, most)]
        rows.append(["questions both right and wrong", number(replicates.mixed)])
        rows.append(["two replicates disagree", number(replicates.disagreement)])
    return Table(["Consistency", "%"], rows)


def _endings(summary: Summary) -> Table:
    counts = {"answered": summary.total - summary.unfinished}
    counts |= {
        f"no answer: {r.replace('_', ' ')}": n for r, n in summary.unfinished_reasons.items()
    }
    if summary.scorer:
        counts["answered, but unreadable"] = summary.unreadable
    counts |= {f"had a {role} reply cut off": n for role, n in summary.truncated.items() if n}
    rows = [[name, str(n), number(100 * n / summary.total)] for name, n in counts.items()]
    return Table(["Endings", "Episodes", "%"], rows)


def _tool_calls(summary: Summary) -> Table:
    rows = [
        [name, number(c.mean, ".2f"), number(c.p95, ".0f"), number(c.max, ".0f"), str(c.long)]
        for name, c in summary.tool_calls.items()
        if summary.tools and c.mean is not None and (summary.unfinished or name == "all")
    ]
    return Table(["Tool calls", "Mean", "95th pct.", "Most", f"{LONG_EPISODE} or more"], rows)


def _tools(summary: Summary) -> Table:
    rows = [
        [name, str(use.calls), str(use.failed), number(100 * use.episodes / summary.total)]
        for name, use in summary.tools.items()
    ]
    if summary.unread_tiles:
        rows.append(["(tiles left unread)", "", str(summary.unread_tiles), ""])
    return Table(["Tools", "Calls", "Failed", "% of episodes"], rows)


def _hits(summary: Summary) -> Table:
    rows = []
    if hits := summary.localisation:
        rates = {
            "targets in a useful tile": hits.reader_hit_rate,
            "targets in a reader's box": hits.reader_box_hit_rate,
            "targets in a zoom": hits.zoom_hit_rate,
            f"useful is right, of {hits.tiles:,} tiles": hits.useful_accuracy,
            "precision of useful": hits.useful_precision,
            "recall of useful": hits.useful_recall,
        }
        rows = [[name, number(rate, unit="%")] for name, rate in rates.items() if rate is not None]
        if hits.tiles:
            rows.append(["AUC of confidence", number(hits.confidence_auc, ".3f")])
    return Table(["Gold boxes", "Value"], rows)


def _usage(summary: Summary) -> Table:
    rows = [
        [role, f"{usage.calls:,}", f"{usage.input_tokens:,}", f"{usage.output_tokens:,}"]
        for role, usage in summary.usage.items()
        if usage.calls
    ]
    return Table(["Model use", "Calls", "Tokens in", "Tokens out"], rows)


def _time(summary: Summary) -> Table:
    seconds = {
        "whole run": summary.seconds,
        "median episode": summary.latency.median,
        "95th percentile": summary.latency.p95,
    }
    rows = [[name, number(value, ",.1f", " s")] for name, value in seconds.items()]
    costs = {"cost at the set prices": summary.cost}
    if "judge" in summary.usage:
        costs |= {
            "cost of answering": summary.answering_cost,
            "cost of judging": summary.judging_cost,
        }
    if priced := any(costs.values()):
        rows += [[name, number(cost, ",.4f")] for name, cost in costs.items()]
    return Table(["Time and cost" if priced else "Time", "Value"], rows)
