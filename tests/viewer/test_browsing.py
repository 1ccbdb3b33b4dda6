"""`vps view` on traces and runs."""

import io
import json
import re
import shutil

import httpx2
import pytest
from browsing import (
    MARK,
    MARKUP,
    QUESTION,
    SIZE,
    chapter,
    looks,
    on_stage,
    red_share,
    stays_text,
    until,
    vps_view,
)
from PIL import Image
from playwright.sync_api import expect
from running import image_part
from sight import draw, searcher
from standin import call, standin

import vps
from vps.evaluation import RunFolder, evaluate, reporting

TASKS = {  # by id: question, gold answer, category
    "plain": (QUESTION, "red", "colour"),
    "tricky": (f"{QUESTION} Be careful.", "red", "colour"),
    "endless": (f"{QUESTION} Take your time.", "red", "patience"),
    MARKUP: (MARKUP, MARKUP, MARKUP),
}


def weak(seen):
    main = "response_format" not in seen.body
    if main and "Be careful" in seen.text:
        looked = "Evidence: [0, 0, 0.1, 0.1] grass\nAnswer: green"
        return looked if seen.results else call("zoom_in", boxes=[0, 0, 0.1, 0.1])
    if main and "Take your time" in seen.text:
        return call("zoom_in", boxes=[0, 0, 0.1, 0.1])
    return searcher()(seen)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, site):
    folder = tmp_path_factory.mktemp("runs")
    rows = [
        {"id": id, "image": str(site), "boxes": [MARK]}
        | dict(zip(("question", "answer", "category"), task, strict=True))
        for id, task in TASKS.items()
    ]
    rows[0]["image"] = image_part(site.read_bytes())["image_url"]["url"]  # it has no file
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for name, handler in {"weak": weak, "strong": searcher()}.items():
        with standin(handler) as server:
            evaluate(folder / "tasks.jsonl", folder / name, model=server.model)
    return folder


@pytest.fixture(scope="module")
def weak_run(runs):
    with vps_view(runs / "weak") as url:
        yield url


@pytest.fixture
def trace(tmp_path, model, site):
    image = shutil.copy(site, tmp_path)
    vps.ask(image, QUESTION, model=model.server.model).save(tmp_path / "trace.json")
    return tmp_path / "trace.json"


def listed(page, *ids):
    names = [f"{id} · {TASKS[id][2]}" for id in ids]
    expect(page.locator(".rows .name")).to_have_text(names)


def test_a_run_is_filtered_and_keeps_its_place_over_a_reload(page, weak_run):
    page.goto(weak_run)
    expect(page.locator(".score")).to_have_text("25.0%1 of 4 right")
    listed(page, *TASKS)
    page.get_by_role("radio", name="Wrong").check()
    listed(page, "tricky", MARKUP)
    page.get_by_label("Category").select_option("colour")
    listed(page, "tricky")
    page.get_by_role("radio", name="Unfinished").check()
    listed(page)
    page.get_by_label("Category").select_option("")
    listed(page, "endless")
    expect(page.locator(".verdict")).to_have_text("No answerUnfinished")
    page.reload()
    expect(page.locator(".question")).to_contain_text("Take your time")
    page.get_by_label("Filter").fill("ONERROR")
    listed(page, MARKUP)
    expect(page.locator(".outcome")).to_contain_text(MARKUP)
    assert stays_text(page)


def test_a_click_on_a_tile_shows_its_record(page, weak_run):
    page.goto(weak_run)
    stage = page.locator(".stage")
    until(lambda: red_share(stage) > 0)
    stage.click(position=on_stage(page, 3000, 1900))
    expect(page.locator(".record h3")).to_have_text("Tile r4c4Useful")
    expect(page.locator(".record")).to_contain_text("a red mark")
    expect(page.locator(".record figure.gold")).to_contain_text("inside")
    stage.click(position=on_stage(page, 1200, 250))
    expect(page.locator(".record h3")).to_have_text("Tile r1c2Not useful")


