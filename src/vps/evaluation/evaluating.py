"""`evaluate` and `batch`: run tasks into a folder, or go on with the run that it holds."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vps.background import wait
from vps.errors import InputError, Outage
from vps.evaluation import planning
from vps.evaluation.answering import Answering, OnProgress, Progress, silently
from vps.evaluation.config import Config, Plan, TaskSource
from vps.evaluation.estimating import Estimate, Question, estimate, tell_of_default
from vps.evaluation.folder import RunFolder
from vps.evaluation.judging import Judge, Scorer, by_rules
from vps.evaluation.lines import Setback
from vps.evaluation.reporting import report
from vps.evaluation.scoring import judge_all, open_judge, write_scores
from vps.evaluation.summary import Summary
from vps.models import Model, open_model
from vps.search import Agent
from vps.search.spending import Spending, Spent
from vps.settings import load_settings
from vps.storage import differences, explain, locked, write_json
from vps.tasks import Task, TaskSet, folder_tasks, load_tasks

log = logging.getLogger(__name__)


def evaluate(
    tasks: str | Path,
    out: str | Path,
    *,
    agent: Agent | None = None,
    judge: str | Model | None = None,
    on_progress: OnProgress = silently,
    **options: Any,
) -> Summary:
    """Answers and scores `tasks`. `options` are fields of Plan, and settings such as `model`.

    A run that an outage has stopped returns too: its summary is not `complete`. A model that is
    out from the start raises Outage, once the summary is written.
    """
    plan, settings = split_plan(options)
    if isinstance(judge, str) and not agent:
        settings["judge"] = judge
    agent = _agent(agent, settings)
    return run(tasks, _load(tasks, None, plan), out, agent, plan, on_progress, judge=judge)


def batch(
    tasks: str | Path,
    out: str | Path,
    *,
    question: str | None = None,
    agent: Agent | None = None,
    on_progress: OnProgress = silently,
    **options: Any,
) -> Summary:
    """Answers without scoring. With `question`, `tasks` is a folder of images."""
    plan, settings = split_plan(options)
    agent = _agent(agent, settings)
    return run(tasks, _load(tasks, question, plan), out, agent, plan, on_progress, scored=False)


def estimate_run(
    tasks: str | Path,
    out: str | Path | None = None,
    *,
    question: str | None = None,
    scored: bool = True,
    **options: Any,
) -> Estimate:
    """What `evaluate` or `batch` would take for what `out` lacks, with no model call."""
    plan, settings = split_plan(options)
    agent = Agent(load_settings(**settings))
    loaded = _load(tasks, question, plan)
    done = set()
    if out is not None:
        done = planning.survey(loaded, plan, agent.settings.limits, RunFolder(out), False).finished
    jobs = planning.jobs(loaded, plan, lambda key: key not in done)
    found = wait(estimate(agent, (Question(t.image, t.question, t.options) for t, _, _ in jobs)))
    if scored and agent.settings.judge.name:
        found.add_judge(open_model(agent.settings, "judge"))
    return found


def _load(tasks: str | Path, question: str | None, plan: Plan) -> TaskSet:
    if question is None:
        return load_tasks(tasks, seed=plan.shuffle_seed)
    if not question.strip():
        raise InputError("The question is empty.")
    return folder_tasks(tasks, question)


def _counted(tasks: TaskSet) -> TaskSet:
    """For finding, where a task's answer is the number of its boxes unless it gives another."""
    if not any(task.boxes for task in tasks):
        return tasks

    def read() -> Iterator[Task]:
        return (t.model_copy(update={"answer": t.answer or str(len(t.boxes))}) for t in tasks)

    return replace(tasks, unanswered=0, read=read)


def _spending(agent: Agent, judge: Judge | None, folder: RunFolder, spent: Spent) -> Spending:
    """The run's caps, charged with what its earlier sittings spent."""
    spending = agent.spending(judge.model) if judge else agent.spending()
    spending.spent = spent
    if spending.capped:
        spending.charge_calls(agent.models, folder.unfinished)
        spending.charge_calls(agent.models, (c for x in folder.paid_for() for c in x.episode.calls))
        if judge:
            judge.spend_from(spending)
    return spending


def split_plan(options: dict[str, Any]) -> tuple[Plan, dict[str, Any]]:
    """The plan, and what is left for `load_settings`."""
    try:
        plan = Plan(**{name: options[name] for name in options.keys() & Plan.model_fields})
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].replace("Input", "it", 1)
        raise InputError(f"The option {first['loc'][0]} is wrong: {problem}.") from None
    if plan.shard and plan.shard[0] > plan.shard[1]:
        raise InputError(f"Shards are numbered from 1 to {plan.shard[1]}.")
    return plan, {name: value for name, value in options.items() if name not in Plan.model_fields}


