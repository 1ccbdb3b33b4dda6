"""The page of `vps serve`, from upload to evidence."""

import asyncio
import json
import re
import threading

import httpx2
import pytest
from browsing import (
    MARK,
    MARKUP,
    QUESTION,
    chapter,
    document,
    looks,
    on_stage,
    red_share,
    stays_text,
    until,
)
from playwright.sync_api import expect
from running import vps_serve
from sight import near, record, script, searcher
from standin import call, error


def upload(page, served, file):
    """Gives the picture's address on the server."""
    page.goto(served.url)
    with page.expect_request(re.compile("page/pictures/[^/]+$")) as opening:
        page.set_input_files("input[type=file]", file)
    return opening.value.url


@pytest.fixture
def ask(page, served, model, site):
    def ask(question=QUESTION, file=site):
        upload(page, served, file)
        page.get_by_label("Question").fill(question)
        page.keyboard.press("Enter")

    return ask


def test_tiles_light_up_as_readers_report_and_then_the_evidence_shows(page, ask, model):
    released = threading.Event()

    def slow_on_one_tile(seen):
        if not seen.tools and "tile r1c1" in seen.text:
            released.wait(60)
        return searcher()(seen)

    def brightness(x, y):
        spot = on_stage(page, x, y)
        return looks(page.locator(".stage"))[int(spot["y"]), int(spot["x"])].sum()

    model.handler = slow_on_one_tile
    ask()
    expect(chapter(page, "Grid 4 × 4")).to_contain_text("15 of 16 tiles read")
    expect(page.locator(".map .waiting")).to_have_count(1)
    expect(page.get_by_role("button", name="Tile r4c4: useful")).to_be_visible()
    # Waiting is darkest, read and empty is lighter, and useful is not veiled at all.
    until(lambda: brightness(400, 250) + 30 < brightness(1200, 250) < brightness(3000, 1900) - 60)

    released.set()
    expect(page.locator(".answer")).to_have_text("red")
    expect(page.locator(".chapter b")).to_have_text(["Overview", "Grid 4 × 4", "Zoom", "Answer"])
    evidence = page.locator("figure.evidence")
    assert near(json.loads(evidence.locator("small").inner_text()), MARK, 8)
    until(lambda: red_share(evidence) > 0.01)
    assert red_share(page.locator(".stage")) < 0.001
    evidence.get_by_role("button").click()
    until(lambda: red_share(page.locator(".stage")) > 0.02)


def test_a_dropped_document_is_searched_and_its_evidence_page_shown(page, served, model, tmp_path):
    page.goto(served.url)
    page.evaluate(
        """(bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "plans.pdf"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        list(document(tmp_path / "plans.pdf").read_bytes()),
    )
    expect(page.locator(".question")).to_contain_text("3 pages")
    page.get_by_label("Question").fill(QUESTION)
    page.get_by_role("button", name="Ask").click()
    expect(page.locator("figure.evidence")).to_contain_text("Page 2")
    expect(page.locator(".pager option:checked")).to_have_text("Page 2")
    until(lambda: red_share(page.locator(".stage")) > 0.001)
    page.keyboard.press("]")
    expect(page.locator(".pager option:checked")).to_have_text("Page 3")
    until(lambda: red_share(page.locator(".stage")) == 0)


def test_the_demo_scene_with_choices(page, served, model):
    model.handler = script("Evidence: none\nAnswer: B")
    page.goto(served.url)
    page.get_by_role("button", name="Try the demo scene").click()
    expect(page.locator(".question")).to_contain_text("7,680 × 4,320")
    page.get_by_role("button", name="Add choices").click()
    page.get_by_label("Choices").fill("only one")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator(".outcome")).to_contain_text("2 to 26 choices")
    page.get_by_label("Choices").fill("one\n\n two \n")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator(".answer")).to_have_text("B. two")
    expect(page.locator(".options .chosen")).to_contain_text("two")
    expect(page.locator(".outcome")).to_contain_text("Nothing was found")


def test_unread_tiles_and_bad_calls_show_as_such(page, ask, model):
    turns = call("zoom_in", boxes=[9, 9, 8, 8]), call("grid_search", n=3), "Answer: none"
    model.handler = script(*turns, reader=lambda s: "?" if "tile r2c2" in s.text else record())
    ask()
    expect(page.locator(".outcome")).to_contain_text("1 tile could not be read")
    chapter(page, "1 failed call").click()
    expect(page.locator(".chapter-body .notice")).to_contain_text("reversed or empty")
    chapter(page, "1 not read").click()
    page.get_by_role("button", name="Tile r2c2: not read").click()
    expect(page.locator(".record")).to_contain_text("no usable record")


def test_a_failing_model_is_explained(page, ask, model):
    model.handler = lambda seen: error(401, "Wrong key")
    ask()
    expect(page.locator(".verdict")).to_have_text("No answerFailed")
    expect(page.locator(".outcome .notice")).to_contain_text("key")


def test_stop_cancels_the_search(page, ask, model):
    model.handler = lambda seen: asyncio.sleep(60)
    ask()
    until(lambda: model.server.in_flight == 1)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".outcome")).to_have_text("You stopped the search.")
    until(lambda: model.server.in_flight == 0)


def test_a_picture_that_the_server_let_go_is_sent_again(page, served, model, site):
    picture = upload(page, served, site)
    page.get_by_label("Question").fill(QUESTION)
    httpx2.delete(picture).raise_for_status()
    page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_have_text("red")
    until(lambda: red_share(page.locator("figure.evidence")) > 0.01)


def test_leaving_the_page_discards_its_picture(page, served, site):
    picture = upload(page, served, site)
    expect(page.get_by_label("Question")).to_be_focused()
    assert httpx2.get(picture).status_code == 204
    page.reload()
    until(lambda: httpx2.get(picture).status_code == 404)


def test_names_questions_and_replies_stay_text(page, ask, served, model, site):
    page.goto(served.url)
    name = '<img src=x onerror="window.ran=1">.png'
    page.set_input_files("input[type=file]", {"name": name, "mimeType": "", "buffer": b"words"})
    expect(page.locator(".progress .notice")).to_contain_text(name)
    assert stays_text(page)

    turns = [call("grid_search", n=3, query=MARKUP), call(MARKUP)], f"Answer: {MARKUP}"
    model.handler = script(*turns, reader=lambda seen: record(3, None, MARKUP))
    ask(MARKUP, {"name": name, "mimeType": "image/png", "buffer": site.read_bytes()})
    expect(page.locator(".answer")).to_contain_text("<img src=x")
    expect(page.locator(".question h1")).to_have_text(MARKUP)
    expect(page.locator("#subject")).to_contain_text(name)
    chapter(page, "Grid").click()
    page.get_by_role("button", name="Tile r1c1").click()
    expect(page.locator(".record")).to_contain_text(MARKUP)
    page.get_by_text("transcript").click()
    expect(page.locator(".transcript")).to_contain_text(MARKUP)
    assert stays_text(page)


def test_with_a_key_the_page_works_behind_the_password_prompt(new_page, model, site):
    with vps_serve("-m", model.server.model, VPS_SERVE_KEY="open sesame") as running:
        assert httpx2.post(f"{running.url}/page/uploads", content=b"").status_code == 401
        page = new_page(http_credentials={"username": "", "password": "open sesame"})
        page.goto(running.url)
        page.set_input_files("input[type=file]", site)
        page.get_by_label("Question").fill(QUESTION)
        page.keyboard.press("Enter")
        until(lambda: red_share(page.locator("figure.evidence")) > 0.01)
