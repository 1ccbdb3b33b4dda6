"""The pages that one question is about, as the model numbers them, likeliest first."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from vps.images import Picture, Region


@dataclass(frozen=True)
class Page:
    number: int  # a lone document's own number; otherwise counted through all pictures
    name: str
    whole: Region
    match: float = 0  # how well its text layer matches the question


async def list_pages(pictures: Sequence[Picture], question: str) -> dict[int, Page]:
    sheets = [(picture, page) for picture in pictures for page in picture.source.pages]
    matches = [0.0]
    if len(sheets) > 1:
        matches = _matches(question, [await picture.text(page) for picture, page in sheets])
    pages = []
    for index, (picture, page) in enumerate(sheets):
        number = page if len(pictures) == 1 else index + 1
        name = f"image {pictures.index(picture) + 1}" if len(pictures) > 1 else "of the document"
        pages.append(Page(number, name, picture.source.whole(page), matches[index]))
    return {page.number: page for page in sorted(pages, key=lambda page: -page.match)}


def _matches(question: str, texts: Sequence[str]) -> list[float]:
    """Rare words count most, and a word on every page counts for nothing."""
    asked = _words(question)
    found = [asked & _words(text) for text in texts]
    pages_with = Counter(word for words in found for word in words)
    return [math.fsum(math.log(len(texts) / pages_with[w]) for w in words) for words in found]


def _words(text: str) -> set[str]:
    # Chinese and Japanese have no spaces, so each of their characters is a word.
    return set(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()))


def ranges(numbers: Iterable[int]) -> str:
    """Such as "1-3, 7"."""
    runs = groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
