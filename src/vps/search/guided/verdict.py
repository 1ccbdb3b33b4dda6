"""From what the hunts found to the evidence and the answer."""

import re
from collections.abc import Sequence

from vps.geometry import enclosing
from vps.images import Region, View
from vps.search.answers import letter, read_choice
from vps.search.conclusion import NO_SEARCH, Cited
from vps.search.guided.answering import Asker, Weighted, essentials
from vps.search.guided.hunt import Hunt
from vps.search.guided.positions import choose_position
from vps.search.guided.question import Question
from vps.search.guided.sightings import LEGIBLE, SURE, shares
from vps.search.state import PAGES_SHOWN, Search
from vps.search.wording import words

_DENIAL = r"\b(none|neither|no such|not (there|present|visible|shown|in the)|does ?n[o']t exist)\b"


async def conclude(
    asker: Asker, question: Question, hunts: Sequence[Hunt], whole: bool
) -> tuple[Cited, str]:
    """`whole` says that the overview shows all there is to see."""
    search = asker.search
    if not any(hunt.candidates for hunt in hunts):
        overviews = _overviews(search)
        return [(view.region, NO_SEARCH) for view in overviews], await asker.write(overviews)
    seen = [
        (region, hunt.thing or "what the question asks about")
        for hunt in hunts
        if hunt.found
        for region in (_groups(hunt) if hunt.every else [hunt.candidates[0].closest.place])
    ]
    if (whole and not question.positions) or (question.counts and hunts[0].prominent):
        return seen, await asker.write(_overviews(search))
    if answer := await _worked_out(asker, question, hunts):
        return seen, answer
    answer, source = await _asked(asker, question, hunts)
    if seen and source and question.reads:  # the text may lie beside the place of its bearer
        if source.region != search.page_of(source.region).whole:
            seen[0] = source.region, seen[0][1]
        else:
            seen.append((source.region, "the overview, in which the answer was read"))
    return seen, answer


async def _worked_out(asker: Asker, question: Question, hunts: Sequence[Hunt]) -> str | None:
    """The answer, if it follows from what was found and where."""
    options, first = asker.search.episode.options, hunts[0]
    if question.exists:
        return _as_option("yes" if first.found else "no", options)
    if question.counts:
        count, episode = await _count(asker, first), asker.search.episode
        partial = not first.exhausted or episode.unread_tiles or episode.unseen_pages
        return _as_option(f"at least {count}" if partial and not options else str(count), options)
    missing = [hunt.thing for hunt in hunts if not hunt.found]
    needed = missing and (question.positions or len(missing) == len(hunts))
    if needed and (answer := _absence(missing[0], options)):
        # Text is read well even where its bearer is not known, but another tag's would mislead.
        if question.reads and not options and not question.tagged:
            guess = await asker.write(_overviews(asker.search))
            return f"{answer} A guess from the whole picture: {guess}"
        return answer
    if question.positions and (answer := choose_position(question.positions, hunts)):
        return letter(options.index(answer)) if options else answer
    return None


async def _asked(
    asker: Asker, question: Question, hunts: Sequence[Hunt]
) -> tuple[str, View | None]:
    """The model's answer, and the one view that it came from, if there is such."""
    overviews = _overviews(asker.search)
    views = [pair for hunt in hunts for pair in _views(hunt, overviews, question.reads)]
    # The model finds text better than it finds things, where the overview has the pixels for it.
    worth_reading = overviews[0].shrink < LEGIBLE or not any(hunt.sure for hunt in hunts)
    if question.reads and worth_reading and not any(hunt.prominent for hunt in hunts):
        views.append((overviews[0], 1))
    if not asker.weighs:
        crops = [hunt.candidates[0].closest.view for hunt in hunts if hunt.candidates]
        if asker.search.models["main"].family.writes_json:
            crops = [crop for crop in crops if crop.region != overviews[0].region]
            return await asker.write([overviews[0], *dict.fromkeys(crops)]), None
        return await asker.write([max(views, key=lambda pair: pair[1])[0]]), None
    if asker.search.episode.options:
        return await asker.choose(views), None
    return await asker.read(views)


def _views(hunt: Hunt, overviews: list[View], reads: bool) -> Weighted:
    """The views that may hold the answer, each with how far to trust it."""
    weighted: list[tuple[View, float]] = []
    for candidate, chance in hunt.likely:
        seen, lead = candidate.views, candidate.views[0].lead
        if reads and lead and lead.source.odds > SURE:  # a crop may have cut the text
            seen = [lead.source, *seen]
        views = [sighting.view for sighting in seen]
        trust = shares([min(sighting.odds, SURE) / 2 for sighting in seen])
        if hunt.prominent:  # it may be large, and then only the overview shows all of it
            views[0] = overviews[0]
        if chance > 0.05 or not weighted:
            weighted += [(view, chance * share) for view, share in zip(views, trust, strict=True)]
    return weighted


def _groups(hunt: Hunt) -> list[Region]:
    """Where the things are. Crops that overlap are joined, so that each thing is in one region."""
    groups: list[Region] = []
    for region in (found.closest.view.region for found in hunt.candidates if found.confirmed):
        while touching := [group for group in groups if group.share_in(region)]:
            groups = [group for group in groups if group not in touching]
            region = region.at(enclosing(other.box for other in [region, *touching]))
        groups.append(region)
    return groups


async def _count(asker: Asker, hunt: Hunt) -> int:
    search, total = asker.search, 0
    for region in _groups(hunt):
        view = search.detail("main", region, search.models["main"].family.tile_pixels)
        said = words(await asker.write([view], options=[]))
        total += next((int(word) for word in said if word.isdecimal()), 1)
    return total


def _as_option(answer: str, options: Sequence[str]) -> str | None:
    return read_choice(answer, essentials(options)) if options else answer


def _absence(thing: str | None, options: Sequence[str]) -> str | None:
    """The answer that says the thing is not there, if one may be given."""
    if not options:
        return f"No {thing} was found." if thing else "It was not found."
    denial = rf"{_DENIAL}|\bno {re.escape(thing)}\b" if thing else _DENIAL
    return next((letter(i) for i, o in enumerate(options) if re.search(denial, o, re.I)), None)


def _overviews(search: Search) -> list[View]:
    return [search.overview(page) for page in list(search.pages.values())[:PAGES_SHOWN]]
