"""Results go to stdout and remarks to stderr. Text from files and models is never markup."""

import re

from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
remarks = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def plain(text: str) -> str:
    """`text` without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
