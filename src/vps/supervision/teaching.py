"""Models that label a tile: a teacher with the box as a hint, and a verifier without it."""

from random import Random
from typing import NamedTuple

from vps.errors import ModelFailure
from vps.geometry import Coordinates, enclosing
from vps.images import View
from vps.models import Message
from vps.search.answers import read_choice
from vps.search.episode import Record, Tile
from vps.search.readers import SCHEMA, parse_record, read_tile, reader_parts
from vps.search.scoring import score_tile
from vps.search.state import Search
from vps.search.wording import words
from vps.search.writing import write_json
from vps.supervision.derive import WHOLE, coverage, legible, shows
from vps.supervision.examples import LabelledTile
from vps.supervision.hints import hint_for, mentions_hint, rewrite, without_mentions
from vps.supervision.manifest import Dropped
from vps.tasks import Task, score_by_rules


class Panel(NamedTuple):
    """The models' searches for one task, through which they are called."""

    task: Task
    teacher: Search | None
    verifier: Search
    sample: float  # the share of unremarkable labels to recheck
    seed: int


async def review(panel: Panel, tile: LabelledTile) -> tuple[LabelledTile, Dropped | None]:
    """`tile` with its final label, and why it is dropped if it is. An Outage is raised."""

    def dropped(reason: str, detail: str = "") -> tuple[LabelledTile, Dropped]:
        return tile, Dropped(id=tile.id, reason=reason, detail=detail)

    if teacher := panel.teacher:
        try:
            record = await _teach(teacher, tile)
        except ModelFailure as error:
            return dropped("the teacher gave no record", str(error))
        tile = tile.model_copy(update={"record": record, "labeller": teacher.models["reader"].name})
        if fault := _fault(panel.task, tile):
            return dropped(fault, record.model_dump_json())
        if record.useful and tile.candidate == "zero-overlap" and _echoes(teacher, panel.verifier):
            return dropped("a zero-overlap positive by a scoring teacher needs another verifier")
    if why := _why_recheck(panel, tile):
        tile = _noted(tile, f"rechecked: {why}")
        try:
            if objection := await _verify(panel.verifier, panel.task, tile):
                return dropped(objection, why)
        except ModelFailure as error:
            return dropped("the verifier gave no record", str(error))
    if teacher and mentions_hint(tile.record.evidence, tile):
        text = await rewrite(teacher, tile)
        tile = _noted(tile, "rewritten: by the teacher" if text else "rewritten: by the fallback")
        tile.record = tile.record.model_copy(update={"evidence": text or without_mentions(tile)})
    return tile, None


async def _teach(search: Search, tile: LabelledTile) -> Record:
    if search.settings.reading == "score":
        record = await _score_with_hint(search, tile)
        return record.model_copy(update={"evidence": record.evidence if tile.query else ""})

    def parts(view: View, coordinates: Coordinates) -> list[str | View]:
        asked = reader_parts(search, tile.tile_id, tile.query, view, coordinates)
        return [*asked, hint_for(tile, coordinates)]

    return await write_json(search, "reader", _view(search, tile), parts, SCHEMA, parse_record)


async def _score_with_hint(search: Search, tile: LabelledTile) -> Record:
    """A model that only scores can read no box, so it is shown the hinted part of the tile."""
    region = tile.view.region
    parts = [part for box in tile.targets if (part := box.intersection(region.box))]
    if not parts:
        return await score_tile(search, _view(search, tile), tile.query)
    box = enclosing(parts)
    side = max(1.5 * max(box.size), min(region.box.size) / 4)
    crop = search.detail("reader", region.at(box.grown(side, side, region.box)), search.tile_pixels)
    record = await score_tile(search, crop, tile.query)
    return record.model_copy(update={"bbox": box if record.useful else None})


def _view(search: Search, tile: LabelledTile) -> View:
    """The tile in no more pixels than the student gets, so that the label claims no more."""
    return search.detail("reader", tile.view.region, min(tile.view.size.area, search.tile_pixels))


def _fault(task: Task, tile: LabelledTile) -> str | None:
    """What the task itself shows to be wrong with a teacher's label."""
    record = tile.record
    if answer := record.candidate_answer:
        if not record.useful:
            return "the teacher answered from a tile that it called useless"
        if mentions_hint(answer, tile):
            return "the teacher's answer mentions the hint"
        if task.answer is not None and not score_by_rules(task, answer).correct:
            return "the teacher's answer is not the gold answer"
    if tile.query and not record.useful and tile.candidate != "zero-overlap":
        return "the teacher missed an instance of the subject"
    return None


def _echoes(teacher: Search, verifier: Search) -> bool:
    """Without a target to crop, a scoring teacher had no hint, and would only repeat itself."""
    return teacher.settings.reading == "score" and verifier.episode.models == teacher.episode.models


def _why_recheck(panel: Panel, tile: LabelledTile) -> str | None:
    record, view = tile.record, tile.view
    shown = [box for box in tile.targets if shows(view, box)]
    if record.useful:
        if tile.candidate == "zero-overlap":
            return "zero-overlap positive"
        covered = min((coverage(view.region.box, box) for box in tile.boxes), default=0)
        if record.candidate_answer and covered < WHOLE:
            return "answer from low coverage"
        on_target = record.bbox and any(map(record.bbox.intersection, shown))
        strained = record.candidate_answer and not all(legible(box, view) for box in tile.boxes)
        hinted = mentions_hint(record.evidence, tile)
        if not on_target or strained or hinted or record.confidence < 0.5:
            return "suspicious positive"
    elif shown:
        return "suspicious negative"
    return "random sample" if Random(f"{panel.seed} {tile.id}").random() < panel.sample else None


async def _verify(search: Search, task: Task, tile: LabelledTile) -> str | None:
    """The verifier's objection. It reads the tile as any reader would, and sees no label."""
    view, label = _view(search, tile), tile.record
    own = await read_tile(search, Tile(id=tile.tile_id, view=view), tile.query)
    if own.useful != label.useful:
        return f"the verifier found the tile {'useful' if own.useful else 'useless'}"
    if not label.candidate_answer:
        return None
    answer = own.candidate_answer
    if search.settings.reading == "score":  # such a record never holds an answer
        question = Message(role="user", parts=(view, search.prompt("short_answer")))
        answer = (await search.call("reader", [question], max_tokens=32)).message.text
    if task.answer is None:
        agrees = _meaning(answer or "", task) == _meaning(label.candidate_answer, task)
    else:
        agrees = score_by_rules(task, answer or "").correct
    return None if agrees else "the verifier did not see the answer"


def _meaning(answer: str, task: Task) -> str | list[str]:
    return (task.options and read_choice(answer, task.options)) or words(answer)


def _noted(tile: LabelledTile, check: str) -> LabelledTile:
    return tile.model_copy(update={"checks": [*tile.checks, check]})
