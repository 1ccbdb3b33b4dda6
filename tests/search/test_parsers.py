"""Whatever a model writes, reading it gives a value or a clear refusal."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import vps
from vps.geometry import Box, Coordinates, Size
from vps.models import ToolCall
from vps.search.readers import parse_record

TILE = Coordinates("unit", Box(100, 200, 500, 600), Size(512, 512))
GOOD = '{"useful": true, "priority": 2, "evidence": "a {sign}", "bbox": [0, 0, 0.5, 0.5]}'

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
values = st.recursive(scalars | st.floats(0, 1), lambda inner: st.lists(inner, max_size=5))
boxes = st.lists(st.floats(-0.2, 1.2), min_size=4, max_size=4)


def objects(*names):
    return st.dictionaries(st.sampled_from(names), values | boxes).map(json.dumps)


@pytest.mark.parametrize(
    "text",
    [GOOD, f"```json\n{GOOD}\n```", f'Like {{"useful": false}}? No: {GOOD} Done.', f"[{GOOD}]"],
)
def test_a_record_is_found_in_its_wrapping(text):
    record = parse_record(text, TILE)
    assert (record.useful, record.evidence, record.bbox) == (True, "a {sign}", (100, 200, 300, 400))


@pytest.mark.parametrize(
    "bbox", ["[0.5, 0.5, 0.1, 0.1]", '"left"', "[1e999, 0, 1, 1]", "[[]]", "7"]
)
def test_a_bad_box_loses_the_box_and_keeps_the_finding(bbox):
    record = parse_record(f'{{"useful": true, "candidate_answer": 17, "bbox": {bbox}}}', TILE)
    assert (record.useful, record.candidate_answer, record.bbox) == (True, "17", None)


@pytest.mark.parametrize(
    "box", ['"bbox_2d": [0, 0, 0.5, 0.5]', '"bbox": [[0, 0, 0.5, 0.5]]', '"bbox": "[0,0,0.5,0.5]"']
)
def test_slips_with_one_meaning_are_understood(box):
    slips = '"priority": null, "candidate_answer": true, "evidence": ["a", "b"]'
    record = parse_record(f'{{"useful": true, {slips}, {box}}}', TILE)
    assert (record.candidate_answer, record.evidence) == ("yes", "a; b")
    assert record.bbox == (100, 200, 300, 400)


def test_half_a_character_in_a_record_can_be_stored():
    cut = parse_record('{"useful": true, "evidence": "a \\ud83d"}', TILE)
    assert json.loads(cut.model_dump_json())["evidence"] == "a \ufffd"
    assert parse_record('{"useful": true, "evidence": "\\ud83d\\ude00"}', TILE).evidence == "😀"


@settings(max_examples=500)
@given(
    objects("useful", "priority", "evidence", "candidate_answer", "bbox", "confidence"), st.data()
)
def test_fuzzed_records(text, data):
    text = text[: data.draw(st.integers(0, 4 * len(text)))] + data.draw(st.text('{}[]":, '))
    with suppress(ValueError):
        record = parse_record(text, TILE)
        assert 0 <= record.priority <= 3 and 0 <= record.confidence <= 1
        assert record.bbox is None or record.bbox.share_in(TILE.region) == 1


pieces = ["Evidence:", "Answer:", "\n", "[", "]", "0.5", "1", ",", " ", "-", ".", "page ", "B", "*"]


@settings(max_examples=150)
@given(
    st.sampled_from(["zoom_in", "grid_search"]),
    objects("boxes", "box", "n", "page", "query") | st.text(max_size=20),
    st.lists(st.sampled_from(pieces)).map("".join),
)
def test_fuzzed_calls_and_replies_end_in_an_episode(name, arguments, words):
    def reply(request):
        if not request.tools:
            return GOOD
        if request.messages[-1].views and len(request.messages) == 2:
            return vps.Message(
                role="assistant", calls=[ToolCall(id="1", name=name, arguments=arguments)]
            )
        return words

    result = vps.ask(Image.new("RGB", (97, 61)), "What?", model=vps.FunctionModel(reply))
    assert bool(result.answer) == (result.status == "answered")
    assert all(item.box.share_in(Box(0, 0, 97, 61)) == 1 for item in result.evidence)
