"""What each view showed of one thing, and which places deserve a closer look."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vps.images import Region, View
from vps.models import Reply
from vps.search.episode import Record, Step
from vps.search.scoring import Spot, find_spots, log_odds, outline
from vps.search.state import Search

SURE = 3  # log-odds
LEGIBLE = 2  # times: a view that is shrunk more than this hides detail
# Attention is true to about a sixteenth of a view, so a crop of this share still holds the thing.
ZOOM = 0.45


class Lead(NamedTuple):
    """A place that has not been looked at closely yet."""

    region: Region
    promise: float  # on the scale of log-odds
    source: "Sighting"


@dataclass(frozen=True)
class Sighting:
    view: View
    odds: float  # the log-odds that the view holds the thing
    spots: list[Spot]  # where in the view, strongest first; empty if the model cannot tell
    lead: Lead | None = None  # what led to this view, if it is a crop

    @classmethod
    def scored(cls, view: View, reply: Reply, lead: Lead | None = None) -> "Sighting":
        return cls(view, log_odds(reply), find_spots(view.region.box, reply.attention), lead)

    @classmethod
    def written(cls, view: View, record: Record) -> "Sighting":
        # A reader that writes is surer of its priority than of its number.
        odds = record.priority + record.confidence if record.useful else record.confidence - 4
        return cls(view, odds, [Spot(record.bbox, 1)] if record.bbox and record.useful else [])

    @property
    def merit(self) -> float:
        """All that speaks for its strongest spot."""
        return self._promise(self.spots[0].weight if self.spots else 1)

    @property
    def side(self) -> float:
        return math.sqrt(self.view.region.box.area)

    @property
    def centre(self) -> tuple[float, float]:
        return (self.spots[0].box if self.spots else self.view.region.box).centre

    @property
    def place(self) -> Region:
        """As tight as is known. A crop was cut to the thing, and its spot may be only a part."""
        region = self.view.region
        loose = self.spots and not self.lead
        return region.at(outline(region.box, self.spots[0])) if loose else region

    def leads(self, page: Region) -> list[Lead]:
        side = self.side * ZOOM
        return [
            Lead(page.at(box.grown(side, side, page.box)), self._promise(weight), self)
            for box, weight in self.spots
        ] or [Lead(self.view.region, self.merit, self)]

    def _promise(self, weight: float) -> float:
        """The model's yes and its attention both count, and the view before counts half."""
        return self.odds / 2 + 2 * math.log(weight) + (self.lead.promise / 2 if self.lead else 0)


@dataclass
class Candidate:
    """One place, in ever closer views."""

    views: list[Sighting]

    @property
    def odds(self) -> float:
        return max(sighting.odds for sighting in self.views)

    @property
    def confirmed(self) -> bool:
        """One of many views says yes by chance, so it takes the two best, its tile among them."""
        lead = self.views[0].lead
        odds = [sighting.odds for sighting in ([lead.source] if lead else []) + self.views]
        return sum(sorted(odds)[-2:]) > 0

    @property
    def merit(self) -> float:
        first = self.views[0]
        return first.merit + (self.odds - first.odds) / 2

    @property
    def closest(self) -> Sighting:
        """The closest view that still shows the thing."""
        return [s for s in self.views if s.odds >= min(self.odds - SURE, SURE)][-1]


def read_grid(search: Search, step: Step) -> list[Sighting]:
    """A record keeps one box. The call behind it has the odds and every spot."""
    asked = search.prompt("reader_score", query=step.query)
    replies = {
        call.messages[0].views[0]: call.reply
        for call in search.episode.calls
        if call.role == "reader" and call.reply and call.messages[0].text == asked
    }
    return [
        Sighting.scored(tile.view, replies[tile.view])
        if tile.view in replies
        else Sighting.written(tile.view, tile.record)
        for tile in step.tiles
        if tile.record
    ]


def distinct(leads: Iterable[Lead]) -> Iterator[Lead]:
    """Best first. Overlapping tiles point at one place twice."""
    kept: list[Region] = []
    for lead in sorted(leads, key=lambda lead: -lead.promise):
        if all(lead.region.share_in(region) < 0.5 for region in kept):
            kept.append(lead.region)
            yield lead


def shares(scores: list[float]) -> list[float]:
    """Softmax."""
    weights = [math.exp(score - max(scores)) for score in scores]
    return [weight / sum(weights) for weight in weights]
