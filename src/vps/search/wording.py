"""Words, numbers and denials in a reply, for comparing it with an option or an answer."""

import re
import unicodedata
from itertools import takewhile

TOKEN = re.compile(
    r"""[\u3040-\u30ff\u3400-\u9fff]  # these scripts have no spaces between words
    | no[ ](?:idea|clue|doubt)\b  # which is not the answer "no"
    | (?:twen|thir|for|fif|six|seven|eigh|nine)ty[ -]
      (?:one|two|three|four|five|six|seven|eight|nine)\b
    | (?:(?<!\w)-)?\d+(?:[.,:/]\d+)+ | (?<![\w.])[-.]\d+
    | [^\W_\u3040-\u30ff\u3400-\u9fff]+(?:'[a-z]+)?
    | [^\s.,;:!?()\[\]"'*_`“”。、–—-]""",
    re.I | re.X,
)
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: n for n, word in enumerate(_SMALL.split())}
_NUMBERS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}

_DENIED_BEFORE = re.compile(
    r"(?:\b(?:not|cannot|never|neither|nor|no|if|whether|than|unlike|except|instead of"
    r"|rules? out)|n't)"
    r"(?: (?:be|an?|the|on|to|in|at|option|choice|really|think|it|is|it's|see|look))*[ (\[\"']*\Z",
    re.I,
)
_DENIED_AFTER = re.compile(
    r"[)\]\"']* (?:(?:is|are|seems|looks) (?:wrong|incorrect|false|not\b)|isn't|does ?n[o']t)", re.I
)


def words(text: str) -> list[str]:
    """`text` for comparing: no case or punctuation, and small numbers as digits."""
    return [word_of(token[0]) for token in TOKEN.finditer(normal(text))]


def normal(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("’", "'").replace("−", "-")


def word_of(token: str) -> str:
    parts = token.casefold().replace("-", " ").split()
    if parts and not token.startswith("-") and all(part in _NUMBERS for part in parts):
        return str(sum(_NUMBERS[part] for part in parts))
    return f"0{token}" if token[0] == "." else token.casefold().replace("grey", "gray")


def shared_ends(phrases: list[list[str]]) -> tuple[list[str], list[str]]:
    """The words that all phrases start with, and end with (last first). Each keeps one word."""
    head = _shared_start(phrases)
    return head, _shared_start([phrase[len(head) :][::-1] for phrase in phrases])


def _shared_start(phrases: list[list[str]]) -> list[str]:
    columns = zip(*(phrase[:-1] for phrase in phrases), strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def is_denied(text: str, start: int, end: int) -> bool:
    """Whether `text` names this span only to rule it out."""
    before = _DENIED_BEFORE.search(text, max(0, start - 40), start)
    return bool(before or _DENIED_AFTER.match(text, end))
