"""The guided strategy: a fixed procedure over the same two tools."""

import json

from vps.models import Message, Reply, ToolCall
from vps.search.report import place
from vps.search.state import Search


class GuidedController:
    def __init__(self, search: Search) -> None:
        self._search = search

    async def act(self, may_call: bool) -> Reply:
        search = self._search
        steps = search.episode.steps
        if not steps:
            return self._call("grid_search", n=4)
        if len(steps) == 1:
            best = max(steps[0].tiles, key=lambda t: t.record.confidence if t.record else -1).view
            box = search.coordinates(search.page_of(best.region)).write(best.region.box)
            return self._call("zoom_in", boxes=[box])
        (crop,) = steps[1].views
        question = Message(role="user", parts=(crop, search.prompt("short_answer")))
        reply = await search.call("main", [question], max_tokens=32, temperature=0)
        text = f"Evidence: {place(search, crop.region)} the best tile\n{reply.message.text}"
        return Reply(message=Message(role="assistant", parts=(text,)))

    def _call(self, name: str, **arguments: object) -> Reply:
        call = ToolCall(id=f"call{self._search.turn}", name=name, arguments=json.dumps(arguments))
        return Reply(message=Message(role="assistant", calls=(call,)))
