"""Readers that see exactly what their tile holds must give back exactly the objects."""

import random

from hypothesis import given
from hypothesis import strategies as st

from vps.geometry import Box, grid
from vps.search.finding.merging import Sighting, merge

PAGE = Box(0, 0, 3000, 2000)
LEFT, RIGHT = Box(0, 0, 1000, 1000), Box(900, 0, 1900, 1000)


def seen_in(tiles, things):
    parts = ((thing.intersection(tile), tile) for tile in tiles for thing in things)
    return [Sighting(part, tile) for part, tile in parts if part]


def boxes(sightings):
    return sorted(sighting.box for sighting in merge(sightings))


@given(st.integers(0, 10**6), st.integers(2, 7), st.sampled_from([0.05, 0.1, 0.3]))
def test_any_layout_comes_back_as_it_was(seed, n, overlap):
    rng, things = random.Random(seed), []
    for _ in range(80):
        longest = rng.choice([20, 60, 900])
        x, y = rng.randrange(2990), rng.randrange(1990)
        if things and rng.random() < 0.5:  # one pixel from the last
            x, y = min(things[-1].x2 + 1, 2990), things[-1].y1
        thing = Box(x, y, x + rng.randint(6, longest), y + rng.randint(6, longest))
        if not any(map(thing.intersection, things)):
            things.append(thing.intersection(PAGE))
    tiles = [tile for row in grid(PAGE, n, n, overlap) for tile in row]
    assert boxes(seen_in(tiles, things)) == sorted(things)


def test_loose_boxes_of_one_thing_merge():
    seen = [Sighting(Box(920, 100, 970, 150), LEFT), Sighting(Box(930, 112, 985, 160), RIGHT)]
    assert boxes(seen) == [Box(920, 100, 985, 160)]


def test_neighbours_stay_two_when_each_reader_saw_only_one():
    seen = [Sighting(Box(910, 100, 940, 130), LEFT), Sighting(Box(941, 100, 971, 130), RIGHT)]
    assert len(boxes(seen)) == 2


def test_a_slanting_thing_is_one():
    seen = [Sighting(Box(500, 0, 1000, 500), LEFT), Sighting(Box(900, 400, 1400, 900), RIGHT)]
    assert boxes(seen) == [Box(500, 0, 1400, 900)]


def test_what_one_reader_told_apart_stays_apart():
    pair = [Sighting(Box(910, 100, 950, 140), LEFT), Sighting(Box(930, 100, 970, 140), LEFT)]
    assert len(boxes([*pair, Sighting(Box(910, 100, 970, 140), RIGHT)])) == 2
