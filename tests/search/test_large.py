"""Huge pictures, long strips and documents."""

import logging

import pytest
from PIL import Image
from sight import GROUND, RED, draw, findings, near, read, script, searcher
from standin import call

ANSWER = "Answer: red"


def test_recursion_follows_a_clue_to_a_mark_that_one_grid_cannot_see(search, tmp_path):
    mark, clue = (9000, 5030, 9012, 5042), (8700, 4700, 9400, 5400)
    image = draw(tmp_path / "site.tif", (12000, 8000), [mark], [clue])
    result, server = search(searcher(n=3), image)
    first, second = result.episode.steps[:2]
    assert "shrunk 3.4×" in first.text and "red mark" not in first.text
    assert second.parent == 0 and near(result.evidence[0].box, mark)
    assert "12000×8000 pixels, shown here shrunk" in server.seen[0].text


def test_thorough_reads_everything_at_full_resolution_and_says_how_much(search, tmp_path, caplog):
    corners = [(x, y, x + 20, y + 20) for x in (0, 4980) for y in (0, 2980)]
    marks = [*corners, (2490, 1490, 2510, 1510), (905, 790, 925, 810)]
    image = draw(tmp_path / "site.tif", (5000, 3000), marks)
    with caplog.at_level(logging.INFO, "vps"):
        result, server = search(script(ANSWER), image, thorough=True, reader={"pixels": 512**2})
    (step,) = result.episode.steps
    assert f"takes {len(step.tiles)} reader calls" in caplog.text
    assert result.usage["reader"].calls == len(step.tiles)
    assert max(tile.view.shrink for tile in step.tiles) <= 1
    boxes = [tile.record.bbox for tile in step.tiles if tile.record.bbox]
    assert all(any(near(box, mark, 2) for box in boxes) for mark in marks)
    assert len(findings(server.seen[-1].text)) == len(boxes)


def test_thorough_widens_default_caps_but_not_the_users(search):
    small = {"thorough": True, "reader": {"pixels": 128**2}}
    result, _ = search(script(ANSWER), Image.new("RGB", (1800, 1700)), **small)
    assert result.answer == "red" and result.usage["reader"].calls > 400
    with pytest.raises(Exception, match="raise the limits"):
        search(script(ANSWER), limits={"reader_calls": 3}, thorough=True)


@pytest.mark.parametrize("size", [(20000, 800), (600, 9000)])
def test_a_strip_gets_near_square_tiles(search, tmp_path, size):
    result, _ = search(script(call("grid_search", n=4), ANSWER), draw(tmp_path / "s.tif", size))
    sizes = [tile.view.region.box.size for tile in result.episode.steps[0].tiles]
    assert len(sizes) == 16 and all(max(size) / min(size) < 2 for size in sizes)


@pytest.fixture
def scans(tmp_path):
    """Twelve pages with no text layer, and the mark on the eleventh."""
    pages = [Image.new("RGB", (600, 800), tuple(GROUND)) for _ in range(12)]
    pages[10].paste(tuple(RED), (400, 500, 420, 520))
    pages[0].save(tmp_path / "scans.tif", save_all=True, append_images=pages[1:])
    return tmp_path / "scans.tif"


def test_a_document_is_searched_across_its_pages(search, scans):
    result, _ = search(searcher(n=3), scans, reader={"pixels": 256**2})
    assert "Not searched yet: pages 9-12" in result.episode.steps[0].text
    assert result.evidence[0].page == 11 and near(result.evidence[0].box, (400, 500, 420, 520))
    assert "page 11" in str(result) and "unseen_pages" not in result.to_dict()


def test_no_page_is_ignored_in_silence(search, scans):
    result, server = search(script(ANSWER), scans, pages="3-9")
    assert "Pages 7-9 are not shown" in server.seen[0].text
    assert result.to_dict()["unseen_pages"] == [7, 8, 9]
    assert "not looked at: 7-9" in str(result)


def test_the_text_layer_puts_the_likeliest_page_first(search, tmp_path):
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    with PdfPages(tmp_path / "plans.pdf") as pdf:
        for number in range(1, 9):
            figure = Figure(figsize=(3, 2))
            figure.text(0.1, 0.5, "the pump house" if number == 7 else "the office floor")
            pdf.savefig(figure)
    result, _ = search(script(ANSWER), tmp_path / "plans.pdf", "How wide is the pump?")
    assert result.episode.messages[1].views[0].region.page == 7
    assert result.to_dict()["image"] == {"width": 900, "height": 600, "dpi": 300}


def test_several_images_are_numbered_and_evidence_names_its_source(search, photo, mark):
    blank = Image.new("RGB", (900, 600), tuple(GROUND))
    result, _ = search(searcher(n=3), [blank, photo])
    assert result.evidence[0].source == result.episode.sources[1].id
    assert near(result.evidence[0].box, mark) and "site.png" in str(result)


def test_a_call_on_a_page_that_is_not_there_is_mended(search, scans):
    _, server = search(script(call("grid_search", n=3, page=40), ANSWER, reader=read), scans)
    assert "the pages are 1-12" in server.seen[-1].results[0]
