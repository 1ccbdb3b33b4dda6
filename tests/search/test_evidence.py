import numpy as np
import pytest
from picture_tools import pdf
from PIL import Image
from sight import near, record, script, searcher
from standin import call

GRID = call("grid_search", n=4)
ELSEWHERE = call("zoom_in", boxes=[0, 0, 0.2, 0.2])


def test_a_search_that_saw_nothing_presents_no_evidence(search):
    result, _ = search(script(GRID, ELSEWHERE, "Answer: blue", reader=lambda seen: record()))
    assert (result.answer, result.found, result.evidence) == ("blue", False, [])
    assert "Nothing was found" in str(result)


def test_a_model_may_reject_its_readers_leads(search):
    result, _ = search(script(GRID, "Evidence: none\nAnswer: There is none."))
    assert (result.answer, result.found) == ("There is none.", False)


@pytest.mark.parametrize(
    "reply, found",
    [
        ("I could not find a mark.", False),
        ("Sorry, I can't see any mark. It may be hidden.", False),
        ("I was unable to locate it.", False),
        ("The mark is not visible.", False),
        ("There is no mark in this image.", False),
        ("Answer: Not found", False),
        ("I looked everywhere. Evidence: none. Answer: unknown", False),
        ("Evidence: [0, 0, 1, 1] no mark anywhere\nAnswer: No", False),
        ("I couldn't see it in the overview. The crop shows that it is red.", True),
        ("It is red. I cannot see any other mark.", True),
        ("There is a no smoking sign in the image.", True),
        ("Answer: 404 Not Found", True),
        ("Evidence: [0, 0, 0.1, 0.1] no smoking sign\nAnswer: red", True),
        ("Evidence: [0, 0, 1, 1] a beach\nAnswer: a beach", True),
    ],
)
def test_a_model_that_says_it_saw_nothing_has_no_evidence(search, reply, found):
    result, _ = search(script(ELSEWHERE, reply), Image.new("RGB", (90, 60)), strategy="zoom")
    assert (result.status, result.found) == ("answered", found)


def test_a_crop_narrows_a_find_that_has_no_box(search):
    def reader(seen):
        return record(3 * ("tile r1c1" in seen.text))

    result, _ = search(script(GRID, call("zoom_in", boxes=[0, 0, 0.1, 0.1]), "red", reader=reader))
    assert [item.box for item in result.evidence] == [(0, 0, 320, 200)]


@pytest.mark.parametrize(
    "reply",
    [
        "red",
        "Evidence: [0.5, 0.5, 1, 1] the lower right\nAnswer: red",
        "**Evidence:** (0.7531, 0.565, 0.7607, 0.577) - a mark\n\n**Answer:** red",
        "Answer: red\nEvidence: [0.7531, 0.565, 0.7607, 0.577]",
        "Evidence: [0.7531, 0.565, 0.7607, 0.577] a mark. Answer: red",
        "Evidence: (0.7531,0.565),(0.7607,0.577)\nAnswer: red",
        "Evidence: [900, 900, 950, 950] in another frame\nAnswer: red",
        "Evidence: No. 3 in the report shows it\nAnswer: red",
    ],
)
def test_evidence_is_as_tight_as_is_known(search, mark, reply):
    result, _ = search(script(GRID, reply))
    assert result.answer == "red"
    assert len(result.evidence) == 1 and near(result.evidence[0].box, mark)


@pytest.mark.parametrize(
    "form",
    [
        "Evidence: {}\nEvidence: {}\nAnswer: right",
        "Answer: right\n\n**Evidence:**\n- {}\n- {}",
        "Evidence:\n\n1. {}\n2. {}\n\nAnswer: right",
        "Answer: right Evidence: {}\n{}",
    ],
)
def test_a_cited_box_keeps_the_models_order_and_note(search, form):
    result, _ = search(script(form.format("[0.5, 0, 1, 0.5] a dog", "[0, 0, 0.25, 0.5] a cat")))
    assert result.answer == "right"
    assert [(item.box, item.note) for item in result.evidence] == [
        ((1600, 0, 3200, 1000), "a dog"),
        ((0, 0, 800, 1000), "a cat"),
    ]


def test_numbers_in_a_note_are_kept(search):
    result, _ = search(script("Evidence: [0, 0, 0.5, 0.5] a price (1,200.50)\nAnswer: high"))
    assert [item.note for item in result.evidence] == ["a price (1,200.50)"]


@pytest.mark.parametrize(
    "line, pages",
    [
        ("page 3 {}", [3]),
        ("Page 3, box {}", [3]),
        ("{} the title of page 3", [3]),
        ("page 3 {} or page 2 [0, 0, 0.1, 0.1]", [3, 2]),
        ("page 7 {} which no model saw", []),
    ],
)
def test_a_citation_names_a_page_that_was_seen(search, line, pages):
    reply = f"Evidence: {line.format([0, 0, 0.5, 0.5])}\nAnswer: 17"
    looked = call("grid_search", n=3, page=1)
    result, _ = search(script(looked, reply), pdf(*[""] * 7), reader={"pixels": 64 * 64})
    assert [item.page for item in result.evidence] == pages


def test_a_choice_gives_its_text_and_its_letter(search):
    result, server = search(script("A mark is there.\nAnswer: B"), choices=["blue", "red"])
    assert (result.answer, result.choice) == ("red", "B")
    assert "A. blue\nB. red" in server.seen[0].text


def test_the_annotation_marks_the_evidence_and_enlarges_it(search, mark):
    picture = search(searcher())[0].annotate()
    pixels, scale = np.asarray(picture).astype(int), picture.width / 3200
    red = (np.abs(pixels - [255, 0, 0]).sum(axis=2) < 40).sum()
    assert red > 50 * (24 * scale) ** 2
    x, y = (round(edge * scale) for edge in mark[:2])
    assert (pixels[y - 12 : y, x + 7] == [255, 45, 122]).all(axis=1).any()
