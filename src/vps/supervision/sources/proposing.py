"""Boxes for a task that has none: a search proposes them, and each is checked on its crop."""

from collections import Counter
from pathlib import Path
from typing import Any

from vps.background import wait
from vps.errors import InputError, ModelFailure, Outage
from vps.evaluation.judging import Judge, by_rules
from vps.evaluation.lines import Verdict
from vps.evaluation.pacing import follower
from vps.evaluation.runner import Load, Runner
from vps.geometry import Box
from vps.images import open_picture
from vps.search import Agent
from vps.search.episode import Episode, Tile
from vps.search.finding.scale import crop_around
from vps.search.readers import read_tile
from vps.search.spending import CapReached
from vps.search.state import Search, together
from vps.storage import Journal
from vps.supervision.paying import Ledger, lowest_caps
from vps.tasks import Task

MOST_BOXES = 4
LARGEST_SHARE = 0.5  # of the image; a larger box locates nothing

Proposal = tuple[list[Box] | str, Counter[str]]  # the boxes or why there are none, and counts


class Proposer:
    """Neither the search nor the check is told the answer, so that agreeing with it is evidence."""

    def __init__(self, agent: Agent, out: Path) -> None:
        if agent.settings.strategy == "find":
            raise InputError("A teacher must answer questions; choose another strategy than find.")
        self.agent = agent
        # A tile reader's prompt on the main model, which has then not seen the whole image.
        plain = agent.settings.model_copy(update={"strategy": "grid", "tools": []})
        self._checker = Agent(plain, main=agent.main, reader=agent.main)
        self._judge = Judge(agent.main, agent.settings, Journal(out / ".verdicts.jsonl", Verdict))
        wait(agent.prepare())
        wait(self._checker.prepare())
        self.runner = Runner(agent.main.concurrency)
        models = [agent.main, *[agent.reader] * agent.has_readers]
        self._ledger = self._judge.spending = Ledger(out, lowest_caps(agent.settings), models)

    def describe(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The models by part, and the prompts."""
        settings = self.agent.describe()
        prompts = settings.pop("prompts") | {"judge": self._judge.describe()["prompt"]}
        return {"teacher": settings}, prompts

    async def propose(self, task: Task, load: Load) -> Proposal:
        with await open_picture(task.image, pages="1", dpi=self.agent.settings.dpi) as picture:
            load.hold(picture)
            with self._ledger.calls(task.id) as calls:
                episode = await self.agent.run(
                    task.question,
                    [picture],
                    options=task.options,
                    on_event=follower(self.agent, self.runner, load, calls),
                    spending=self._ledger,
                    earlier=calls.earlier,
                )
                _raise_unless_fair(episode)
                search = await self._ledger.begin(self._checker, task, picture, calls)
                return await self._checked(task, episode, search)

    async def _checked(self, task: Task, episode: Episode, search: Search) -> Proposal:
        search.budget.lift()
        largest = LARGEST_SHARE * search.pages[1].whole.box.area
        proposed = [e.box for e in episode.outcome.evidence if e.box.area <= largest][:MOST_BOXES]
        checks = await together(self._check(task, episode, search, box) for box in proposed)
        boxes: list[Box] = []
        for box in checks:
            if isinstance(box, Box) and all(box.iou(other) < 0.5 for other in boxes):
                boxes.append(box)
        failures = [check for check in checks if isinstance(check, str)]
        counts = Counter({"boxes proposed": len(proposed), "boxes rejected": len(failures)})
        return boxes or next(iter(failures), "the teacher proposed no box"), +counts

    async def _check(self, task: Task, episode: Episode, search: Search, box: Box) -> Box | str:
        """The box as the check saw it, or what is wrong with it."""
        page = search.pages[1].whole
        view = search.detail("reader", page.at(crop_around(box, page.box)), search.tile_pixels)
        # A model that only scores can say whether a thing is there, but not what a question needs.
        scores = search.settings.reading == "score"
        sought = [step.query for step in episode.steps if step.query and scores]
        queries: list[str | None] = [*dict.fromkeys(sought)] or [None]
        records = await together(read_tile(search, Tile(id="crop", view=view), q) for q in queries)
        record = max(records, key=lambda record: record.confidence)
        if not record.useful:
            return "the crop does not show what is asked about"
        # A crop may hold only one of two things compared, and a scoring reader gives no answer.
        reply = record.candidate_answer if len(episode.outcome.evidence) == 1 else None
        if not reply and episode.outcome.status == "answered":
            reply = episode.outcome.reply
        if not await self._is_right(task, reply or None):
            return "the answer read from the box is wrong"
        seen = None if scores else record.bbox
        if seen and not seen.intersection(box):
            return "the evidence lies beside the box"
        return seen or box

    async def _is_right(self, task: Task, reply: str | None) -> bool:
        """Rules know no synonyms, so free text that they reject goes to the model."""
        if by_rules(task, reply).correct:
            return True
        if task.options or not self.agent.main.family.writes_json:
            return False
        if (score := await self._judge.judge(task, reply)) is None:
            raise (CapReached if self._ledger.reached else ModelFailure)(str(self._judge.trouble))
        return score.correct


def _raise_unless_fair(episode: Episode) -> None:
    """A task is dropped only after a whole search, and not because a tile met an outage."""
    outcome = episode.outcome
    if outcome.stop == "budget":
        raise CapReached(str(outcome.reason))
    lost = next((call.error for call in episode.calls if call.outage), None)
    if lost or outcome.stop == "outage":
        raise Outage(str(lost or outcome.reason))
    if outcome.status == "failed":
        raise ModelFailure(str(outcome.reason))
