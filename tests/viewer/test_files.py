"""Pages that are single files."""

import base64
import json
import re

import numpy as np
from browsing import MARKUP, QUESTION, chapter, document, red_share, stays_text, until
from PIL import Image
from playwright.sync_api import expect
from sight import RED, record, script, spot
from standin import call, completion

import vps
from vps.viewer import offline


def write_page(path, image, model, question=QUESTION, **settings):
    result = vps.ask(image, question, model=model.server.model, **settings)
    path.write_text(result.html(), encoding="utf-8")
    return path


def held(path):
    data = re.search(r'<script type="application/json" id="data">(.*?)</script>', path.read_text())
    return json.loads(data[1])["pictures"]


def test_the_file_opens_offline_and_holds_the_crops_that_models_saw(
    cli, new_page, model, site, tmp_path
):
    file = tmp_path / "page.html"
    assert cli("ask", site, QUESTION, "-m", model.server.model, "--html", file).returncode == 0
    backdrop, *crops = held(file)
    sent = {url.partition(",")[2] for seen in model.server.seen for url in seen.image_urls}
    assert {crop["jpeg"] for crop in crops} == sent
    assert np.prod(backdrop["view"]["size"]) <= offline.BACKDROP_PIXELS
    assert str(site.parent) not in file.read_text()

    page = new_page(offline=True)
    page.goto(file.as_uri())
    expect(page.locator(".answer")).to_have_text("red")
    until(lambda: red_share(page.locator("figure.evidence")) > 0.01)
    chapter(page, "Zoom").click()
    expect(page.locator("figure.seen")).to_contain_text("What the model saw")
    until(lambda: red_share(page.locator(".stage")) > 0.005)


def test_a_large_search_keeps_its_best_crops_and_says_which_are_left_out(
    page, model, tmp_path, monkeypatch
):
    noise = np.random.default_rng(0).integers(0, 256, (1600, 1600, 3), np.uint8)
    monkeypatch.setattr(offline, "PICTURE_BYTES", 10_000_000)
    turns = call("grid_search", n=6), call("zoom_in", boxes=[0, 0, 0.1, 0.1]), "Answer: noise"
    model.handler = script(*turns, reader=lambda seen: record(3 * ("tile r6c6" in seen.text)))
    file = write_page(tmp_path / "page.html", Image.fromarray(noise), model)
    assert 5e6 < sum(len(base64.b64decode(each["jpeg"])) for each in held(file)) <= 10e6
    page.goto(file.as_uri())
    chapter(page, "Zoom").click()
    expect(page.locator("figure.seen")).to_contain_text("What the model saw")
    chapter(page, "Grid").click()
    for tile, caption in {"r6c6": "What the reader saw", "r6c5": "not hold the exact crop"}.items():
        page.get_by_role("button", name=f"Tile {tile}").click()
        expect(page.locator("figure.seen")).to_contain_text(caption)


def test_markup_stays_text_and_the_policy_would_stop_it_anyway(page, model, site, tmp_path):
    model.handler = script(f"Answer: {MARKUP}")
    page.goto(write_page(tmp_path / "page.html", site, model, MARKUP).as_uri())
    expect(page.locator(".question h1")).to_have_text(MARKUP)
    expect(page).to_have_title(f"{MARKUP} · vps")
    assert stays_text(page)
    assert not page.faults

    page.evaluate("(markup) => document.body.insertAdjacentHTML('beforeend', markup)", MARKUP)
    page.wait_for_function("() => document.querySelector('img').complete")
    until(lambda: page.title() and any("script-src" in fault for fault in page.faults))
    assert page.evaluate("window.ran") is None
    page.faults.clear()


def test_a_guided_search_of_a_document_shows_its_scored_grids(page, model, tmp_path):
    def scorer(seen):
        if not seen.body.get("logprobs"):
            return "red"
        chance = 0.97 if any(spot(image, RED) for image in seen.images) else 0.2
        return completion("Yes", chances={"Yes": chance, "No": 1 - chance})

    model.handler = scorer
    image = document(tmp_path / "plans.pdf")
    page.goto(write_page(tmp_path / "page.html", image, model, strategy="guided").as_uri())
    expect(page.locator(".answer")).to_have_text("red")
    expect(page.locator(".pager option:checked")).to_have_text("Page 2")
    until(lambda: red_share(page.locator(".stage")) > 0.001)
    chapter(page, "grid").first.click()
    expect(page.locator(".map .empty").first).to_have_text("20")
    page.locator(".map .useful").first.click()
    expect(page.locator(".record")).to_contain_text("97%")
    until(lambda: red_share(page.locator(".record figure")) > 0)
