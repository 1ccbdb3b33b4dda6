"""What a run would take, from its pictures' headers and with no model call."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from vps.errors import InputError, Outage
from vps.evaluation.tables import Table, as_text
from vps.geometry import Box, Size, covering, grid
from vps.images import ImageInput
from vps.images.picture import page_sizes
from vps.models import Model, Usage
from vps.search import Agent, Search
from vps.search.budget import TEXT_TOKENS_PER_TILE, TURNS
from vps.search.episode import Role
from vps.search.finding import scale
from vps.search.spending import cost_of
from vps.search.state import PAGES_SHOWN

log = logging.getLogger(__name__)

# Tokens of text, for the least and the most that a run is likely to take.
_EMPTY_LIST, _SHORT_REPLY, _LONG_REPLY, _REPORT_LINE = 10, 60, 400, 50
_TOOLS, _JUDGING = 500, 150


class Question(NamedTuple):
    image: ImageInput
    text: str
    options: Sequence[str] = ()


@dataclass(repr=False)
class Estimate:
    """The least and the most for what is left of a run. They differ where a model decides."""

    models: dict[str, Model]  # by role
    finding: bool
    searches: int = 0
    scan_calls: int = 0  # under find: the tiles, unless an estimated size makes them fewer
    unopened: list[str] = field(default_factory=list)
    least: dict[str, Usage] = field(default_factory=lambda: defaultdict(Usage))
    most: dict[str, Usage] = field(default_factory=lambda: defaultdict(Usage))

    def add_judge(self, judge: Model) -> None:
        self.models["judge"], count = judge, self.searches
        for end, text in ((self.least, 0), (self.most, _LONG_REPLY)):
            read, written = count * (_JUDGING + text), count * (1 + text)
            end["judge"] = Usage(calls=count, input_tokens=read, output_tokens=written)

    def to_dict(self) -> dict[str, Any]:
        """What `--dry-run --json` prints. Each range is [least, most]."""
        models, ends = self.models, (self.least, self.most)
        totals = [sum(end.values(), Usage()) for end in ends]
        costs = [cost_of((models[role], usage) for role, usage in end.items()) for end in ends]
        return {
            "models": {role: model.name for role, model in models.items()},
            "searches": self.searches,
            **({"scan_calls": self.scan_calls} if self.finding else {}),
            "calls": [total.calls for total in totals],
            "tokens": [total.tokens for total in totals],
            "cost": None if None in costs else costs,
            "unopened": self.unopened,
        }

    def __str__(self) -> str:
        facts = self.to_dict()
        rows = [[name, *(f"{n:,}" for n in facts[name])] for name in ("calls", "tokens")]
        if facts["cost"]:
            rows.append(["cost", *(f"{cost:,.4f}" for cost in facts["cost"])])
        names = " and ".join(dict.fromkeys(facts["models"].values()))
        lead = f"Left to run: {self.searches:,}, with {names}."
        notes = ["The most is what the limits of each question allow."]
        if self.finding:
            lead += f" Scanning calls: {self.scan_calls:,}."
            notes = ["The least is for no candidate to check, and the most for one in every tile."]
            if self.least["reader"].calls < self.scan_calls:
                notes.append("Without --size, the model's estimate may make the tiles fewer.")
        if not facts["cost"] and not all(m.in_process for m in self.models.values()):
            notes.append("For a cost, set input_price and output_price for each model.")
        table = Table(["Estimate", "Least", "Most"], rows)
        return as_text([lead, table, "\n".join([*notes, *self.unopened])])

    __repr__ = __str__


async def estimate(agent: Agent, questions: Iterable[Question]) -> Estimate:
    with suppress(Outage):  # a server that is not up yet is known by its model's name
        await agent.prepare(probing=False)
    found, settings = Estimate({"main": agent.main}, agent.strategy == "find"), agent.settings
    if agent.has_readers:
        found.models["reader"] = agent.reader
    for image, text, options in questions:
        try:
            sizes, vector = await page_sizes(image, pages=settings.pages, dpi=settings.dpi)
        except InputError as error:
            found.unopened.append(str(error))
            continue
        found.searches += 1
        add = _add_finding if found.finding else _add_question
        add(found, _Tariff(agent.begin(text, options), vector), sizes)
    return found


def tell_of_default(agent: Agent) -> None:
    """Nobody should learn after an hour that a tiny model judged their pictures."""
    if agent.main.in_process and not agent.settings.model.name:
        small = not agent.main.family.writes_json
        caution = ", which is small and often wrong" if small else ""
        log.warning(
            "Your pictures are about to be judged by the built-in default, %s%s; "
            "--model names another.",
            *(agent.main.name, caution),
        )


class _Tariff(NamedTuple):
    search: Search
    vector: bool

    def call(self, role: Role, box: Box, text: int, reply: int) -> Usage:
        """One call that shows a tile or a crop."""
        search, family = self.search, self.search.models[role].family
        pixels = search.tile_pixels if role == "reader" else search.crop_pixels
        image = search.shown(role, box.size, pixels, self.vector).area // family.pixels_per_token
        if search.settings.reading == "score" if role == "reader" else not family.writes_json:
            text, reply = 25, 0
        return Usage(calls=1, input_tokens=image + text, output_tokens=reply)

    def prompt(self, name: str, **values: Any) -> int:
        return len(self.search.prompt(name, frame=" " * 50, **values).encode()) // 4


def _add_finding(found: Estimate, tariff: _Tariff, sizes: Mapping[int, Size]) -> None:
    search = tariff.search
    what, stated = search.episode.question, search.settings.size
    listing = tariff.prompt("find", what=what, most=0)
    checking = tariff.prompt("find_check", what=what, box=[], schema=None)
    first, coarsest = sizes[min(sizes)].box, stated
    if scale.worth_estimating(search, first):
        coarsest = scale.AMPLE * scale.MOST_SHRINK_ON_A_GUESS
        for end in (found.least, found.most):
            end["main"] += tariff.call("main", first, checking, _SHORT_REPLY)
    for size in sizes.values():
        for box in scale.scan_boxes(search, size.box, coarsest):
            found.least["reader"] += tariff.call("reader", box, listing, _EMPTY_LIST)
        for box in scale.scan_boxes(search, size.box, stated):
            found.scan_calls += 1
            found.most["reader"] += tariff.call("reader", box, listing, _SHORT_REPLY)
            if search.settings.check:
                crop = scale.crop_around(Box(0, 0, stated or 1, stated or 1), size.box)
                found.most["main"] += tariff.call("main", crop, checking, _SHORT_REPLY)


def _add_question(found: Estimate, tariff: _Tariff, sizes: Mapping[int, Size]) -> None:
    search, strategy = tariff.search, tariff.search.episode.strategy
    family, limits = search.models["main"].family, search.settings.limits
    shown = list(sizes.values())[:PAGES_SHOWN]
    pixels = sum(family.fit(size, search.overview_pixels // len(shown)).area for size in shown)
    opening = pixels // family.pixels_per_token + tariff.prompt("question")
    if family.writes_json:
        opening += tariff.prompt("grid" if strategy == "guided" else strategy)
        opening += _TOOLS * (strategy != "direct")
    found.least["main"] += Usage(calls=1, input_tokens=opening, output_tokens=1)

    tile = grid(shown[0].box, 3, 3, search.settings.overlap)[0][0]
    reading = tariff.call("reader", tile, TEXT_TOKENS_PER_TILE - _SHORT_REPLY, _SHORT_REPLY)
    tiles = limits.reader_calls * ("reader" in found.models)
    turns = limits.turns or TURNS[strategy]
    # Each turn reads all that came before it, which half way is half of the crops and reports.
    gathered = (turns - 1) * (search.crop_pixels // family.pixels_per_token) + tiles * _REPORT_LINE
    context = min(opening + gathered // 2, search.models["main"].context or limits.tokens)
    share = min(1, limits.tokens / (turns * (context + _LONG_REPLY) + tiles * reading.tokens))
    turn = Usage(calls=1, input_tokens=context, output_tokens=_LONG_REPLY)
    for role, usage, count in [("main", turn, turns), ("reader", reading, tiles)][
        : len(found.models)
    ]:
        found.most[role] += Usage(
            calls=count,
            input_tokens=round(usage.input_tokens * count * share),
            output_tokens=round(usage.output_tokens * count * share),
        )
    for size in sizes.values() if search.settings.thorough else ():
        rows = grid(size.box, *covering(size, search.tile_side, search.settings.overlap))
        for box in chain.from_iterable(rows):
            for end in (found.least, found.most):
                end["reader"] += tariff.call("reader", box, TEXT_TOKENS_PER_TILE, _SHORT_REPLY)
