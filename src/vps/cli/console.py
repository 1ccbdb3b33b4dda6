"""Results go to stdout and remarks to stderr. Text from files and models is never markup."""

import re
from typing import Any

from rich.console import Console
from rich.text import Text


def plain(text: str) -> str:
    """`text` without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Every string that is printed passes here, a table's cells too."""
        return super().render_str(plain(text), **options)


out = _PlainConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)
remarks = _PlainConsole(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
