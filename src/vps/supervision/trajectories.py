"""`vps data trajectories`: successful episodes, as examples for the main role."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vps.background import wait
from vps.errors import InputError
from vps.evaluation.answering import OnProgress, silently
from vps.evaluation.config import Plan
from vps.evaluation.judging import by_rules
from vps.evaluation.lines import Line
from vps.evaluation.runner import Load, Runner
from vps.images import Picture, open_picture
from vps.models import Message, ToolCall, ToolSpec
from vps.search import Agent
from vps.search.episode import Episode
from vps.search.grid import grid_tool
from vps.search.pages import list_pages
from vps.search.zoom import zoom_tool
from vps.settings import Settings
from vps.supervision.episodes import EPISODES, Stored, held_run, roll_out
from vps.supervision.examples import Example, keep_source, write_examples
from vps.supervision.grounding import crops_and_overview, flaw, grounds_of, kinds, reported_tiles
from vps.supervision.manifest import Dropped, Manifest, Setup
from vps.supervision.script import play
from vps.supervision.split import VALIDATION_SHARE, with_splits
from vps.supervision.steps import Made, run_step
from vps.supervision.student import Student, student_agent
from vps.supervision.teachers import Recipe, exact_script, guided_script, teaching
from vps.tasks import Task, load_tasks

UNSEEN = "the evidence was not legible in what the student sees"


def make_trajectories(
    source: str | Path,
    out: Path,
    student: Settings,
    teacher: Agent | Path | None = None,
    recipe: Recipe | None = None,
    *,
    limit: int | None = None,
    validation: float = VALIDATION_SHARE,
    on_progress: OnProgress = silently,
) -> Manifest:
    """`teacher` is an agent to run, or a guided run's folder; without one, gold boxes teach."""
    agent, recipe = _student(student), recipe or Recipe()
    folder, described, shuffle_seed = out / EPISODES, None, 0
    if isinstance(teacher, Agent):
        teacher = wait(teaching(teacher, agent))
        described = teacher.describe()
    elif teacher:
        folder, held = held_run(teacher)
        described, shuffle_seed = held.agent, held.plan.shuffle_seed
        if described["strategy"] != "guided":
            raise InputError(f"{folder} is no guided run, so it cannot be restaged; use --teacher.")
    count = recipe.count(described["strategy"] if described else None)
    tasks = with_splits(load_tasks(source, seed=shuffle_seed), validation, limit)
    options = recipe.model_dump(exclude={"replicates"})
    setup = Setup(
        step="trajectories",
        options=options | {"repeats": count, "validation": validation},
        models={"teacher": described or "exact"},
        student=Student.of(agent),
    )
    if isinstance(teacher, Agent):
        answered = {task.id for task in tasks if task.answer is not None}
        plan = Plan(replicates=count, seed=recipe.seed)
        roll_out(source, tasks, answered, out, setup, teacher, plan, on_progress)
    stored = Stored(folder) if teacher else None
    return run_step(
        out,
        setup,
        tasks,
        _Export(agent, recipe, count, stored, out).task,
        Example,
        lambda rows: write_examples(out, rows),
        runner=Runner(4),
        drawn_from=stored.digest if stored else lambda _: b"",
        on_progress=on_progress,
    )


def _student(settings: Settings) -> Agent:
    if (
        settings.strategy not in (None, "grid")
        or settings.thorough
        or settings.fields
        or settings.forced_grid
    ):
        raise InputError(
            "Trajectories teach the plain grid strategy; leave strategy, thorough, forced_grid "
            "and schema out of the student's settings."
        )
    return student_agent(settings.model_copy(update={"reading": "json"}))


@dataclass
class _Export:
    student: Agent
    recipe: Recipe
    count: int
    stored: Stored | None
    out: Path

    async def task(self, task: Task, load: Load) -> Made[Example]:
        count, settings = self.count, self.student.settings
        made = Made[Example](considered=count)
        if task.answer is None:
            reason = "the task has no gold answer"
            made.dropped = [Dropped(id=f"{task.id}/{n + 1}", reason=reason) for n in range(count)]
            return made
        picture = await open_picture(
            task.image, pages=settings.pages, dpi=settings.dpi, decode=False
        )
        with picture:
            lines: Sequence[Line | None] = [None] * count
            if self.stored:
                lines = self.stored.of(task, picture.source.sha256, count)
            for repeat, line in enumerate(lines, 1):
                name = f"{task.id}/{repeat}"
                episode = await self._judged(task, picture, repeat, line)
                if isinstance(episode, str):
                    category = task.category or ""
                    made.dropped.append(Dropped(id=name, reason=episode, detail=category))
                    continue
                messages = self._portable(episode.messages)
                if any(row.messages == messages for row in made.rows):
                    made.dropped.append(Dropped(id=name, reason="it repeats a kept episode"))
                    continue
                example = Example(
                    id=name,
                    task=task.id,
                    split=task.extra["split"],
                    sources=[await keep_source(picture, self.out)],
                    role="main",
                    messages=messages,
                    tools=await self._tools(picture),
                )
                made.rows.append(example)
                for kind, taught in kinds(episode).items():
                    made.counts[kind] = made.counts.get(kind, 0) + taught
        return made

    async def _judged(
        self, task: Task, picture: Picture, repeat: int, line: Line | None
    ) -> Episode | str:
        """The episode as the student would live it, or why there is none to learn from."""
        if line and line.status != "answered":
            return "the teacher gave no answer"
        if line and not line.correct:
            return "the answer was wrong"
        one_page = len(picture.source.pages) == 1  # a gold box names no page
        grounds = grounds_of(task) if one_page else None
        if line and line.episode.strategy == "grid":
            episode, cited = line.episode, bool(task.boxes)
            views = crops_and_overview(episode) + reported_tiles(episode)
            if not grounds and not episode.outcome.evidence:
                return "the teacher saw no evidence"
        elif not one_page:
            return "the task has several pages"
        else:
            if line:
                script = guided_script(task, line.episode, self.recipe)
            else:
                script = exact_script(task, self.recipe, repeat)
            if isinstance(script, str):
                return script
            episode = await play(self.student, task, picture, script, self.recipe.decimals)
            grounds, views, cited = script.grounds, crops_and_overview(episode), bool(script.cited)
        if reason := flaw(episode, self.student.main):
            return reason
        if grounds and not (grounds.shown_in(views) and (cited or episode.steps)):
            return UNSEEN
        if not line and not by_rules(task, episode.outcome.reply).correct:
            return "the gold answer does not read back as right"
        return episode

    async def _tools(self, picture: Picture) -> list[ToolSpec]:
        search = self.student.begin("", pictures=[picture], pages=await list_pages([picture], ""))
        own = [ToolSpec(**spec) for spec in self.student.describe()["tools"]]
        return [grid_tool(search).spec, zoom_tool(search).spec, *own]

    def _portable(self, messages: Sequence[Message]) -> list[Message]:
        """Without a provider's ids and signatures, or thoughts that the student will not have."""
        thinks = self.student.main.settings.thinking
        calls = iter(range(1, len(messages) + 1))
        ids: dict[str | None, str] = {}
        portable = []
        for message in messages:
            ids |= {call.id: f"call{next(calls)}" for call in message.calls}
            changes: dict[str, object] = {
                "calls": tuple(
                    ToolCall(id=ids[call.id], name=call.name, arguments=call.arguments)
                    for call in message.calls
                ),
                "call_id": ids.get(message.call_id),
                "reasoning": message.reasoning if thinks else "",
                "extra": {},
            }
            portable.append(message.model_copy(update=changes))
        return portable
