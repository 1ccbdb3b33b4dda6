"""Reads what a reply states: its last answer, and which option that names."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from vps.search.wording import TOKEN, is_denied, normal, shared_ends, word_of, words

_MARKER = re.compile(
    r"""<answer>
    | \\boxed\s?\{
    | <\|begin_of_box\|>
    | (?:^|(?<=[.!?,;>]))[ \t*_#>-]{0,12}(?:(?:the|my|correct|best|short)[ ]){0,2}
      answer[ *_]{0,4}(?:[:\uff1a]|$)
    | (?<![a-z])final[ ]answer[ *_]{0,4}(?:[:\uff1a]|$)
    | 答案[是为]?[ *]{0,4}[:\uff1a]""",
    re.I | re.M | re.X,
)
_PROSE_MARKER = re.compile(
    r"(?:^|(?<=[.!?,;:] )|(?<=\bso ))(?:the|my) (?:(?:final|correct|best|right) )?answer is\b:?",
    re.I | re.M,
)
_END = re.compile(
    r"</answer>|<\|end_of_box\|>|\n[ *_#]{0,8}(?:explanation|reason(?:ing)?|note)[ *_]{0,4}:",
    re.I,
)
_CORRECTION = re.compile(r"\b(?:(?:answer|option|choice) (?:is|would be|must be)|actually)\b", re.I)
_CONCLUSION = re.compile(r"\b(?:therefore|thus|hence|so)\b", re.I)
_LABELLED = re.compile(r"\b(?:option|choice|answer(?: is)?:?) $", re.I)
_LEADS_TO_LETTER = re.compile(
    r"(?:[^\w ] ?|[^\x00-\x7f]|\b(?:is|be|it's|choose|pick|select|say|with|and|or|so|but|not) )$",
    re.I,
)
_FOLLOWS_LETTER = re.compile(r" (?:is|was|and|or|because|since|as|seems|looks|matches|fits)\b")


def letter(index: int) -> str:
    """A for 0, B for 1, and past Z as a spreadsheet names its columns."""
    return (letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def stated_answer(reply: str) -> str:
    """The last answer that `reply` states, without markup; all of it where none is marked."""
    reply = reply.rpartition("</think>")[2].partition("<think>")[0].replace("\r\n", "\n")
    for pattern in (_MARKER, _PROSE_MARKER):
        end = len(reply)
        markers = list(pattern.finditer(reply))
        for marker in reversed(markers):
            text = reply[marker.end() : end]
            if marker[0].endswith("{"):
                text = _braced(text)
            if answer := _without_markup(_END.split(text.lstrip(), maxsplit=1)[0]):
                return answer
            end = marker.start()
        reply = reply[:end]
    return _without_markup(reply)


def _braced(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    return text


def _without_markup(text: str) -> str:
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"</?answer>|\*\*+|`+|\\[()\[\]]|\$\$|\\(?=[%$])", "", text, flags=re.I).strip()
    wrapped = re.fullmatch(r"(__|[*_$])([^*_$]+)\1(\.?)", text)
    return (wrapped[2] + wrapped[3]).strip() if wrapped else text


class _Mention(NamedTuple):
    start: int
    end: int
    option: int
    strength: int  # 2: plainly a label, as in "(B)"; 1: the option's text; 0: a lone capital


def read_choice(reply: str, options: Sequence[str]) -> str | None:
    """The letter of the one option that `reply` chooses, by its letter or by its text."""
    text = normal(stated_answer(reply))
    labels = {letter(index): index for index in range(len(options))}
    # The prompt asks for a letter, so a letter is a label even if some option has it as its text.
    if (bare := text.strip(" .:()[]\"'").upper()) in labels:
        return bare
    same = [label for label, option in zip(labels, options, strict=True) if _same(text, option)]
    if same:
        return same[0] if len(same) == 1 else None

    *above, last = [line.strip(" .()") for line in text.splitlines() if line.strip()] or [""]
    if last in labels and above and labels.keys().isdisjoint(above):
        return last  # reasoning, and then a letter on a line of its own

    mentions = _mentions(text, options, labels)
    return (
        _sole_choice(text, _after(_CORRECTION, text, mentions))
        or _opening_choice(text, mentions)
        or _sole_choice(text, _after(_CONCLUSION, text, mentions))
        or _sole_choice(text, mentions)
    )


def read_choices(reply: str, options: Sequence[str]) -> list[str]:
    """The letters of all the options that `reply` chooses, where several may be right."""
    labels = {letter(index): index for index in range(len(options))}
    mentions = _mentions(normal(stated_answer(reply)), options, labels)
    chosen = {m.option for m in mentions if m.strength != 1} or {m.option for m in mentions}
    return [letter(option) for option in sorted(chosen)]


def _after(cue: re.Pattern[str], text: str, mentions: list[_Mention]) -> list[_Mention]:
    start = max((found.end() for found in cue.finditer(text)), default=len(text))
    return [mention for mention in mentions if mention.start >= start]


def _sole_choice(text: str, mentions: list[_Mention]) -> str | None:
    strength = max((mention.strength for mention in mentions), default=0)
    chosen = {mention.option for mention in mentions if mention.strength == strength}
    return letter(chosen.pop()) if len(chosen) == 1 and not _wavers(text, mentions) else None


def _same(text: str, option: str) -> bool:
    return bool(text) and (words(text) or text) == (words(option) or option)


def _wavers(text: str, mentions: list[_Mention]) -> bool:
    """Whether two options stand side by side, as in "A or B", or a letter has another's text."""
    return any(
        first.option != second.option
        and re.fullmatch(r"[ ()\[\].:,/&-]*(?:(?:or|and)(?: maybe)? \(?)?", gap)
        and not (first.strength == 1 and "." in gap)
        for first, second in pairwise(mentions)
        for gap in [text[first.end : second.start]]
    )


def _opening_choice(text: str, mentions: list[_Mention]) -> str | None:
    """The option that opens a reply which goes on to discuss the others."""
    if not mentions or mentions[0].start > 1 or _wavers(text, mentions[:3]):
        return None
    first = mentions[0]
    is_list = any(
        m.option != first.option and text[max(0, m.start - 2) : m.start].rstrip("(").endswith("\n")
        for m in mentions
    )
    stands_alone = re.match(r"[.:,)\]\n]| because| -", text[first.end : first.end + 8])
    return letter(first.option) if stands_alone and not is_list else None


def _mentions(text: str, options: Sequence[str], labels: dict[str, int]) -> list[_Mention]:
    """Every naming of an option, in order, that is not denied or inside a longer one."""
    tokens = list(TOKEN.finditer(text))
    found = [*_text_mentions(tokens, options), *_letter_mentions(text, tokens, labels)]
    kept: list[_Mention] = []
    for mention in sorted(found, key=lambda m: (m.start, -m.end, -m.strength)):
        twins = kept and mention[:2] == kept[-1][:2] and mention.strength == kept[-1].strength
        if not kept or mention.end > kept[-1].end or twins:
            kept.append(mention)
    return [mention for mention in kept if not is_denied(text, mention.start, mention.end)]


def _letter_mentions(
    text: str, tokens: list[re.Match[str]], labels: dict[str, int]
) -> Iterator[_Mention]:
    for token in tokens:
        if (option := labels.get(token[0].upper())) is None:
            continue
        start, end = token.span()
        before, after = text[max(0, start - 16) : start], text[end : end + 12]
        if re.match(r"[-./]\w", after) or re.search(r"(?:\w[-./]|°)\Z", before):
            continue  # "B-52", "U.S.A.", "N/A", "20 °C"
        opens_line = before[-1:] in ("", "\n")
        is_word = token[0] in "AaIi" and re.match(r" [\w\"']", after)
        if after[:1] in (")", "]") and (opens_line or before[-1] in "([ "):
            yield _Mention(start, end, option, 2)
        elif is_word and not _FOLLOWS_LETTER.match(after):
            continue
        elif _LABELLED.search(before) or (opens_line and after[:1] in (".", ":", "\n", "")):
            yield _Mention(start, end, option, 2)
        elif token[0].isupper() and (opens_line or _LEADS_TO_LETTER.search(before)):
            yield _Mention(start, end, option, 0)


def _text_mentions(tokens: list[re.Match[str]], options: Sequence[str]) -> Iterator[_Mention]:
    """Finds options by the words that set them apart: "left" in "It is left of the door"."""
    said = [word_of(token[0]) for token in tokens]
    phrases = [words(option) for option in options]
    head, tail = shared_ends(phrases)
    for option, phrase in enumerate(phrases):
        core = phrase[len(head) : len(phrase) - len(tail)]
        if len(core) > 1 and core[0] in ("a", "an", "the"):
            core = core[1:]
        if not core or _swaps_roles(said, head, core[0], tail):
            continue
        for at in range(len(said)):
            if said[at] == core[0] and said[at : at + len(core)] == core:
                first, last = tokens[at], tokens[at + len(core) - 1]
                is_article = core == ["a"] and at + 1 < len(said) and first[0] == "a"
                is_pronoun = first[0].lower() == "one" and said[at - 1] in ("the", "this", "that")
                if not is_article and not is_pronoun:
                    yield _Mention(first.start(), last.end(), option, 1)


def _swaps_roles(said: list[str], head: list[str], core: str, tail: list[str]) -> bool:
    """Whether the reply is "the door is left of the cat" to "the cat is left of the door"."""
    if core not in said or not tail:
        return False
    before, after = set(said[: said.index(core)]), set(said[said.index(core) :])
    return tail[0] in before - after - set(head) and bool(after & set(head) - set(tail) - before)
