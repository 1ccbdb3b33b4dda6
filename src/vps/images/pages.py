"""Reads a choice of pages, such as 3-7 or 1,4,9-."""

import re

from vps.errors import InputError


def choose_pages(choice: str | None, count: int, name: str) -> list[int]:
    """Page numbers in rising order. A range may run past the end, but not start there."""
    if choice is None:
        return list(range(1, count + 1))
    chosen: set[int] = set()
    for part in choice.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})?\s*(?:([-–])\s*(\d{1,9})?)?\s*", part)
        start, dash, end = match.groups() if match else (None, None, None)
        first = int(start or 1)
        last = int(end or max(first, count)) if dash else first
        if not (start or end) or not 1 <= first <= last:
            raise InputError(f"{choice!r} is not a choice of pages; write it like 3-7 or 1,4,9-.")
        if first > count:
            raise InputError(f"{name} has no page {first}; its last page is {count}.")
        chosen.update(range(first, min(last, count) + 1))
    return sorted(chosen)
