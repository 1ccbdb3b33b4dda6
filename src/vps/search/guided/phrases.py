"""Finds the things that a sentence names, by the grammar of English noun phrases."""

import re
from typing import NamedTuple

from vps.search.guided import english as en

LONGEST = 12  # words in a name

_FUNCTION = en.DETERMINERS | en.BE | en.QUESTION_WORDS | en.PRONOUNS | en.OTHER_FUNCTION_WORDS
_PLACING = en.DIRECTIONS.keys() | en.NEARER | en.FARTHER
_GENERAL = en.ASPECTS | en.PICTURE | _PLACING
_ARTICLES = {"the", "a", "an"}
_RELATIVE = {"that", "who", "which", "is", "are", "has"}
_CODE = re.compile(r"(?<![\w.-])[A-Za-z]{1,5}[-.]?\d\w*(?:[-.]\w+)*")


class Phrase(NamedTuple):
    """Words `start` to `end` of a sentence, without the article."""

    name: str
    start: int
    end: int
    asked: bool = False  # it is the answer's kind, as after "what" or "how many"


def split(text: str) -> list[str]:
    """Lower-case words and punctuation marks."""
    plain = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return re.findall(r"\w+(?:[-'.]\w+)*|[.,;:!?()\N{EN DASH}\N{EM DASH}-]", plain)


def phrases(words: list[str]) -> list[Phrase]:
    """Each thing with what describes it: "the man with a cane" is one phrase."""
    found: list[Phrase] = []
    for run in _runs(words):
        last = found[-1] if found else None
        if last and _linked(words, last, run) and run.end - last.start <= LONGEST:
            found[-1] = last._replace(name=_name(words, last.start, run.end), end=run.end)
        elif not set(words[run.start : run.end]) <= en.COLOURS:
            found.append(run)
    return [_without_verb(words, phrase) for phrase in found]


def tags(text: str) -> list[str]:
    """Codes that name one thing among its like, as written: "pump P-3", but not "the F1 car"."""
    words, found = split(text), []
    written = {code.lower(): code for code in _CODE.findall(text)}
    for index, word in enumerate(words):
        word, owns = word.removesuffix("'s"), word.endswith("'s")
        describes = _is_content(words, index + 1) and not _ends_phrase(words, index + 1)
        if word not in written or (describes and not owns):
            continue
        start = index
        while _is_content(words, start - 1) and words[start - 1] not in en.LABELLED:
            start -= 1
        follows_noun = start < index and words[index - 1] not in en.COLOURS
        # With an article it is a make, as in "the BMW X5" or "a grey F-16".
        if _at(words, start - 1) not in en.DETERMINERS or (follows_noun and not word.isalnum()):
            found.append(written[word])
    return list(dict.fromkeys(found))


def singular(name: str) -> str:
    """One of "people with hats" is a "person with hats". A doubtful word is left as it is."""
    words = name.split()
    lower = [word.lower() for word in words]
    for index in range(len(words)):
        after = _at(lower, index + 1)
        last = not _is_content(lower, index + 1) or after.endswith(("ing", "ed"))
        if last and (one := _one(lower[index])) != lower[index]:
            return " ".join([*words[:index], one, *words[index + 1 :]])
        if not _is_content(lower, index + 1) and after != "and":
            break
    return name


def _one(word: str) -> str:
    if word in en.IRREGULAR_PLURALS or word in en.NO_SINGULAR or not word.isalpha():
        return en.IRREGULAR_PLURALS.get(word, word)
    for ending, replacement in en.PLURAL_ENDINGS:
        if re.search(ending, word):
            return re.sub(ending, replacement, word)
    return word


def _without_verb(words: list[str], phrase: Phrase) -> Phrase:
    """In "what does the sign advertise?", the last word must be the verb."""
    after = _at(words, phrase.end)
    clause_ends = not after.isalpha() or after in _ARTICLES
    if _at(words, phrase.start - 2) in ("do", "does", "did") and clause_ends:
        end = max(phrase.end - 1, phrase.start + 1)
        return phrase._replace(name=_name(words, phrase.start, end), end=end)
    return phrase


