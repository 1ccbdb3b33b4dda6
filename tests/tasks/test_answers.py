"""What a reply states, and which option it chooses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vps.search.answers import letter, read_choice, stated_answer

COLOURS = ["red", "dark red", "blue", "red and white"]
SIDES = ["The cat is on the left side of the door.", "The cat is on the right side of the door."]


def test_letters_go_on_past_z():
    assert [letter(n) for n in (0, 25, 26, 27, 701, 702)] == ["A", "Z", "AA", "AB", "ZZ", "AAA"]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("I looked closely.\nAnswer: 17", "17"),
        ("**Answer:** 17", "17"),
        ("**Final Answer**: `17`", "17"),
        ("## Final answer\n\n17", "17"),
        ("Answer: 12\nNo, that was the other one.\nAnswer: 17", "17"),
        ("<think>Answer: 12</think><answer>17</answer> I hope that helps.", "17"),
        ("<answer>\nAnswer: 17", "17"),
        (r"Answer: $\boxed{\text{17}}$", "17"),
        (r"\boxed{\frac{1}{2}} is it", r"\frac{1}{2}"),
        ("<|begin_of_box|>17<|end_of_box|>", "17"),
        ("It is blurred, so the answer is 17.", "17."),
        ("Answer: 17\n\nExplanation: 12 is on another.", "17"),
        ("Answer:\r\n- OPEN\r\n- 9 to 5", "- OPEN\n- 9 to 5"),
        ("Answer: 17\nAnswer:", "17"),
        ("答案\uff1a17", "17"),
        ("The jersey says *17*.", "The jersey says *17*."),
        ("Answer: *17*", "17"),
        ("Answer: $5 or $6", "$5 or $6"),
        ("Answer: file_name_1", "file_name_1"),
        ("Answer: Note: wet paint", "Note: wet paint"),
        ("Answer:\nNote: wet paint", "Note: wet paint"),
        ("I cannot tell what the answer is here.", "I cannot tell what the answer is here."),
        ("<think>It may be 17, or", ""),
        ("Answer:", ""),
        ("", ""),
    ],
)
def test_stated_answer(reply, answer):
    assert stated_answer(reply) == answer


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("Answer: B", "B"),
        ("Answer: **D**", "D"),
        ("Based on the sign, C", "C"),
        ("Not (A). Final answer: D", "D"),
        ("Answer B", "B"),
        ("Answer - C", "C"),
        ("answer: b", "B"),
        ("(c)", "C"),
        ("\uff22", "B"),
        ("答案是C", "C"),
        ("C. blue", "C"),
        ("C) Blue.", "C"),
        ("C blue", "C"),
        ("I think option c fits.", "C"),
        ("I would go with B here", "B"),
        ('{"answer": "C"}', "C"),
        ("A is correct.", "A"),
        ("A blue car.", "C"),
        ("It is dark red.", "B"),
        ("It's red and white", "D"),
        ("It is not red but blue.", "C"),
        ("Blue rather than red.", "C"),
        ("(A) is wrong, and (C) is right.", "C"),
        ("A, B and D are wrong, so C.", "C"),
        ("Neither A nor B. C.", "C"),
        ("It could be red or blue, but I zoomed in. Therefore it is blue.", "C"),
        ("C, because (A) shows another car.", "C"),
        ("Answer: C\nThe red one is a van.", "C"),
        ("Answer: C\nThe van beside it is red, so I skipped it.", "C"),
        ("Answer: (C) blue. Option A would be the van, so it is out.", "C"),
        ("Answer: A\nWait. The correct answer is C.", "C"),
        ("Answer: C. The van is parked, so red is out.", "C"),
        ("The sign at Gate B is blue.", "C"),
        ("A. red\nB. dark red\nC. blue\nD. red and white\nThe answer is C", "C"),
        ("", None),
        ("E", None),
        ("Answer: N/A", None),
        ("It shows 20 °C", None),
        ("A. red: unlikely\nC. blue: likely\n\nC", "C"),
        ("A\nB", None),
        ("A car is parked there.", None),
        ("I see a B-52 from the U.S.A.", None),
        ("It is near Gate C", None),
        ("A or B", None),
        ("A/B", None),
        ("(A), (C)", None),
        ("Answer: A. blue", None),
        ("red or blue", None),
        ("It is not blue.", None),
        ("The answer is not B.", None),
        ("I don't think it is C", None),
        ("I cannot tell whether it is blue.", None),
        ("A. red\nB. dark red\nC. blue\nD. red and white", None),
    ],
)
def test_read_choice(reply, choice):
    assert read_choice(reply, COLOURS) == choice


@pytest.mark.parametrize(
    ("reply", "options", "choice"),
    [
        ("left", SIDES, "A"),
        ("The cat is to the right of the door", SIDES, "B"),
        ("The door is to the right of the cat", SIDES, None),
        ("The cat is right of the door. The one on the left is a dog.", SIDES, None),
        ("A", ["B", "A"], "A"),
        ("A. B", ["B", "A"], "A"),
        ("(B) A", ["B", "A"], "B"),
        ("X", ["Q", "X"], "B"),
        ("It shows a letter X", ["A", "X"], "B"),
        ("Gate B", ["Gate B", "Gate A"], "A"),
        ("It is at Gate A.", ["Gate B", "Gate A"], "B"),
        ("three", ["13", "3", "3.5"], "B"),
        ("It says 3.5 m", ["5", "3", "3.5"], "C"),
        ("-3", ["3", "-3"], "B"),
        ("The one at the back has 2", ["1", "2"], "B"),
        ("Yes, no doubt.", ["yes", "no"], "A"),
        ("No, there is no cat.", ["yes", "no"], "B"),
        ("I have no idea.", ["yes", "no"], None),
        ("It is not open.", ["open", "not open"], "B"),
        ("There is no such bus.", ["red", "there is no such bus"], "B"),
        ("I see nothing", list("123456789"), None),
        ("grey", ["gray", "green"], "A"),
        ("是红色的", ["蓝色", "红色"], "B"),
        ("?", ["!", "?"], "B"),
        ("red", ["red", "Red"], None),
    ],
)
def test_read_choice_with_awkward_options(reply, options, choice):
    assert read_choice(reply, options) == choice


PIECES = [
    *["Answer:", "Final answer", "the answer is", "<answer>", "</answer>", r"\boxed{", "}", "{"],
    *["<think>", "</think>", "**", "$", "(", ")", ".", ",", "\n", " ", " ", "not ", "or ", "so "],
    *["A", "B", "a", "I", "red", "dark", "1", "one", "-", "ß", "İ", "½", "Option "],
]
soup = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)
plain_options = st.lists(
    st.sampled_from([*COLOURS, "7", "17", "1.7", "a cat", "no", "Gate 4", "T-shirt"]),
    min_size=2,
    unique=True,
)


@given(soup, st.lists(soup, max_size=5))
def test_any_reply_gives_an_option_or_none(reply, options):
    assert read_choice(reply, options) in [None, *map(letter, range(len(options)))]


@given(soup, plain_options, st.data())
def test_the_last_stated_answer_wins_whatever_came_before(before, options, data):
    index = data.draw(st.integers(0, len(options) - 1))
    said = data.draw(st.sampled_from(["{0}", "({0})", "{0}. {1}", "**{0}**", "{1}", "Option {0}"]))
    frame = data.draw(st.sampled_from(["Answer: %s", "<answer>%s</answer>", r"\boxed{%s}"]))
    reply = (
        before.replace("<think>", "") + "\n" + frame % said.format(letter(index), options[index])
    )
    assert read_choice(reply, options) == letter(index)
