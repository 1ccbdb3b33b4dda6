import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vps.errors import InputError, ModelFailure, Outage
from vps.evaluation.records import WELL_FORMED, TileCase, local_reward
from vps.geometry import Box, Size
from vps.images import Region, View
from vps.models import Message, Reply
from vps.models.function import FunctionModel
from vps.search.episode import Record

VIEW = View(region=Region(source="s", page=1, box=Box(1000, 0, 2000, 1000)), size=Size(500, 500))
FOUND = {
    "evidence": "a bus",
    "useful": True,
    "priority": 2,
    "candidate_answer": None,
    "bbox": [200, 200, 400, 400],
    "confidence": 1,
}
NOTHING = {"useful": False, "bbox": None}
LABEL = Record(**FOUND | {"bbox": Box(1200, 200, 1400, 400)})
ANSWERS = {"priority": 3, "candidate_answer": "red"}


def said(text=None, truncated=False, **changes):
    message = Message(role="assistant", parts=(text or json.dumps(FOUND | changes),))
    return Reply(message=message, truncated=truncated)


def case(label=LABEL, options=("blue", "red"), answer="red", **changes):
    label = label and label.model_copy(update=changes)
    return TileCase(VIEW, "thousand", label, answer, "Which bus?", options)


@pytest.mark.parametrize(
    "reply",
    [
        said(f"Here: {json.dumps(FOUND)}"),
        said('{"useful": true}'),
        said(useful="true"),
        said(priority=4),
        said(note="more"),
        said(bbox=[400, 400, 200, 200]),
        said(confidence=float("nan")),
        said(truncated=True),
    ],
)
async def test_a_slip_gets_nothing_and_costs_no_judge(reply):
    assert await local_reward(reply, case()) == 0
    assert await local_reward(reply, case(None), FunctionModel(pytest.fail)) == 0


@pytest.mark.parametrize(
    ("changes", "label", "reward"),
    [
        ({}, {}, 1),
        ({"bbox": [200, 200, 300, 400]}, {}, 0.75),
        ({"bbox": None}, {}, 0.5),
        ({"bbox": None}, {"bbox": None}, 1),  # a teacher gave no box
        ({}, NOTHING, WELL_FORMED),
        (NOTHING, {}, WELL_FORMED),
        (NOTHING, NOTHING, 1),
        ({"priority": 3}, {}, 0.9),
        ({"priority": 0}, {}, 0.81),
        (ANSWERS, ANSWERS, 1),
        (ANSWERS | {"candidate_answer": "B"}, ANSWERS, 1),
        ({"priority": 3}, ANSWERS, 0.9),
        (ANSWERS | {"candidate_answer": "blue"}, ANSWERS, 0.5),
        ({"candidate_answer": "Red."}, {}, 1),
        ({"candidate_answer": "blue"}, {}, 0.5),
        ({"candidate_answer": "It is red"}, {"options": ()}, 1),
        ({"candidate_answer": "A and B"}, {"answer": "blue, red"}, 1),
        ({"candidate_answer": "red"}, {"answer": None}, 0.5),
    ],
)
async def test_a_record_against_its_label(changes, label, reward):
    assert await local_reward(said(**changes), case(**label)) == pytest.approx(reward)


async def test_the_worst_finding_beats_a_miss():
    worst = said(bbox=None, priority=0, candidate_answer="blue")
    assert await local_reward(worst, case(**ANSWERS)) > WELL_FORMED


@given(st.integers(0, 198))
async def test_the_reward_falls_as_the_box_slides_off(shift):
    near, far = [
        await local_reward(said(bbox=[200 + by, 200, 400 + by, 400]), case())
        for by in (shift, shift + 1)
    ]
    assert 0 < near - far < 0.01


async def test_the_judge_sees_the_tile_and_the_box_in_its_own_frame():
    asked = []
    judge = FunctionModel(lambda request: asked.append(request) or "A bus.\n**Grade: 5/10**")
    assert await local_reward(said(), case(None), judge) == pytest.approx(0.55)
    (message,) = asked[0].messages
    assert message.views[0].region == VIEW.region
    assert "[0.2, 0.2, 0.4, 0.4]" in message.text and "Which bus?" in message.text


@pytest.mark.parametrize(
    "trouble", [Outage("down"), ModelFailure("refused"), "I see 3", "Grade: 11"]
)
async def test_a_judge_without_a_grade_is_never_a_zero(trouble):
    def judge(request):
        if isinstance(trouble, str):
            return trouble
        raise trouble

    with pytest.raises(Outage):
        await local_reward(said(), case(None), FunctionModel(judge))
    with pytest.raises(InputError, match="needs a judge"):
        await local_reward(said(), case(None))
