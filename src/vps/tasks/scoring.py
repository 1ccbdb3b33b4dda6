"""Scores a reply without a judge: choices, numbers and short text."""

import re
from decimal import Decimal
from itertools import pairwise

from vps.search.answers import letter, read_choice, read_choices, stated_answer
from vps.search.wording import is_denied, words
from vps.tasks.task import Score, Task

_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")
_ARTICLES = ("a", "an", "the")
_LINKS = ("is", "are", "was", "it's", "says", "reads", "shows", "number", "word", "as", "be")
_TRUTH = {"true": "yes", "false": "no"}
_HOLDS_OPTIONS = re.compile(r"\bA[.):].*\bB[.):]", re.S)  # which could not be split out
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_CORRECTS = r"actually|(?:no,? )?wait"
_CONCLUDES = r"so|therefore|in total|the (?:number|count|total) is"
# Digits here count nothing, as in "I could not find one after 4 tries".
_GIVES_UP = re.compile(
    r"(?:cannot|n['’]t|\bnot|unable to) (?:find|see|locate|read)\b.*?(?=[,;]|\.(?!\d)| but |$)",
    re.I | re.M,
)


def score_by_rules(task: Task, reply: str) -> Score:
    """Whether the last answer that `reply` states is the task's."""
    if task.answer is None:
        raise ValueError(f"Task {task.id} has no answer to score against.")
    stated = stated_answer(reply)
    verdict: bool | None
    if task.options:
        right = task.answer.split(",")
        if len(right) > 1:
            chosen = read_letters(stated, len(task.options)) or read_choices(reply, task.options)
        else:
            chosen = [choice] if (choice := read_choice(reply, task.options)) else []
        verdict = chosen == right if chosen else None
    elif re.fullmatch("[A-J]", task.answer) and _HOLDS_OPTIONS.search(task.question):
        choice = read_choice(reply, [""] * 10)
        verdict = choice == task.answer if choice else None
    elif not stated:
        verdict = None
    elif _NUMBER.fullmatch(number := " ".join(words(task.answer)).strip("$€£¥% ")):
        verdict = _states_number(stated, number, task.question)
    else:
        verdict = _states_text(stated, task.answer, task.question)
    return Score(correct=bool(verdict), scorer="rules", unreadable=verdict is None)


def read_letters(text: str, count: int) -> list[str]:
    """The labels in a text that holds nothing else, such as "B", "CA" or "(A) and (C)", sorted."""
    labels = [letter(index) for index in range(count)]
    said = [word.upper() for word in words(text) if word not in ("and", "&", "/", "+", "option")]
    if len(said) == 1 and said[0] not in labels and text.isupper():
        said = list(said[0])
    if len(set(said)) < len(said) or not set(said) <= set(labels):
        return []
    return [label for label in labels if label in said]


def same_number(first: str, second: str) -> bool:
    """Whether both are numbers of one value. Leading zeros make a code, and must agree."""
    value = _value(first)
    return value is not None and value == _value(second)


def _value(text: str) -> Decimal | str | None:
    if re.fullmatch(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", text):
        return Decimal(text.replace(",", ""))
    if re.fullmatch(r"-?(?:0|[1-9]\d*)(?:[.,]\d+)?", text):
        return Decimal(text.replace(",", "."))
    return text if _NUMBER.fullmatch(text) else None


def _states_number(stated: str, number: str, question: str) -> bool | None:
    """None unless one number is given, leaving aside those quoted from the question."""
    stated = re.sub(r"\bminus (?=\d)", "-", _GIVES_UP.sub(" ", stated), flags=re.I)
    stated = re.sub(r"\b(?:(?:the|this|that|no) one\b|no\.(?= ?\d))", " ", stated, flags=re.I)
    stated = re.sub(r"(?<=\d)(?=[a-z]{1,3}\b)", " ", stated)  # a unit, as in "12kg"
    quotes = set(pairwise(words(question)))
    conclusion = _from_last(f"{_CORRECTS}|{_CONCLUDES}", stated)
    for passage in (stated, conclusion, re.split(r"\n|(?<=\.) | \(", stated, maxsplit=1)[0]):
        text = " ".join(
            word
            for before, word in pairwise(["", *words(passage)])
            if (before, word) not in quotes or not word[0].isdigit() or before in _LINKS
        )
        text = re.sub(
            rf"(?<!\S)(\d+(?:\.\d+)?) ({'|'.join(_SCALES)})\b",
            lambda found: f"{(Decimal(found[1]) * _SCALES[found[2]]).normalize():f}",
            text,
        )
        values = {
            _value(found[0])
            for found in re.finditer(rf"(?<!\S){_NUMBER.pattern}(?!\S)", text)
            if not is_denied(text, *found.span())
        }
        if len(values) == 1:
            return values == {_value(number)}
    says_zero = re.fullmatch(r"none|there (?:is|are) no(?:ne| [a-z ]+)", " ".join(words(stated)))
    return number == "0" if says_zero else None


def _from_last(opening: str, stated: str) -> str:
    """From the last sentence, other than the first, that opens so; else all of `stated`."""
    return re.split(rf"(?<=[.!?\n])\s?(?=(?:{opening})\b)", stated, flags=re.I)[-1]


def _states_text(stated: str, answer: str, question: str) -> bool:
    """The reply is the answer, or a sentence whose predicate is the answer and no more."""
    right, said = _content(answer), _content(stated)
    if not right:
        return stated == answer
    if said != right:
        stated = _from_last(_CORRECTS, stated)
        said = _content(stated)
    if right in (["yes"], ["no"]):
        return said[:1] == right and not {"or", "/"} & set(said[1:2])
    asked = set(words(question))
    for passage in (stated, re.split(r"\n|(?<=\.) |,? because ", stated, maxsplit=1)[0]):
        said = _content(passage)
        if "".join(said) == "".join(right):
            return True
        while said[-len(right) :] != right and said and said[-1] in asked:
            said.pop()  # "a red car", asked for the colour of the car
        lead = said[: -len(right)]
        if said[-len(right) :] == right and (not lead or lead[-1] in _LINKS):
            return not {"not", "or", "don't", "cannot", "can't", "whether"} & set(lead) - asked
    return False


def _content(text: str) -> list[str]:
    said = [_TRUTH.get(word, word) for word in words(text)]
    # At the end it is no article but a name, as in "Gate A".
    return [w for n, w in enumerate(said) if w not in _ARTICLES or n == len(said) - 1]
