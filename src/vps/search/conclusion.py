"""From the main model's last words to an answer, and the regions that it rests on."""

import re
from contextlib import suppress

from vps.geometry import enclosing
from vps.images import Region
from vps.search.answers import letter, read_choice, stated_answer
from vps.search.episode import Evidence, Outcome, Record
from vps.search.state import Search

_EVIDENCE_LINE = re.compile(r"^[ \t>*_#-]*evidence[ \d*_]*:[ *_]*(.*)$", re.I | re.M)
_CITATION = re.compile(r"(?:page\s*(\d{1,6})\W{0,4}?)?[\[(]+([-\d.,\s]{7,200})[\])]+", re.I)
_NONE = re.compile(r"\W*(none|nothing|not|n/a|no(?= [a-z]))\b", re.I)


def read_answer(search: Search, reply: str) -> Outcome:
    words, options = without_evidence(reply), search.episode.options
    choice = read_choice(words, options) if options else None
    by_letter = {letter(index): option for index, option in enumerate(options)}
    return Outcome(
        stop="answered",
        reply=reply,
        answer=by_letter[choice] if choice else stated_answer(words),
        choice=choice,
        evidence=_distinct(_evidence(search, reply)),
    )


def without_evidence(reply: str) -> str:
    return _EVIDENCE_LINE.sub(lambda line: _answer_within(line[1]), reply).strip()


def _answer_within(line: str) -> str:
    """Models sometimes put both on one line."""
    answer = re.search(r"\banswer[*_]*:.*", line, re.I)
    return answer[0] if answer else ""


def _evidence(search: Search, reply: str) -> list[tuple[Region, str]]:
    steps = [step for step in search.episode.steps if not step.failed]
    tiles = [tile for step in steps for tile in step.tiles]
    finds = [
        (tile.view.region.at(tile.record.bbox or tile.view.region.box), tile.record)
        for tile in tiles
        if tile.record and tile.record.useful
    ]
    finds.sort(key=lambda find: (-find[1].priority, -find[1].confidence, find[0].box.area))
    lines = [line.removesuffix(_answer_within(line)) for line in _EVIDENCE_LINE.findall(reply)]
    if cited := [citation for line in lines for citation in _citations(search, line)]:
        return [(_tightened(region, finds), note) for region, note in cited]
    if any(_NONE.match(line) for line in lines):
        return []
    # It cited nothing, so go by where it looked: the last crop first, then the readers' best.
    crops = [step.region for step in reversed(steps) if step.views and step.region]
    if tiles:
        checked = [find for crop in crops for find in finds if find[0].share_in(crop) > 0.5]
        best = [find for find in finds if find[1].priority == finds[0][1].priority]
        return [(_tightened(region, finds), record.evidence) for region, record in checked or best]
    if crops:
        return [(crops[0], "the last crop that the model looked at")]
    seen = search.episode.messages
    return [(view.region, "the overview; no search was made") for m in seen for view in m.views]


def _citations(search: Search, line: str) -> list[tuple[Region, str]]:
    cited = []
    note = " ".join(_CITATION.sub("", line).split()).strip(" -–—:,;*`")
    for number, numbers in _CITATION.findall(line):
        # A box on no named page, or one that cannot be right, is no evidence.
        with suppress(KeyError, ValueError):
            (page,) = (
                search.pages.values() if len(search.pages) == 1 else [search.pages[int(number)]]
            )
            box = search.coordinates(page).read([float(n) for n in re.findall(r"[-\d.]+", numbers)])
            cited.append((page.whole.at(box), note))
    return cited


def _tightened(region: Region, finds: list[tuple[Region, Record]]) -> Region:
    """A loose region narrows to the boxes that readers were surest of within it."""
    inside = [(r, record) for r, record in finds if record.bbox and r.share_in(region) > 0.9]
    top = max((record.priority for _, record in inside), default=0)
    if top < 2:
        return region
    box = enclosing(r.box for r, record in inside if record.priority == top)
    return region.at(box) if box.area < region.box.area / 2 else region


def _distinct(regions: list[tuple[Region, str]]) -> list[Evidence]:
    """Overlapping tiles report one thing twice."""
    kept: list[tuple[Region, str]] = []
    for region, note in regions:
        if not any(min(region.share_in(r), r.share_in(region)) > 0.5 for r, _ in kept):
            kept.append((region, note))
    return [Evidence(source=r.source, page=r.page, box=r.box, note=note) for r, note in kept]