def test_a_crop_shows_beside_the_gold_box_and_at_its_own_size(page, weak_run):
    page.goto(f"{weak_run}/#tricky/1")
    chapter(page, "Zoom").click()
    crop, gold = (page.locator(f".chapter-body figure.{kind}") for kind in ("seen", "gold"))
    expect(gold).to_contain_text("missed")
    until(lambda: red_share(gold) > 0.01)
    expect(crop.locator("canvas")).to_be_visible()
    assert red_share(crop) == 0
    crop.get_by_role("button").click()
    shown = page.locator("dialog canvas")
    assert f"{shown.bounding_box()['width']:,.0f} × " in crop.inner_text()
    page.keyboard.press("Escape")
    expect(shown).to_have_count(0)


def test_all_of_it_works_by_keyboard(page, weak_run):
    page.goto(weak_run)
    current, stage = page.locator(".chapter[aria-expanded=true] b"), page.locator(".stage")
    expect(current).to_have_text("Answer")
    page.keyboard.press("e")
    until(lambda: red_share(stage) > 0.02)
    page.get_by_role("application").focus()
    for _ in range(6):
        page.keyboard.press("ArrowLeft")
    until(lambda: red_share(stage) == 0)
    page.keyboard.press("0")
    until(lambda: 0 < red_share(stage) < 0.001)
    marked = looks(stage).mean()
    page.keyboard.press("m")
    until(lambda: looks(stage).mean() > marked + 5)

    page.keyboard.type(",,")
    expect(current).to_have_text("Grid 4 × 4")
    while not page.evaluate("document.activeElement.matches('.map button')"):
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".record h3")).to_contain_text("r2c2")
    page.keyboard.press("p")
    expect(current).to_have_text("Zoom")
    page.keyboard.press("j")
    expect(page.locator(".answer")).to_have_text("green")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()


def test_light_and_dark_follow_the_system_and_the_button(page, weak_run):
    page.goto(weak_run)
    assert looks(page.locator(".sidebar")).mean() > 200
    page.emulate_media(color_scheme="dark")
    assert looks(page.locator(".sidebar")).mean() < 60
    page.get_by_role("button", name="Light or dark").click()
    assert looks(page.locator(".sidebar")).mean() > 200


def test_two_runs_show_side_by_side_where_they_differ_and_stack_on_a_phone(page, runs):
    with vps_view(runs / "weak", runs / "strong") as url:
        page.goto(url)
        listed(page, "tricky", "endless")
        expect(page.locator(".answer")).to_have_text(["green", "red"])
        a, b = page.locator(".stage").all()
        assert a.bounding_box()["y"] == b.bounding_box()["y"]
        until(lambda: red_share(a) > 0)
        page.locator("figure.evidence button").last.click()
        until(lambda: red_share(a) > 0.01)  # it follows the other's camera
        page.get_by_role("radio", name="Neither right").check()
        listed(page, MARKUP)

        page.set_viewport_size({"width": 340, "height": 700})
        chapter(page, "Grid").last.click()
        page.get_by_role("button", name="Tile r4c4").click()
        expect(page.locator(".record")).to_be_in_viewport()
        expect(b).to_be_in_viewport(ratio=0.99)
        assert b.bounding_box()["width"] == 340
        assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_a_trace_shows_no_other_pixels_than_those_searched(page, trace, tmp_path):
    image, elsewhere = tmp_path / "site.png", tmp_path / "elsewhere"
    elsewhere.mkdir()
    image.rename(elsewhere / image.name)
    with vps_view(trace) as url:
        page.goto(url)
        expect(page.locator(".answer")).to_have_text("red")
        expect(page.locator(".sidebar")).to_have_count(0)
        expect(page.locator(".stage .notice")).to_contain_text("site.png is no longer at")
        draw(image, SIZE, [(0, 0, *SIZE)])
        page.reload()
        expect(page.locator(".stage .notice")).to_contain_text("has changed since the search")
        expect(page.locator("figure.evidence .missing")).to_be_visible()
        assert red_share(page.locator(".stage")) == 0
    with vps_view(trace, "--images", elsewhere) as url:
        page.goto(url)
        until(lambda: red_share(page.locator("figure.evidence")) > 0.01)
        expect(page.locator(".stage .notice")).to_have_count(0)


