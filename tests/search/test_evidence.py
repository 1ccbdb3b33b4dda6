import pytest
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
    "reply",
    [
        "red",
        "Evidence: [0.5, 0.5, 1, 1] the lower right\nAnswer: red",
        "**Evidence:** (0.7531, 0.565, 0.7607, 0.577) - a mark\n\n**Answer:** red",
        "Answer: red\nEvidence: [0.7531, 0.565, 0.7607, 0.577]",
        "Evidence: [0.7531, 0.565, 0.7607, 0.577] a mark. Answer: red",
        "Evidence: [900, 900, 950, 950] in another frame\nAnswer: red",
        "Evidence: No. 3 in the report shows it\nAnswer: red",
    ],
)
def test_evidence_is_as_tight_as_is_known(search, mark, reply):
    result, _ = search(script(GRID, reply))
    assert result.answer == "red"
    assert len(result.evidence) == 1 and near(result.evidence[0].box, mark)


def test_a_cited_box_keeps_the_models_order_and_note(search):
    reply = "Evidence: [0.5, 0, 1, 0.5] a dog\nEvidence: [0, 0, 0.25, 0.5] a cat\nAnswer: right"
    result, _ = search(script(reply))
    assert [(item.box, item.note) for item in result.evidence] == [
        ((1600, 0, 3200, 1000), "a dog"),
        ((0, 0, 800, 1000), "a cat"),
    ]


def test_a_choice_gives_its_text_and_its_letter(search):
    result, server = search(script("A mark is there.\nAnswer: B"), choices=["blue", "red"])
    assert (result.answer, result.choice) == ("red", "B")
    assert "A. blue\nB. red" in server.seen[0].text


def test_the_annotation_marks_the_evidence_and_enlarges_it(search, mark):
    import numpy as np

    picture = search(searcher())[0].annotate()
    pixels, scale = np.asarray(picture).astype(int), picture.width / 3200
    red = (np.abs(pixels - [255, 0, 0]).sum(axis=2) < 40).sum()
    assert red > 50 * (24 * scale) ** 2
    x, y = (round(edge * scale) for edge in mark[:2])
    assert (pixels[y - 12 : y, x + 7] == [255, 45, 122]).all(axis=1).any()
