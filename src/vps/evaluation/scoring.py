"""Score a saved run again, from its folder alone."""

import asyncio
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vps.background import wait
from vps.errors import InputError, Outage
from vps.evaluation.answering import OnProgress, Progress, silently
from vps.evaluation.folder import RunFolder
from vps.evaluation.judging import Judge, Scorer, by_rules
from vps.evaluation.lines import Line
from vps.evaluation.reporting import report
from vps.evaluation.rows import Names, read_names
from vps.evaluation.runner import Load, Runner
from vps.evaluation.summary import Summary
from vps.models import Model, open_model
from vps.search.spending import Spending
from vps.settings import ModelSettings, Settings, load_settings
from vps.storage import locked, write_json

log = logging.getLogger(__name__)


def score(
    run: str | Path,
    *,
    judge: str | Model | None = None,
    rules: bool = False,
    exclude: Names | None = None,
    on_progress: OnProgress = silently,
    **settings: Any,
) -> Summary:
    """Scores every episode again, and writes the figures.

    Without a judge it uses the rules, but a judged run keeps its verdicts unless `rules` is set.
    The old scores stay until every new one is in, so a run never mixes two scorers.
    """
    if judge and rules:
        raise InputError("Choose either a judge or the rules.")
    folder, excluded = RunFolder(run), None if exclude is None else read_names(exclude)
    folder.read_config()  # a mistyped path is refused before the lock makes it
    with locked(folder.path):
        config = folder.read_config()
        if bare := next((line for line in folder.episodes if line.task.answer is None), None):
            raise InputError(f"The task {bare.id!r} in {run} has no gold answer to score against.")
        loaded = load_settings(**settings, judge=judge if isinstance(judge, str) else None)
        chosen = None if rules else open_judge(judge, loaded, folder)
        if chosen:
            chosen.spend_from(Spending([chosen.model], loaded.max_cost, loaded.max_tokens))
            if not wait(judge_all(chosen, folder, on_progress)):
                raise Outage(
                    f"{chosen.trouble} The old scores stay, and the same command goes on from here."
                )
        folder.forget_figures()
        if chosen or rules or not config.judge:
            write_scores(folder, chosen.known if chosen else by_rules)
            config.scorer = chosen.model.name if chosen else "rules"
            config.judge = chosen.describe() if chosen else None
        else:
            log.info("The verdicts of %s are kept; --judge or --rules scores anew.", config.scorer)
        if excluded is not None:
            config.plan = config.plan.model_copy(update={"exclude": excluded})
        write_json(folder.config, config)
        return report(folder)


def open_judge(judge: str | Model | None, settings: Settings, folder: RunFolder) -> Judge | None:
    """The judge that `judge` or the settings name. One that is missing raises at once."""
    if isinstance(judge, str) and judge != settings.judge.name:
        settings = settings.model_copy(update={"judge": ModelSettings(name=judge)})
    if not isinstance(judge, Model):
        if not settings.judge.name:
            return None
        judge = open_model(settings, "judge")
    wait(judge.prepare())
    return Judge(judge, settings, folder.verdicts)


async def judge_all(judge: Judge, folder: RunFolder, on_progress: OnProgress) -> bool:
    """Whether every line now has a verdict."""

    def unjudged() -> Iterator[Line]:
        return (line for line in folder.episodes if not judge.known(line.task, line.reply))

    runner, left = Runner(judge.model.concurrency + 1), 0
    progress = Progress(folder.path, await asyncio.to_thread(lambda: sum(1 for _ in unjudged())))

    async def work(line: Line, load: Load) -> bool:
        nonlocal left, progress
        load.memory = 0
        runner.look_again()
        verdict = await judge.judge(line.task, line.reply)
        left += verdict is None
        progress = progress.after(verdict)
        on_progress(progress)
        return verdict is not None

    if progress.planned:
        on_progress(progress)
        await runner.run(unjudged(), work)
    return not left


def write_scores(folder: RunFolder, scorer: Scorer) -> None:
    def scored() -> Iterator[Line]:
        for line in folder.episodes:
            line.score = scorer(line.task, line.reply)
            yield line

    folder.episodes.replace(scored())
