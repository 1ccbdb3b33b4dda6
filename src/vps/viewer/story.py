"""A story is an Episode arranged for the front end: turn by turn, and with no file paths."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from vps.images import Source, View
from vps.models import Message, ToolCall
from vps.search.episode import Episode, Event, GridStarted, Outcome, Role, Step, Tile

Story = dict[str, Any]  # holds records; pydantic's `to_json` writes it


class Sight:
    """The views that one role's model was really shown."""

    def __init__(self, episode: Episode, role: Role) -> None:
        answered = (call for call in episode.calls if call.role == role and call.reply)
        self.views = dict.fromkeys(v for c in answered for m in c.messages for v in m.views)
        self._by_region = {view.region: view for view in self.views}

    def as_seen(self, view: View) -> View:
        """A view that did not fit the context was sent again, smaller."""
        return view if view in self.views else self._by_region.get(view.region, view)


def tell(episode: Episode) -> Story:
    outcome = episode.outcome
    return _so_far(episode, episode.steps) | {
        "outcome": dict(outcome, status=outcome.status),
        "transcript": list(_transcript(episode)),
        "unread_tiles": episode.unread_tiles,
        "unseen_pages": len(episode.unseen_pages),
        "seconds": episode.seconds,
        "cost": episode.cost,
    }


def describe(source: Source) -> dict[str, Any]:
    return source.model_dump(include={"id", "name", "pages", "dpi"})


class Unfolding:
    """Follows a running search, whose grids become steps only when all their readers are done."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self._reading: list[Step] = []
        self._places: dict[View, list[tuple[Step, int]]] = {}

    def record(self, event: Event) -> None:
        self._episode.record(event)
        match event:
            case GridStarted():
                call = ToolCall(id="", name="grid_search", arguments="")
                step = Step(turn=-1, call=call, tiles=[Tile(id="", view=v) for v in event.views])
                self._reading.append(step)
                for index, view in enumerate(event.views):
                    self._places.setdefault(view, []).append((step, index))
            case Tile() if self._places.get(event.view):
                step, index = self._places[event.view].pop(0)
                step.tiles[index] = event
            case Step() | Outcome():
                self._reading, self._places = [], {}

    def tell(self) -> Story:
        return _so_far(self._episode, self._episode.steps + self._reading)


def _so_far(episode: Episode, steps: Sequence[Step]) -> Story:
    main, readers = Sight(episode, "main"), Sight(episode, "reader")
    sizes = {source.id: source.pages for source in episode.sources}
    crops = {main.as_seen(view) for step in steps for view in step.views}
    others = [view for view in main.views if view not in crops]
    whole = [v for v in others if v.region.box == sizes[v.region.source][v.region.page].box]
    return {
        "question": episode.question,
        "options": episode.options,
        "strategy": episode.strategy,
        "models": episode.models,
        "usage": episode.usage,
        "scored": any(call.continuations for call in episode.calls if call.role == "reader"),
        "sources": list(map(describe, episode.sources)),
        "overviews": whole,
        "turns": list(_turns(episode.messages, steps, main, readers)),
        "last_looks": [view for view in others if view not in whole],  # crops that no tool made
    }


def _turns(
    messages: Sequence[Message], steps: Sequence[Step], main: Sight, readers: Sight
) -> Iterator[dict[str, Any]]:
    askers = [message for message in messages if message.calls]
    calls = [call for message in askers for call in message.calls]
    # A thorough sweep shares its turn's number, but no message asked for it.
    for _, group in groupby(steps, key=lambda step: (step.turn, step.call in calls)):
        own = list(group)
        asker = next((message for message in askers if own[0].call in message.calls), None)
        if asker:
            askers.remove(asker)
        yield {
            "said": asker.text if asker else "",
            "reasoning": asker.reasoning if asker else "",
            "steps": [_step(step, main, readers) for step in own],
        }


def _step(step: Step, main: Sight, readers: Sight) -> dict[str, Any]:
    views = [main.as_seen(view) for view in step.views]
    return step.model_dump(include={"region", "query", "text", "failed", "remembered"}) | {
        "tool": step.call.name,
        "arguments": step.call.arguments,
        "tiles": [dict(tile, view=readers.as_seen(tile.view)) for tile in step.tiles],
        "views": views,
        "shown": all(view in main.views for view in views),
    }


def _transcript(episode: Episode) -> Iterator[dict[str, Any]]:
    """What the main model read and wrote. What a call repeats of the one before is left out."""
    before: list[Message] = []
    for call in episode.calls:
        if call.role != "main":
            continue
        yield from (_said(message) for message in call.messages if message not in before)
        before = list(call.messages)
        if not call.reply:
            yield {"role": "error", "parts": [call.error]}
        elif call.continuations:
            scores = zip(call.continuations, call.reply.scores, strict=True)
            lines = (f"{text.strip()}: {score:.2f}" for text, score in scores)
            yield {"role": "log-probabilities", "parts": ["\n".join(lines)]}
        else:
            before.append(call.reply.message)
            yield _said(call.reply.message)


def _said(message: Message) -> dict[str, Any]:
    calls = (f"{call.name} {call.arguments}" for call in message.calls)
    parts = [message.reasoning, *message.parts, *calls]
    return {"role": message.role, "parts": [part for part in parts if part]}