def _runs(words: list[str]) -> list[Phrase]:
    runs, end = [], 0
    for start in range(len(words)):
        if start < end or not _is_content(words, start):
            continue
        end = start + 1
        while _is_content(words, end) and not _ends_phrase(words, end):
            end += 1
        stop = _without_predicate(words, start, end)
        terse = en.DETERMINERS.isdisjoint(words) and words[start] not in en.VERBS
        if stop > start and (terse or _introduced(words, start)):
            # "The room number" may be anywhere, but "the room's number" is at the room.
            qualifies = stop < end and words[stop] in en.ASPECTS and "'" not in words[stop - 1]
            asked = qualifies or _is_asked(words, start)
            runs.append(Phrase(_name(words, start, stop), start, stop, asked))
    return runs


def _at(words: list[str], index: int) -> str:
    return words[index] if 0 <= index < len(words) else "."


def _is_content(words: list[str], index: int) -> bool:
    before, word, after = (_at(words, index + step) for step in (-1, 0, 1))
    if word == "can":  # the container, unless a clause follows
        passive = after == "be" and {"can", "could", "would"}.isdisjoint(words[:index])
        opens_clause = passive or after in en.PRONOUNS | _ARTICLES
        return before.isalpha() and before not in en.PRONOUNS | {"can"} and not opens_clause
    return word[0].isalnum() and word not in _FUNCTION and word not in en.LINKS


def _ends_phrase(words: list[str], index: int) -> bool:
    word = words[index]
    takes_object = word.endswith("ing") and _at(words, index + 1) in _ARTICLES
    return word in en.VERBS or takes_object or word in _PLACING


def _without_predicate(words: list[str], start: int, end: int) -> int:
    """Where the noun ends, in "van parked", "van's colour" or "van red or blue"."""
    offers = _at(words, end) == "or" and _is_content(words, end + 1)
    if offers and end - start > 1:
        end -= 1
    while end > start:
        word = words[end - 1]
        participle = word.endswith("ed") and len(word) > 4
        describes = end - start > 1 and (participle or word in en.COLOURS)
        if not describes and word.removesuffix("'s") not in _GENERAL:
            break
        end -= 1
    only_colours = set(words[start:end]) <= en.COLOURS
    return start if only_colours and _at(words, start - 1) != "in" else end


def _introduced(words: list[str], start: int) -> bool:
    """Whether a noun is to be expected here. At the start of a clause it would be a verb."""
    before, word = _at(words, start - 1), words[start]
    if before in en.DETERMINERS - {"that", "this"}:
        return True
    verb = word in en.VERBS or (word.endswith("ed") and word not in en.COLOURS)
    takes_object = _at(words, start + 1) in _ARTICLES
    leads = before in en.DETERMINERS | en.LINKS | {"what", "which", "many", "there"}
    return leads and not verb and not takes_object


def _is_asked(words: list[str], start: int) -> bool:
    while _at(words, start - 1) in en.ASPECTS | {"of"}:  # "what kind of"
        start -= 1
    return _at(words, start - 1) in ("what", "which", "many")


def _linked(words: list[str], first: Phrase, second: Phrase) -> bool:
    between = [word for word in words[first.end : second.start] if word not in en.DETERMINERS]
    if en.BE & set(between[:1]) and not {"wearing", "holding", "carrying"} & set(between):
        return False  # a statement about the first thing, and no part of its name
    owns_side = words[second.end - 1].endswith("'s") and _at(words, second.end) in _PLACING
    if owns_side or (first.asked and en.VERBS & set(between)):
        return False
    ties = [word for word in between if word not in _RELATIVE and word != "to"]
    participles = en.LINKS | en.VERBS - {"appear", "appears", "seem", "seems"}
    tied = all(w in participles or (w.endswith(("ing", "ed")) and w not in _FUNCTION) for w in ties)
    return tied and any(word in en.LINKS or word.endswith("ing") for word in ties)


def _name(words: list[str], start: int, end: int) -> str:
    return " ".join(words[start:end]).removesuffix("'s")
