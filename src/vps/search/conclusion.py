"""From the main model's last words to an answer, and the regions that it rests on."""

import re
from collections.abc import Sequence
from contextlib import suppress

from vps.geometry import enclosing
from vps.images import Region
from vps.search.answers import letter, read_choice, stated_answer
from vps.search.episode import Evidence, Outcome, Record
from vps.search.state import Search

# It opens a line, or follows a sentence and is plainly ours. Its boxes may come as a list below.
_EVIDENCE = re.compile(
    r"""(?:^[ \t>*_#-]{0,12} | (?<=[ *_])(?=evidence[ *_]{0,4}:[ *_]{0,4}(?:page|none|[\[(])))
    evidence[ \d*_]{0,8}:[ *_]*
    (.* (?:\n{1,2}[ \t]{0,8}(?:[-*•]|\d+[.)])?[ *`]{0,4}(?:page\ ?\d+\W{0,3}?)?[\[(][\d.]+,.*)*)""",
    re.I | re.M | re.X,
)
_NUMBER = r"-?(?:\d++\.?\d*+|\.\d++)"
_CORNERS = rf"(?:{_NUMBER}[\])]?[,\s]++[\[(]?){{3}}{_NUMBER}"
_CITATION = re.compile(
    rf"(?:page\s*(\d{{1,6}})\W{{0,4}}?)?[\[(]{{1,2}} ?({_CORNERS}) ?[\])]+", re.I
)
_BULLET = re.compile(r"^\s*(?:•|\d+[.)] )")
_NONE = re.compile(r"\W*(none|nothing|not|n/a|no(?= [a-z]))\b", re.I)
_NOT_SEEN = re.compile(
    r"""\W* (?:not\ (?:found|visible)\W*$ | nothing\ (?:was\ )?found
    | [^.!?\n]{0,60}? (?:
        (?:\bI\ \w*(?:\ ?not|n['’]t)|unable\ to|not\ able\ to)\ (?:find|see|locate|spot)\b
        | (?:is|are|was|were|could)\ not\ (?:be\ )?(?:found|visible)
        | (?<!\ba\ )\bno\ [\w ]{1,40}
          \ (?:found|visible|in\ th\w+\ (?:image|picture|photo|document))))""",
    re.I | re.X,
)
_SEEN_AFTER_ALL = re.compile(r"\b(?:but|however|at first|initially|overview)\b", re.I)

NO_SEARCH = "the overview; no search was made"

Cited = list[tuple[Region, str]]  # each with its note
Finds = list[tuple[Region, Record]]


def read_answer(reply: str, options: Sequence[str], cited: Cited) -> Outcome:
    words = without_evidence(reply)
    choice = read_choice(words, options) if options else None
    by_letter = {letter(index): option for index, option in enumerate(options)}
    answer = by_letter[choice] if choice else stated_answer(words)
    return Outcome(
        stop="answered", reply=reply, answer=answer, choice=choice, evidence=_distinct(cited)
    )


def without_evidence(reply: str) -> str:
    return _EVIDENCE.sub(lambda line: _answer_within(line[1]), reply).strip()


def _answer_within(line: str) -> str:
    """Models sometimes put both on one line."""
    answer = re.search(r"\banswer[*_]*:.*", line, re.I)
    return answer[0] if answer else ""


def read_evidence(search: Search, reply: str) -> Cited:
    """What a main model cites, or failing that where it looked."""
    listed = "\n".join(_EVIDENCE.findall(reply)).splitlines()
    lines = [line.removesuffix(_answer_within(line)) for line in listed]
    answer = stated_answer(without_evidence(reply))
    saw_nothing = bool(_NOT_SEEN.match(answer)) and not _SEEN_AFTER_ALL.search(answer)
    finds, unseen = _finds(search), set(search.episode.unseen_pages)
    cited = [citation for line in lines for citation in _citations(search, line)]
    if cited := [(r, note) for r, note in cited if (r.source, r.page) not in unseen]:
        return [
            (_tightened(region, finds), note)
            for region, note in cited
            # A box around everything, to say that it holds nothing, points at nothing.
            if region != search.page_of(region).whole or not (saw_nothing or _NONE.match(note))
        ]
    if saw_nothing or any(_NONE.match(line) for line in lines):
        return []
    return _where_it_looked(search, finds)


def _finds(search: Search) -> Finds:
    """What readers reported, best first."""
    tiles = (tile for step in search.episode.steps if not step.failed for tile in step.tiles)
    finds = [
        (tile.view.region.at(tile.record.bbox or tile.view.region.box), tile.record)
        for tile in tiles
        if tile.record and tile.record.useful
    ]
    return sorted(finds, key=lambda f: (-f[1].priority, -f[1].confidence, f[0].box.area))


def _where_it_looked(search: Search, finds: Finds) -> Cited:
    """The last crop first, then the readers' best."""
    steps = [step for step in search.episode.steps if not step.failed]
    crops = [step.region for step in reversed(steps) if step.views and step.region]
    if any(step.tiles for step in steps):
        checked = [
            (region if region.share_in(crop) > 0.5 else crop, record)
            for crop in crops
            for region, record in finds
            if region.share_in(crop) > 0.5 or (not record.bbox and crop.share_in(region) > 0.5)
        ]
        best = [find for find in finds if find[1].priority == finds[0][1].priority]
        return [(_tightened(region, finds), record.evidence) for region, record in checked or best]
    if crops:
        return [(crops[0], "the last crop that the model looked at")]
    return [(view.region, NO_SEARCH) for m in search.episode.messages for view in m.views]


def _citations(search: Search, line: str) -> Cited:
    cited = []
    note = " ".join(_CITATION.sub("", _BULLET.sub("", line)).split()).strip(" -–—:,;*`")
    named = re.findall(r"\bpage\s*(\d{1,6})", line, re.I)
    for number, numbers in _CITATION.findall(line):
        # A box on no named page, or one that cannot be right, is no evidence.
        with suppress(LookupError, ValueError):
            pages = search.pages
            page = pages[int(number or named[0]) if len(pages) > 1 else min(pages)]
            box = search.coordinates(page).read([float(n) for n in re.findall(_NUMBER, numbers)])
            cited.append((page.whole.at(box), note))
    return cited


def _tightened(region: Region, finds: Finds) -> Region:
    """A loose region narrows to the boxes that readers were surest of within it."""
    inside = [(r, record) for r, record in finds if record.bbox and r.share_in(region) > 0.9]
    top = max((record.priority for _, record in inside), default=0)
    if top < 2:
        return region
    box = enclosing(r.box for r, record in inside if record.priority == top)
    return region.at(box) if box.area < region.box.area / 2 else region


def _distinct(regions: Cited) -> list[Evidence]:
    """Overlapping tiles report one thing twice."""
    kept: Cited = []
    for region, note in regions:
        if not any(min(region.share_in(r), r.share_in(region)) > 0.5 for r, _ in kept):
            kept.append((region, note))
    return [Evidence(**dict(region), note=note) for region, note in kept]
