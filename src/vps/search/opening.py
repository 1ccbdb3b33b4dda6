"""How a search begins: instructions, earlier turns, the overview and the question."""

from collections.abc import Sequence

from vps.images import View
from vps.models import Message
from vps.search.pages import ranges
from vps.search.state import PAGES_SHOWN, Search

MATCHES_NAMED = 10


def opening(search: Search, history: Sequence[Message]) -> list[Message]:
    """At most one system message, first, and the question last."""
    pages, strategy = list(search.pages.values()), search.episode.strategy
    shown, hidden = pages[:PAGES_SHOWN], pages[PAGES_SHOWN:]
    system = [message.text for message in history if message.role == "system"]
    parts: list[str | View] = []
    if strategy == "direct" and not search.models["main"].family.writes_json:
        # A model too small to follow a format does best with the bare question.
        parts += [*map(search.overview, shown), search.prompt("short_answer")]
    else:
        frame = search.coordinates(pages[0]).describe()
        system.append(search.prompt("grid" if strategy == "guided" else strategy, frame=frame))
        for page in shown:
            view = search.overview(page)
            facts = {"size": page.whole.box.size, "shown": view.size, "shrink": view.shrink}
            caption = search.prompt(
                "overview", number=page.number, name=page.name, frame=search.frame("main"), **facts
            )
            parts += [caption, view]
        if hidden:
            matches = [page.number for page in hidden[:MATCHES_NAMED] if page.match]
            numbers = ranges(page.number for page in hidden)
            parts.append(search.prompt("other_pages", pages=numbers, matches=matches))
        parts.append(search.prompt("question"))
    return [
        *([Message(role="system", parts=("\n\n".join(system),))] if system else []),
        *(message for message in history if message.role != "system"),
        Message(role="user", parts=tuple(parts)),
    ]
