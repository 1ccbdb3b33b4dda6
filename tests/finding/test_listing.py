import pytest

from vps.geometry import Box, Coordinates, Size
from vps.search.finding.listing import parse_listing

TILE = Coordinates("thousand", Box(0, 0, 500, 500), Size(500, 500))
THING = '{"bbox_2d": [0, 0, 500, 500], "label": "a car", "confidence": null}'


@pytest.mark.parametrize("text", [f"[{THING}]", f"```json\n[{THING}]\n```"])
def test_a_bare_list_is_a_listing(text):
    (sighting,), crowded = parse_listing(text, TILE)
    assert (sighting.box, sighting.note, crowded) == ((0, 0, 250, 250), "a car", False)


def test_a_bare_box_is_no_listing():
    with pytest.raises(ValueError):
        parse_listing("[0, 0, 500, 500]", TILE)
