"""Tables of text, and how they print in a terminal and in Markdown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from vps.evaluation.statistics import Interval

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # its first cell is the table's title
    rows: Sequence[Sequence[str]]
    labels: int = 1  # how many columns name the row; the others are figures, set flush right

    def text(self) -> str:
        header, *rows = self._padded([[_one_line(cell) for cell in row] for row in self._all()])
        rule = "  ".join("-" * cell_len(cell) for cell in header)
        return "\n".join(["  ".join(header).rstrip(), rule, *("  ".join(r).rstrip() for r in rows)])

    def markdown(self) -> str:
        header, *rows = self._padded([[escaped(cell) for cell in row] for row in self._all()])
        rule = [
            "-" * max(2, cell_len(cell) - 1) + ("-" if column < self.labels else ":")
            for column, cell in enumerate(header)
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])

    def _all(self) -> list[Sequence[str]]:
        return [self.header, *self.rows]

    def _padded(self, rows: list[list[str]]) -> list[list[str]]:
        for column in range(len(self.header)):
            width = max(cell_len(row[column]) for row in rows)
            for row in rows:
                gap = " " * (width - cell_len(row[column]))
                row[column] = row[column] + gap if column < self.labels else gap + row[column]
        return rows


def as_text(blocks: Iterable[Table | str]) -> str:
    return "\n\n".join(block if isinstance(block, str) else block.text() for block in blocks)


def as_markdown(blocks: Iterable[Table | str]) -> str:
    return "\n\n".join(escaped(b) if isinstance(b, str) else b.markdown() for b in blocks)


def escaped(text: str) -> str:
    """`text` with nothing that Markdown would read as markup."""
    return re.sub(r"([\\`*_<>|&~$#]|\](?=\())", r"\\\1", _one_line(text))


def _one_line(text: str) -> str:
    return " ".join(text.split())


def number(value: float | None, form: str = ".1f", unit: str = "") -> str:
    return UNKNOWN if value is None else f"{value:z{form}}{unit}"


def signed(value: float, digits: int = 1) -> str:
    return f"{value:+z.{digits}f}"


def span(interval: Interval | None, digits: int = 1, sign: str = "") -> str:
    if interval is None:
        return UNKNOWN
    return f"[{interval[0]:{sign}z.{digits}f}, {interval[1]:{sign}z.{digits}f}]"


def with_deviation(value: float | None, sd: float | None) -> str:
    return number(value) + ("" if sd is None else f" ± {sd:.2f}")