def _agent(agent: Agent | None, settings: dict[str, Any]) -> Agent:
    if agent and settings:
        raise InputError(f"Give {next(iter(settings))} to the agent, which has its own settings.")
    return agent or Agent(load_settings(**settings))


def run(
    source: str | Path,
    tasks: TaskSet,
    out: str | Path,
    agent: Agent,
    plan: Plan,
    on_progress: OnProgress = silently,
    *,
    judge: str | Model | None = None,
    scored: bool = True,
    spent: Spent | None = None,
) -> Summary:
    """`spent` is what other runs have taken of the caps. This one adds to it."""
    folder = RunFolder(out)
    if scored and agent.settings.strategy == "find":
        tasks = _counted(tasks)
    with locked(folder.path):
        held = folder.held_config()
        found = planning.survey(tasks, plan, agent.settings.limits, folder, scored)
        name = str(Path(source).resolve() if Path(source).exists() else source)
        origin = TaskSource(name=name, format=tasks.format, count=len(tasks), digest=found.digest)
        planned = len(found.finished) + found.pending
        # A run that saved nothing binds nobody.
        started = bool(found.finished or found.stale or found.cut_short)
        config = Config(
            tasks=origin, plan=plan, planned=planned, scorer=None, agent=agent.describe()
        )
        try:
            chosen = open_judge(judge, agent.settings, folder) if scored else None
            wait(agent.prepare())
        except Outage as outage:
            if not (held and (started or any(folder.unfinished))):
                write_json(folder.config, config)
                folder.setbacks.replace(
                    Setback(
                        id=job.task.id, replicate=job.replicate, cause="outage", reason=str(outage)
                    )
                    for job in islice(planning.jobs(tasks, plan, lambda _: True), 1)
                )
            report(folder)
            raise
        config.agent = agent.describe()
        config.scorer = chosen.model.name if chosen else "rules" if scored else None
        config.judge = chosen.describe() if chosen else None
        if held and started:
            _check_same_run(folder, held, config, found)
        elif held and any(key.startswith(("agent", "plan")) for key in differences(held, config)):
            folder.unfinished.clear()
        spending = _spending(agent, chosen, folder, spent or Spent())
        scorer: Scorer = chosen.known if chosen else by_rules if scored else lambda *_: None
        folder.forget_figures()
        write_json(folder.config, config)
        folder.episodes.mend()
        folder.episodes.path.touch()
        planning.bring_up_to_date(folder, found, scorer)
        # What met a setback goes last, or a few tasks that bring a server down could stop
        # every sitting at the same place.
        troubled = {(setback.id, setback.replicate) for setback in folder.setbacks} - found.finished
        folder.setbacks.path.unlink(missing_ok=True)
        jobs = chain(
            planning.jobs(
                tasks, plan, lambda key: key not in found.finished and key not in troubled
            ),
            planning.jobs(tasks, plan, troubled.__contains__) if troubled else [],
        )
        if found.finished:
            log.info("%s has %d of %d episodes.", out, len(found.finished), config.planned)
        progress = Progress(
            folder.path,
            config.planned,
            len(found.finished),
            found.scored,
            found.correct,
            found.tokens,
        )
        answering = Answering(
            agent, folder, plan.seed, scorer, chosen, spending, progress, on_progress
        )
        if found.pending:
            tell_of_default(agent)
            on_progress(progress)
            wait(answering.run(jobs))
            if answering.runner.stopped and spending.reached:
                log.warning("%s", spending.reached)
        if chosen:
            if not wait(judge_all(chosen, folder, on_progress)):
                log.warning("The judge could not score every answer. %s", chosen.trouble)
            write_scores(folder, scorer)
        return report(folder)


def _check_same_run(
    folder: RunFolder, held: Config, config: Config, found: planning.Survey
) -> None:
    if changed := differences(held, config):
        only_scoring = all(key.startswith(("scorer", "judge")) for key in changed)
        fix = "vps score changes a run's scorer" if only_scoring else "use another folder"
        raise InputError(f"{folder.path} holds another run: {explain(changed)}; {fix}.")
    matched = found.finished or found.cut_short
    if found.stale and (not matched or held.tasks.name != config.tasks.name):
        raise InputError(
            f"{folder.path} holds a run of other tasks: {min(found.stale)!r}, from "
            f"{held.tasks.name}, is not among these as it was asked; use another folder."
        )
    if held.agent["limits"] != config.agent["limits"]:
        log.info("The saved episodes ran under other limits: %s.", held.agent["limits"])
