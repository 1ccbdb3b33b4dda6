"""What the guided procedure takes a question to ask. The wordings are model-written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vps.search.guided import english
from vps.search.guided.answering import essentials
from vps.search.guided.phrases import singular
from vps.search.guided.question import understand

THINGS = ["kettle", "watering can", "girl's scarf", "man with a red hat", "wall painting"]
ABOUT_ONE = [
    "What colour is the {}?",
    "Identify the {}'s main color.",
    "Take a look at the {}. Which shade is it, mostly?",
    "There is a {} somewhere in the photo; what is it made of?",
    "Is the {} green or white?",
    "In what colour has the {} been painted?",
    "What pattern does the {} exhibit?",
    "What kind of animal is depicted on the {}?",
    "Which number is printed on the {}?",
    "How many colours does the {} have?",
    "Is the {} facing left or right in the picture?",
]
# Each with the option that holds if {0} is left of {1}, and the one that holds if it is not.
ABOUT_TWO = [
    ("Is the {0} to the left or to the right of the {1}?", "left", "right"),
    ("Relative to the {1}, where is the {0}?", "On its left", "On its right"),
    ("Which side of the {1} is the {0} on?", "The left side", "The right side"),
    ("Find the {1}. Does the {0} sit left or right of it?", "left", "right"),
    ("Taking the {1} as the reference, on which side does the {0} lie?", "left", "right"),
    ("Starting from the {1}, would you go left or right to reach the {0}?", "left", "right"),
    ("Is the {0} left or right, if the {1} is what you go by?", "left", "right"),
    ("As you face the picture, is the {0} left or right of the {1}?", "left", "right"),
    ("Does the {1} have the {0} on its left or on its right?", "left", "right"),
    ("Does the {0} appear to the right of the {1}?", "No", "Yes"),
    ("Which is further right, the {0} or the {1}?", "The {1}", "The {0}"),
    ("Where is the {0}?", "Left of the {1}", "Right of the {1}"),
    ("Which is true?", "The {0} is left of the {1}.", "The {1} is left of the {0}."),
]


@pytest.mark.parametrize("wording", ABOUT_ONE)
def test_one_thing_is_named_however_it_is_asked_about(wording):
    for thing in THINGS:
        question = understand(wording.format(thing), [])
        assert (question.things, question.positions, question.counts) == ([thing], {}, False)


@pytest.mark.parametrize("texts", ABOUT_TWO)
def test_options_are_placed_whichever_thing_is_named_first(texts):
    for pair in zip(THINGS, THINGS[1:] + THINGS[:1], strict=True):
        text, left, right = (text.format(*pair) for text in texts)
        question = understand(text, [right, left])
        assert sorted(question.things) == sorted(pair)
        step = -1 if question.things[0] == pair[0] else 1
        assert question.positions == {left: (step, 0), right: (-step, 0)}


@pytest.mark.parametrize(
    "text", ["Describe this picture.", "What is the weather like?", "Is it day or night?"]
)
def test_a_question_about_the_scene_names_nothing(text):
    question = understand(text, [])
    assert (question.things, question.unclear) == ([], False)


@pytest.mark.parametrize(
    ("text", "thing"),
    [
        ("What is the room number on the blue plate?", "blue plate"),
        ("Read the English word on the sign.", "sign"),
        ("What number is shown next to B3?", "label B3"),
        ("What is the number of the bus?", "bus"),
        ("What colour is the car on the left?", "car"),
        ("Is the cup in his left or right hand?", "cup"),
    ],
)
def test_what_is_asked_is_not_sought(text, thing):
    question = understand(text, [])
    assert (question.things, question.positions, question.counts) == ([thing], {}, False)


@pytest.mark.parametrize(
    "text", ["Welche Farbe hat das Auto?", "汽车是什么颜色?", "¿De qué color es?"]
)
def test_other_languages_are_left_to_the_readers(text):
    assert understand(text, []).unclear


def test_options_lose_only_what_they_share():
    assert essentials(["The van is dark red now.", "The van is red now."]) == ["dark red", "red"]
    assert essentials(["red", "dark red"]) == ["red", "dark red"]


WORDS = sorted(english.LINKS | english.BE | english.DIRECTIONS.keys() | english.QUESTION_WORDS)
SENTENCES = st.lists(st.sampled_from([*WORDS, *["the", "dog", "cat's", "or", "?"] * 12])).map(
    " ".join
)


@given(SENTENCES | st.text(), st.lists(SENTENCES | st.text(), max_size=4))
def test_names_are_the_askers_own_words(text, options):
    said = " ".join([text, *options]).lower()
    for thing in understand(text, options).things:
        assert thing
        assert all(word in said.replace("’", "'") for word in thing.split())


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("What is the rating written next to pump P-3?", ["P-3"]),
        ("How large is room G.07?", ["G.07"]),
        ("What is R12's resistance?", ["R12"]),
        ("What is the size of the valve V-106?", ["V-106"]),
        ("What does the box labelled AHU-4 say?", ["AHU-4"]),
        ("Which fuse lies between K1 and K2?", ["K1", "K2"]),
        ("What colour is the F1 car?", []),
        ("What colour is the BMW X5?", []),
        ("What is written on the grey F-16?", []),
        ("Who holds A4 paper?", []),
        ("What colour is the boat with the number 869?", []),
    ],
)
def test_a_tag_is_sought_by_its_letters(text, codes):
    question = understand(text, [])
    assert (question.things if question.tagged else []) == [f"label {code}" for code in codes]


def test_finding_a_tag_settles_only_whether_the_tag_is_there():
    assert understand("Is there a pump P-9?", []).exists
    assert not understand("Is there a valve next to P-3?", []).exists
    assert not understand("Is there a valve in room G.05?", []).exists


@pytest.mark.parametrize(
    ("many", "one"),
    [
        ("People with hats", "person with hats"),
        ("damaged insulators", "damaged insulator"),
        ("women wearing gloves", "woman wearing gloves"),
        ("sports cars", "sports car"),
        ("boxes of batteries", "box of batteries"),
        ("batteries", "battery"),
        ("buses", "bus"),
        ("shelves", "shelf"),
        ("gate valves", "gate valve"),
        ("red ties", "red tie"),
        ("cactus", "cactus"),
        ("sunglasses", "sunglasses"),
    ],
)
def test_a_plural_is_made_singular_and_a_singular_is_kept(many, one):
    assert singular(many) == singular(one) == one
