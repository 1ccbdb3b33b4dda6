"""Search many files, or go on with the run that a folder holds."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from vps.errors import InputError, Outage
from vps.evaluation import Progress
from vps.evaluation.estimating import Estimate, Question, estimate, tell_of_default
from vps.evaluation.pacing import follower, runner_for
from vps.evaluation.runner import Load
from vps.evaluation.unfinished import Calls
from vps.finding.files import File, list_files
from vps.finding.folder import Config, FindFolder
from vps.finding.outputs import cut_missing_crops, save_crops, write_outputs
from vps.finding.records import COLUMNS, Findings, Found, Searched, Unread
from vps.images import Picture, open_picture
from vps.images.camera import camera_position
from vps.models import Usage
from vps.models.messages import whole_characters
from vps.search import Agent, Episode
from vps.search.episode import Event, ModelCall
from vps.search.finding.scale import scored_size
from vps.search.spending import cost_of
from vps.storage import locked, sha256_of

log = logging.getLogger(__name__)

Paths = Iterable[str | Path]


async def find_all(
    agent: Agent,
    paths: Paths,
    what: str,
    out: str | Path | None,
    allowed: Callable[[Path], bool],
    on_progress: Callable[[Progress], None],
) -> Findings:
    _check(agent, what)
    files, unlisted = await asyncio.to_thread(list_files, paths, allowed)
    folder = None if out is None else FindFolder(out)
    with locked(folder.path) if folder else nullcontext():
        await agent.prepare()
        run = _Run(agent, what, folder, on_progress)
        if folder:
            folder.begin(Config(what=what, agent=agent.describe()))
        await run.search(files)
        findings = run.findings(files, unlisted)
        if folder:
            searched = [(file, line) for file in files if (line := run.lines.get(file))]
            fields = list(agent.fields.properties) if agent.fields else []
            await asyncio.to_thread(write_outputs, folder, findings, searched, fields)
    return findings


async def estimate_finding(
    agent: Agent, paths: Paths, what: str, out: str | Path | None
) -> Estimate:
    _check(agent, what)
    files, unlisted = list_files(paths, lambda _: True)
    saved = {}
    if out is not None and (held := (folder := FindFolder(out)).held_config()):
        with suppress(Outage):  # or the settings stay unresolved, and cannot be compared
            await agent.prepare(probing=False)
            probed = {"reading": held.agent["reading"]}
            folder.check(Config(what=what, agent=agent.describe() | probed))
        saved = _saved(folder, files) if held.what == what else {}
    found = await estimate(agent, (Question(file.path, what) for file in _left(files, saved)))
    found.unopened += map(str, unlisted)
    return found


def _check(agent: Agent, what: str) -> None:
    if not what.strip():
        raise InputError("Say what to find, such as 'damaged insulator'.")
    if whole_characters(what) != what:
        raise InputError("What to find is not valid text; write it in UTF-8.")
    if agent.fields and (taken := agent.fields.properties.keys() & {"box", *COLUMNS}):
        raise InputError(f"Every object has a {min(taken)} already; rename it in the schema.")


def _tell_of_size(agent: Agent) -> None:
    """A reader that only scores cannot estimate it, and misses much that is far smaller."""
    if agent.settings.reading == "score" and not agent.settings.size:
        log.warning(
            "This reader looks for things about %d pixels long; for others, give --size.",
            scored_size(agent.begin(""), None),
        )


def _saved(
    folder: FindFolder, files: Sequence[File], each: Callable[[Episode], None] = lambda _: None
) -> dict[File, Searched]:
    """The latest line of each file that is still as it was."""
    latest = {}
    for line in folder.pictures:
        if line.episode and not line.unread:  # the calls of the others are among the unfinished
            each(line.episode)
        latest[line.path] = line.model_copy(update={"episode": None})
    pairs = ((file, latest.get(file.path.as_uri())) for file in files)
    return {file: line for file, line in pairs if line and _is_unchanged(file, line)}


def _is_unchanged(file: File, line: Searched) -> bool:
    if file.stamp == line.stamp:
        return True
    with suppress(InputError):
        return sha256_of(file.path) == line.sha256
    return False


def _left(files: Sequence[File], saved: dict[File, Searched]) -> list[File]:
    """Those that met trouble go last, or they could stop every sitting at the same place."""
    troubled = [file for file in files if file in saved and saved[file].unread]
    return [file for file in files if file not in saved] + troubled


class _Run:
    def __init__(
        self,
        agent: Agent,
        what: str,
        folder: FindFolder | None,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._agent, self._what, self._folder = agent, what, folder
        self._on_progress, self._started = on_progress, time.monotonic()
        self._spending = agent.spending()
        self._runner = runner_for(agent)
        self._unopened: dict[File, str] = {}
        self._outage: str | None = None
        self._planned = self._done = 0
        self.lines: dict[File, Searched] = {}

    async def search(self, files: Sequence[File]) -> None:
        if self._folder:
            self._charge(self._folder.unfinished)
            self.lines = await asyncio.to_thread(
                _saved, self._folder, files, lambda episode: self._charge(episode.calls)
            )
            await cut_missing_crops(self._folder, self.lines)
        left = _left(files, self.lines)
        self._planned, self._done = len(files), len(files) - len(left)
        if self._done:
            log.info("%d of %d files are already searched.", self._done, len(files))
        if left:
            tell_of_default(self._agent)
            _tell_of_size(self._agent)
            self._tell()
            await self._runner.run(left, self._search_file)

    def findings(self, files: Sequence[File], unlisted: list[Unread]) -> Findings:
        objects, unread, models = [], list(unlisted), self._agent.models
        usage = dict.fromkeys(models, Usage())
        for file in files:
            if line := self.lines.get(file):
                objects += [o.model_copy(update={"file": file.name}) for o in line.objects]
                unread += [gap.model_copy(update={"file": file.name}) for gap in line.unread]
                if line.animated:
                    unread.append(Unread(file=file.name, reason="Only its first frame was read."))
                usage = {role: usage[role] + line.usage[role] for role in usage}
            else:
                reason = self._unopened.get(file, "The run stopped before it.")
                unread.append(Unread(file=file.name, reason=reason))
        stopped = self._runner.stopped and unread
        return Findings(
            what=self._what,
            objects=objects,
            unread=unread,
            files=len(files) + len(unlisted),
            stopped=(self._spending.reached or self._outage) if stopped else None,
            models={role: model.name for role, model in models.items()},
            usage=usage,
            cost=cost_of((model, usage[role]) for role, model in models.items()),
            seconds=time.monotonic() - self._started,
            out=self._folder.path if self._folder else None,
        )

    async def _search_file(self, file: File, load: Load) -> bool | None:
        """Whether the servers were up, or None if none was tried."""
        settings, stamp = self._agent.settings, file.stamp
        try:
            picture = await open_picture(file.path, pages=settings.pages, dpi=settings.dpi)
        except InputError as error:
            self._unopened[file], self._done = str(error), self._done + 1
            return None
        with picture:
            load.hold(picture)
            self._runner.look_again()
            calls = self._folder.unfinished.of(file.path.as_uri()) if self._folder else None
            episode = await self._search_picture(picture, load, calls)
            line = await _line(file, stamp, episode)
            if self._folder and calls:
                await save_crops(self._folder, picture, line, self.lines.get(file))
                self._folder.pictures.append(line)
                _keep_what_is_sound(calls, episode)
        self.lines[file] = line.model_copy(update={"episode": None})
        self._done += 1
        self._tell()
        self._runner.stopped |= episode.outcome.stop == "budget"
        if episode.outcome.stop != "outage" or any(call.reply for call in episode.calls):
            return True
        self._outage = episode.outcome.reason
        return False

    async def _search_picture(self, picture: Picture, load: Load, calls: Calls | None) -> Episode:
        follow = follower(self._agent, self._runner, load, calls)

        def on_event(event: Event) -> None:
            follow(event)
            if isinstance(event, ModelCall):
                self._tell()

        earlier = calls.earlier if calls else []
        return await self._agent.run(
            self._what, [picture], on_event=on_event, spending=self._spending, earlier=earlier
        )

    def _charge(self, calls: Iterable[ModelCall]) -> None:
        self._spending.charge_calls(self._agent.models, calls)

    def _tell(self) -> None:
        self._on_progress(
            Progress(Path(), self._planned, self._done, tokens=self._spending.spent.tokens)
        )


async def _line(file: File, stamp: str, episode: Episode) -> Searched:
    (source,), outcome = episode.sources, episode.outcome
    camera = await asyncio.to_thread(camera_position, file.path) if outcome.evidence else None
    things = sorted(outcome.evidence, key=lambda thing: (thing.page, thing.box.y1, thing.box.x1))
    unread = [
        Unread(file=file.name, page=gap.page, box=gap.box, reason=gap.note)
        for gap in outcome.unread
    ]
    if outcome.status != "answered" and not unread:
        unread = [Unread(file=file.name, reason=str(outcome.reason))]
    return Searched(
        path=file.path.as_uri(),
        stamp=stamp,
        sha256=source.sha256,
        pages=source.pages,
        dpi=source.dpi,
        animated=source.animated,
        objects=[Found(file=file.name, camera=camera, **dict(thing)) for thing in things],
        unread=unread,
        usage=episode.usage,
        episode=None if unread else episode,
    )


def _keep_what_is_sound(calls: Calls, episode: Episode) -> None:
    """A finished file needs its calls no more. Another is asked again only where it failed."""
    if episode.outcome.status == "answered":
        calls.forget()
        return
    steps = episode.steps
    failed = {tile.view.region for step in steps for tile in step.tiles if tile.error}
    failed |= {step.region for step in steps if step.failed and step.region}
    calls.replace(
        call.model_copy(update={"error": "Not usable."})
        if any(view.region in failed for view in call.messages[0].views)
        else call
        for call in calls
    )
