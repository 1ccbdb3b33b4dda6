"""What a question asks: which things to find, and whether it is about where they lie."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from vps.search.guided import english as en
from vps.search.guided.phrases import Phrase, phrases, split, tags

Direction = tuple[int, int]
MOST_THINGS = 3

_COMPARING = {"relative", "relation", "compared", "comparison", "respect", "regard"}
_TO_A_REFERENCE = {"side", "than", "from", "against", "versus", "vs", *_COMPARING, *en.DIRECTIONS}


@dataclass(frozen=True)
class Question:
    things: list[str]  # none if it is about the whole scene
    # For a question of position: where each answer puts the first thing, as seen from the second
    # or, if there is no second, from the middle of the picture.
    positions: dict[str, Direction] = field(default_factory=dict)
    counts: bool = False  # how many of the first thing there are in the whole picture
    exists: bool = False  # whether the first thing is there at all
    reads: bool = False  # whether the answer is something written
    tagged: bool = False  # the things are codes that are written in the picture
    unclear: bool = False  # not English, so nothing is known of it


def understand(text: str, options: Sequence[str], earlier: Sequence[str] = ()) -> Question:
    """`earlier` holds the questions before this one, to which its "it" may refer."""
    words = split(text)
    if not en.is_english(words):
        return Question([], unclear=True)
    found = phrases(words)
    if not found and earlier and en.REFERRING & set(words):
        return Question(understand(earlier[-1], (), earlier[:-1]).things[:1])
    named = [phrase for phrase in found if not phrase.asked] or found
    things = list(dict.fromkeys(phrase.name for phrase in named))[:MOST_THINGS]
    # Options such as "left of the door" may name what the question leaves out.
    stated = (p.name for o in options if _direction(split(o)) != (0, 0) for p in phrases(split(o)))
    new = [name for name in stated if not _mentions(split(name), things)]
    placed = list(dict.fromkeys(things + new))[:2]
    if positions := _positions(words, placed, options):
        return Question(placed, positions)
    pairs = set(pairwise(words))
    lead = words[: found[0].start][-2:] if found else []
    counts = lead[-1:] == ["many"] or "count" in lead or lead == ["number", "of"]
    exists = bool(pairs & {("is", "there"), ("are", "there"), ("you", "see")} or "any" in words)
    exists &= not en.QUESTION_WORDS & set(words) and "or" not in words
    of_colour = en.COLOUR_NOUNS & set(words) or en.COLOURS & set(split(" ".join(options)))
    lone, reads = len(found) == 1, bool(en.READING & set(words)) and not of_colour
    if not counts and (codes := tags(text)[:MOST_THINGS]):
        # The model tells "P-3" from "P-4" by their letters, whatever it makes of a pump's symbol.
        alone = lone and codes[0].lower() in things[0] and en.LINKS.isdisjoint(things[0].split())
        labels = [f"label {code}" for code in codes]
        return Question(labels, exists=exists and alone, reads=not of_colour, tagged=True)
    return Question(things, counts=counts and lone, exists=exists and lone, reads=reads)


def _positions(words: list[str], things: list[str], options: Sequence[str]) -> dict[str, Direction]:
    said = {*words, *(word for option in options for word in split(option))}
    offers_sides = {"left", "right"} <= said and not {"hand", "way", "direction"} & said
    placed_in_picture = offers_sides or said & {"side", "half", "corner", "where", *en.PICTURE}
    sided = any(a in en.DIRECTIONS and b == "of" for a, b in pairwise(words))
    turned = en.TURNING & said and not sided and not said & {*_COMPARING, "reference", "view"}
    if not things or turned or (len(things) == 1 and not placed_in_picture):
        return {}
    answers = options or _possible_answers(words, things)
    positions = {answer: _position(split(answer), words, things) for answer in answers}
    return positions if len(set(positions.values()) - {(0, 0)}) > 1 else {}


def _possible_answers(words: list[str], things: list[str]) -> list[str]:
    """The options that a free-form question implies."""
    offered = {en.DIRECTIONS[word]: word for word in words if word in en.DIRECTIONS}
    if len(offered) > 1:
        return list(offered.values())
    if offered or _direction(words) != (0, 0):
        if not en.QUESTION_WORDS & set(words):
            return ["yes", "no"]
        return [f"the {thing}" for thing in things] if "or" in words else []
    if "side" in words and en.QUESTION_WORDS & set(words[: words.index("side")][-1:]):
        return ["left", "right"]
    asks_where = {"where", "where's", "position"} & set(words)
    return ["left", "right", "above", "below"] if asks_where and _COMPARING & set(words) else []


def _position(answer: list[str], question: list[str], things: list[str]) -> Direction:
    (x, y), mentioned = _direction(answer), _mentions(answer, things)
    if x or y:  # "to the left", or a whole statement
        subject = _subject(answer if len(mentioned) == len(things) else question, things)
        if len(mentioned) == 1 and len(things) > 1:
            subject = _subject(answer, things)
    elif answer[:1] in (["yes"], ["no"]):
        x, y = _direction(question)
        subject = _subject(question, things) ^ (answer[0] == "no")
    elif mentioned:  # "which is further left?"
        (x, y), subject = _direction(question), next(iter(mentioned))
    else:
        return 0, 0
    return (-x, -y) if subject else (x, y)


def _direction(words: list[str]) -> Direction:
    steps = {en.DIRECTIONS[word] for word in words if word in en.DIRECTIONS}
    if not steps and {"camera", "viewer"} & set(words):
        # What stands on the ground is lower in a picture the nearer it is.
        steps = {
            (0, 1 if word in en.NEARER else -1) for word in {*words} & (en.NEARER | en.FARTHER)
        }
    return sum(x for x, _ in steps), sum(y for _, y in steps)


def _mentions(words: list[str], things: list[str]) -> dict[int, Phrase]:
    """Where each thing is last named, by its index."""
    mentions = {}
    for phrase in phrases(words) or phrases(["the", *words]):
        own = set(phrase.name.split())
        likeness = [len(own & {*t.split()}) / len(own | {*t.split()}) for t in things]
        if max(likeness, default=0) > 0 and likeness.count(max(likeness)) == 1:
            mentions[likeness.index(max(likeness))] = phrase
    return mentions


def _subject(words: list[str], things: list[str]) -> int:
    """Which thing is being placed. The other is the reference, as in "left of the other"."""
    mentions = _mentions(words, things)
    if len(things) == 1 or not mentions:
        return 0
    for index, phrase in mentions.items():
        lead = [word for word in words[: phrase.start] if word not in en.DETERMINERS]
        if lead[-1:] in (["of"], ["to"], ["with"]):
            lead.pop()
        elif lead[-1:] and en.DIRECTIONS.get(lead[-1], (0, 0))[0]:
            lead.clear()  # "left" needs its "of"
        after = _TO_A_REFERENCE & set(words[phrase.end :][:1])
        owns_side = words[phrase.end - 1].endswith("'s") and after
        serves_as = words[phrase.end :][:1] == ["as"] and {"reference", "landmark"} & set(words)
        if _TO_A_REFERENCE & set(lead[-1:]) or owns_side or serves_as:
            return 1 - index
    for first, second in (("former", "latter"), ("first", "second")):
        if first in words and second in words:
            return int(words.index(second) < words.index(first))
    for index, phrase in mentions.items():  # "is the dog ...", but not "does the gate have ..."
        verb = words[max(0, phrase.start - 2)]
        if verb in en.BE | {"does", "do"} and words[phrase.end :][:1] != ["have"]:
            return index
    direction = next((at for at, word in enumerate(words) if word in en.DIRECTIONS), len(words))
    return max(mentions, key=lambda i: (mentions[i].start < direction, mentions[i].start))
