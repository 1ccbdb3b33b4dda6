"""summary.json: every figure of a run, from one pass over its episodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import BaseModel

from vps.evaluation import accuracy
from vps.evaluation.accuracy import Accuracy, Circular, Replicates
from vps.evaluation.config import Config
from vps.evaluation.detection import Detection, Detections
from vps.evaluation.lines import Line, Setback, Verdict
from vps.evaluation.localisation import Hits, Localisation
from vps.evaluation.rows import Row, replicate_deviation
from vps.evaluation.statistics import Interval, percent
from vps.models import Usage

LONG_EPISODE = 10  # tool calls


class Spread(BaseModel):
    mean: float | None = None
    median: float | None = None
    p95: float | None = None
    max: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        if not values:
            return cls()
        median, p95, most = np.quantile(values, [0.5, 0.95, 1]).tolist()
        return cls(mean=fmean(values), median=median, p95=p95, max=most)


class ToolCalls(Spread):
    long: int  # episodes with at least LONG_EPISODE calls


class ToolUse(BaseModel):
    calls: int = 0
    failed: int = 0  # calls that the model got wrong
    episodes: int = 0  # that called it at all


class Summary(BaseModel):
    """Counts are of episodes and rates are in percent. What is not known is None."""

    version: Literal[1] = 1
    complete: bool  # false while episodes are left to run or to judge
    planned: int
    total: int
    correct: int | None
    accuracy: float | None
    interval: Interval | None
    sd: float | None  # over replicates
    scorer: str | None
    unreadable: int
    unjudged: int  # saved, but in no accuracy until the judge has seen them
    outages: int  # these two are in no other figure
    bad_inputs: int
    setback_reasons: dict[str, int]
    unfinished: int  # ended without an answer, for any reason of the model's
    unfinished_rate: float | None
    unfinished_reasons: dict[str, int]
    failure_reasons: dict[str, int] = {}  # the commonest of `model_failure`, in words
    truncated: dict[str, int]  # by role: episodes in which a reply ran into its token limit
    unread_tiles: int
    first_frame_only: int = 0  # episodes whose picture is an animation
    completed: Accuracy | None  # among the episodes that ended with an answer
    after_exclusion: Accuracy | None
    categories: dict[str, Accuracy]
    replicates: Replicates | None
    circular: Circular | None
    tool_calls: dict[Literal["all", "completed", "failed"], ToolCalls]
    tools: dict[str, ToolUse]
    localisation: Localisation | None
    finding: Detection | None
    usage: dict[str, Usage]
    cost: float | None  # the sum of the next two
    answering_cost: float | None = None
    judging_cost: float | None = None
    latency: Spread  # seconds for each episode
    seconds: float  # while any episode was running


class Tally:
    """Keeps a few numbers of each line, so that memory stays flat however long episodes are."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._spans: list[tuple[float, float]] = []
        self._stops: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._truncated: Counter[str] = Counter()
        self._tools: defaultdict[str, ToolUse] = defaultdict(ToolUse)
        self._usage: defaultdict[str, Usage] = defaultdict(Usage)
        self._hits = Hits()
        self._detections = Detections()
        self._unreadable = self._unread_tiles = self._animated = 0
        self._costs: list[float | None] = []

    def add(self, line: Line) -> None:
        episode = line.episode
        self.rows.append(Row.of(line))
        self._spans.append((line.ended - episode.seconds, line.ended))
        self._hits.add(line)
        self._detections.add(line)
        if line.status != "answered":
            self._stops[episode.outcome.stop] += 1
        if line.status == "failed" and episode.outcome.reason:
            self._failures[episode.outcome.reason] += 1
        self._unreadable += bool(line.score and line.score.unreadable)
        self._animated += episode.sources[0].animated
        self._truncated.update({c.role for c in episode.calls if c.reply and c.reply.truncated})
        for role, usage in episode.usage.items():
            self._usage[role] += usage
        self._costs.append(episode.cost)
        for step in episode.steps:
            self._tools[step.call.name].calls += 1
            self._tools[step.call.name].failed += step.failed
            self._unread_tiles += sum(tile.record is None for tile in step.tiles)
        for name in {step.call.name for step in episode.steps}:
            self._tools[name].episodes += 1

    def summary(
        self, config: Config, setbacks: Sequence[Setback], verdicts: Sequence[Verdict]
    ) -> Summary:
        rows, planned, scorer = self.rows, config.planned, config.scorer
        excluded, usage = set(config.plan.exclude), dict(self._usage)
        if config.judge or verdicts:
            usage["judge"] = sum((verdict.usage for verdict in verdicts), Usage())
        answering = _total(self._costs) if rows else None
        judging = _total(verdict.cost for verdict in verdicts)
        # An unanswered episode needs no judge, so counting it early would pull the accuracy down.
        unjudged = sum(row.correct is None for row in rows) if scorer else 0
        scored = rows if scorer and not unjudged else []
        overall = accuracy.accuracy_of(scored)
        answered = [row for row in scored if row.completed]
        kept = [row for row in scored if not row.listed_in(excluded)]
        return Summary(
            complete=len(rows) >= planned and not unjudged and not setbacks,
            planned=planned,
            total=len(rows),
            correct=overall.correct if scored else None,
            accuracy=overall.accuracy,
            interval=overall.interval,
            sd=replicate_deviation(scored),
            scorer=scorer,
            unreadable=self._unreadable,
            unjudged=unjudged,
            outages=sum(setback.cause == "outage" for setback in setbacks),
            bad_inputs=sum(setback.cause == "input" for setback in setbacks),
            setback_reasons=dict(Counter(setback.reason for setback in setbacks).most_common(10)),
            unfinished=self._stops.total(),
            unfinished_rate=percent(self._stops.total(), len(rows)),
            unfinished_reasons=dict(self._stops.most_common()),
            failure_reasons=dict(self._failures.most_common(10)),
            truncated={role: self._truncated[role] for role in self._usage},
            unread_tiles=self._unread_tiles,
            first_frame_only=self._animated,
            completed=accuracy.accuracy_of(answered) if scored else None,
            after_exclusion=accuracy.accuracy_of(kept) if scored and excluded else None,
            categories=accuracy.by_category(scored),
            replicates=accuracy.over_replicates(scored),
            circular=accuracy.circular(scored),
            tool_calls={
                "all": _tool_calls(rows),
                "completed": _tool_calls(row for row in rows if row.completed),
                "failed": _tool_calls(row for row in rows if not row.completed),
            },
            tools=dict(sorted(self._tools.items())),
            localisation=self._hits.figures(),
            finding=self._detections.figures(),
            usage=usage,
            cost=_total([answering, judging]),
            answering_cost=answering,
            judging_cost=judging if "judge" in usage else None,
            latency=Spread.of([end - start for start, end in self._spans]),
            seconds=_covered(self._spans),
        )


def _total(costs: Iterable[float | None]) -> float | None:
    """Unknown if any part is, as a part must not pass for the whole."""
    listed = list(costs)
    return None if None in listed else sum(filter(None, listed))


def _tool_calls(rows: Iterable[Row]) -> ToolCalls:
    counts = [row.tool_calls or 0 for row in rows]
    return ToolCalls(**dict(Spread.of(counts)), long=sum(n >= LONG_EPISODE for n in counts))


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of the spans' union: it leaves out the pauses between a run's sittings."""
    seconds, reached = 0.0, 0.0
    for start, end in sorted(spans):
        seconds += max(0, end - max(start, reached))
        reached = max(reached, end)
    return seconds
