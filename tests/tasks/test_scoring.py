"""Scores by rules, and rotations."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vps.search.answers import letter
from vps.tasks import Task, rotations, score_by_rules


def verdict(answer, reply, options=()):
    question = "What is on the car in lane 2?"
    task = Task(id="1", image=b"", question=question, options=list(options), answer=answer)
    score = score_by_rules(task, reply)
    assert score.scorer == "rules"
    assert not (score.correct and score.unreadable)
    return None if score.unreadable else score.correct


@pytest.mark.parametrize(
    ("answer", "reply", "expected"),
    [
        ("17", "Answer: 17", True),
        ("17", "The number is seventeen.", True),
        ("17", "The car in lane 2 has 17 on it.", True),
        ("17", "It is 17, not 71.", True),
        ("17", "The one on the left says 17", True),
        ("17", "It shows the 17 in white.", True),
        ("17", "No. 17", True),
        ("17", "#17", True),
        ("17", "Answer: 17 (the other says 12)", True),
        ("17", "170", False),
        ("17", "-17", False),
        ("17", "17A", None),
        ("17", "17 or 71", None),
        ("17", "I cannot see it.", None),
        ("2", "I cannot see the car in lane 2.", None),
        ("2", "2", True),
        ("2", "There are 2.", True),
        ("3.25", "It costs $3.250", True),
        ("3,25", "3.25", True),
        ("$3.25", "3.25 dollars", True),
        ("3.25", "3.2", False),
        ("0.5", ".5", True),
        ("5", ".5", False),
        ("1200", "1,200kg", True),
        ("23", "twenty-three", True),
        ("20", "twenty-three", False),
        ("3.0", "3", True),
        ("007", "7", False),
        ("0", "None.", True),
        ("0", "No idea.", None),
        ("0", "There are no birds.", True),
        ("1", "I could not find one.", None),
        ("4", "I can't see it after 4 tries", None),
        ("3", "I cannot see all of them, but there are 3.", True),
        ("3", "I see 3 cranes. The number is 17.", False),
        ("4", "I counted 3. Actually there are 4.", True),
        ("3", "There are 3 in total. 2 are red.", True),
        ("5", "5 million", False),
        ("1500", "1.5 thousand", True),
        ("100", "one hundred", True),
        ("5", "minus 5", False),
        ("red", "It is red. No wait, it is blue.", False),
        ("Stop. Wait here", "STOP. WAIT HERE", True),
        ("Marlo", "<answer>MARLO</answer>", True),
        ("Marlo", 'The awning says "Marlo".', True),
        ("Marlo", "Marlon", False),
        ("red", "A red car.", True),
        ("red", "It is red because of the paint", True),
        ("red", "It is not red.", False),
        ("red", "It is red or blue.", False),
        ("red", "blue or red", False),
        ("red", "dark red", False),
        ("red", "I cannot tell if it is red", False),
        ("a ladder", "Ladder", True),
        ("AB-123", "AB 123", True),
        ("555-0199", "555 0199", True),
        ("12:30", "It says 12:30.", True),
        ("C++", "C", False),
        ("Gate A", "Gate", False),
        ("yes", "Yes, there is one.", True),
        ("True", "yes", True),
        ("yes", "No.", False),
        ("no", "No idea", False),
        ("red", "", None),
    ],
)
def test_numbers_and_short_text(answer, reply, expected):
    assert verdict(answer, reply) is expected


@pytest.mark.parametrize(
    ("answer", "reply", "expected"),
    [
        ("B", "Answer: B", True),
        ("A", "Answer: B", False),
        ("A", "A tricky one.", None),
        ("A,C", "Answer: CA", True),
        ("A,C", "(A) and (C)", True),
        ("A,C", "Answer: A. red, C. blue", True),
        ("A,C", "(A) red\n(C) blue", True),
        ("A,C", "Red and blue, but not green.", True),
        ("A,C", "A", False),
        ("A,C", "A, B, C", False),
        ("A", "A, C", None),
    ],
)
def test_choices(answer, reply, expected):
    assert verdict(answer, reply, ["red", "green", "blue"]) is expected


@given(st.text(min_size=1).filter(str.strip), st.text())
def test_any_answer_and_reply_can_be_scored(answer, reply):
    assert verdict(answer, reply) in (True, False, None)


@given(st.from_regex(r"[A-Za-z0-9]+(?:[ .,:/-][A-Za-z0-9]+){0,3}", fullmatch=True))
def test_the_gold_answer_itself_is_right(answer):
    assert verdict(answer, f"Answer: {answer}")


@given(st.integers(2, 6), st.data())
def test_rotations_put_the_right_option_in_every_place(count, data):
    right = data.draw(st.integers(0, count - 1))
    options = [f"text {n}" for n in range(count)]
    task = Task(id="q", image=b"", question="?", options=options, answer=letter(right))
    turned = rotations(task)
    assert turned[0].options == options
    assert len({t.id for t in turned}) == len({t.answer for t in turned}) == count
    for t in turned:
        assert t.options[ord(t.answer) - ord("A")] == options[right]
        assert t.options == [options[n] for n in t.option_order]
        assert (t.rotation_of, t.group) == ("q", "q")
        assert rotations(t) == [t]


@pytest.mark.parametrize(("reply", "right"), [("(B) brass", True), ("Answer: A", False)])
def test_options_left_in_the_question_are_still_answered_by_letter(reply, right):
    task = Task(id="1", image=b"", question="The latch? A.wood B.brass Choose.", answer="B")
    assert score_by_rules(task, reply).correct is right