def test_a_trace_that_moved_with_its_picture_finds_it(tmp_path, model, site):
    (tmp_path / "before").mkdir()
    result = vps.ask(site.read_bytes(), QUESTION, model=model.server.model)
    result.save(tmp_path / "before" / "trace.json")
    (tmp_path / "before").rename(tmp_path / "after")
    with vps_view(tmp_path / "after" / "trace.json") as url:
        (key,) = httpx2.get(f"{url}/page/rows/0").json()[0]["keys"].values()
        assert httpx2.get(f"{url}/page/pictures/{key}").status_code == 204
        assert httpx2.get(f"{url}/page/pictures/other").status_code == 404
        assert httpx2.get(f"{url}/page/rows/1").status_code == 404
        assert httpx2.get(url, headers={"origin": "https://other.example"}).status_code == 403


def test_a_fax_opens_whole_in_a_trace_that_counts_its_rows_undoubled(tmp_path, model):
    fax, trace = Image.new("1", (200, 100), "white"), tmp_path / "trace.json"
    fax.paste("black", (0, 50, 200, 100))
    fax.save(tmp_path / "fax.tif", compression="group4", dpi=(204, 98))
    model.handler = lambda seen: "Answer: black"
    vps.ask(tmp_path / "fax.tif", QUESTION, model=model.server.model).save(trace)
    stored = json.loads(trace.read_text())
    assert stored["sources"][0]["pages"] == {"1": [200, 200]}
    stored["sources"][0]["pages"] = {"1": [200, 100]}
    trace.write_text(json.dumps(stored))
    with vps_view(trace) as url:
        (key,) = httpx2.get(f"{url}/page/rows/0").json()[0]["keys"].values()
        jpeg = httpx2.get(f"{url}/page/pictures/{key}/1/0,0,200,100/200,100.jpg").content
    shown = Image.open(io.BytesIO(jpeg)).convert("L")
    assert shown.getpixel((100, 45)) > 240 and shown.getpixel((100, 55)) < 15


def test_a_run_that_was_cut_short_shows_what_it_has(page, runs, tmp_path):
    run = shutil.copytree(runs / "strong", tmp_path / "cut")
    journal = run / "episodes.jsonl"
    journal.write_bytes(b"\n" + journal.read_bytes()[:-100])
    with vps_view(run) as url:
        page.goto(url)
        expect(page.locator(".sidebar .notice")).to_have_text("cut lacks 1 planned episode.")
        journal.unlink()
        page.locator(".rows button").last.click()
        asked = page.locator(".rows .asked").last.inner_text()
        expect(page.locator(".question h1")).to_have_text(asked)


def test_a_run_that_an_editor_saved_with_a_byte_order_mark_opens(runs, tmp_path):
    journal = shutil.copytree(runs / "strong", tmp_path / "run") / "episodes.jsonl"
    journal.write_text(journal.read_text("utf-8"), "utf-8-sig")
    with vps_view(journal) as url:
        assert all(httpx2.get(f"{url}/page/rows/{n}").is_success for n in range(len(TASKS)))


def test_the_report_opens_offline_and_filters_without_a_script(new_page, runs):
    page = new_page(offline=True, java_script_enabled=False, color_scheme="dark")
    page.goto((runs / "weak" / "report.html").as_uri())
    expect(page.locator("h1")).to_contain_text("25.0%")
    ids = page.locator(".episodes td:first-child:visible")
    expect(ids).to_have_text(list(TASKS))
    page.get_by_label("Wrong").check()
    expect(ids).to_have_text(["tricky", MARKUP])
    page.get_by_label("Without an answer").check()
    expect(ids).to_have_text(["endless"])
    assert looks(page.locator(".bar")).mean() < 60
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_a_long_report_keeps_what_went_wrong(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "_MOST_LISTED", 3)
    folder = RunFolder(shutil.copytree(runs / "weak", tmp_path / "run"))
    reporting.report(folder)
    report = folder.report.read_text()
    assert "leaves out 1 of them" in report
    assert re.findall(r'<tr class="(\w+)">', report) == ["wrong", "unfinished", "wrong"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("absent.json", "Cannot read"), ("other.json", "is not a trace"), (".", "not a run folder")],
)
def test_what_cannot_be_viewed_gets_one_sentence(cli, tmp_path, name, advice):
    (tmp_path / "other.json").write_text("{}")
    result = cli("view", name)
    assert result.returncode == 2
    assert advice in result.stderr
    assert len(result.stderr.splitlines()) == 1
