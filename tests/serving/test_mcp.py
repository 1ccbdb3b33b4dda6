"""The real `mcp` client against the running command."""

import asyncio
import base64
import io
import json
import os
import re
from contextlib import asynccontextmanager

import numpy as np
import pytest
from marks import assert_boxes, finder, paint
from mcp import Client, StdioServerParameters
from PIL import Image
from running import MARK, VPS, environment, marked, number_in
from sight import RED, spot
from standin import error


@asynccontextmanager
async def assistant(folder, *arguments, mode="auto", **variables):
    async def on_message(message):
        if isinstance(message, Exception):  # such as a line on stdout that is no protocol
            stray.append(message)

    stray = []
    command = StdioServerParameters(
        command=VPS, args=["mcp", *map(str, arguments)], cwd=folder, env=environment(**variables)
    )
    async with Client(command, mode=mode, message_handler=on_message) as client:
        yield client
    assert not stray


async def use(client, tool, **arguments):
    """A result's text and pictures, once it is known to fit the clients' limits."""
    result = await client.call_tool(tool, arguments)
    text = "\n".join(block.text for block in result.content if block.type == "text")
    assert not result.is_error, text
    images = [
        Image.open(io.BytesIO(base64.b64decode(block.data)))
        for block in result.content
        if block.type == "image"
    ]
    assert result.structured_content is None
    assert len(result.model_dump_json()) < 1_048_576
    assert len(text) / 1.5 + sum(image.width * image.height / 750 for image in images) < 25_000
    return text, images


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


def boxes_in(text):
    return [json.loads(box) for box in re.findall(r"\[\d+, \d+, \d+, \d+\]", text)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / "site.png").write_bytes(marked(17))
    return tmp_path / "root"


async def test_without_a_model_the_assistant_looks_for_itself(folder, tmp_path):
    (folder / "large.png").write_bytes(marked(21, (6000, 4000), (5000, 3500, 5040, 3540)))
    empty = tmp_path / "no models"
    async with assistant(folder, mode="legacy", HF_HUB_CACHE=str(empty)) as client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"ask", "find", "overview", "grid_search", "zoom_in"}

        text, (overview,) = await use(client, "overview", path="large.png")
        assert "6000×4000" in text
        assert max(overview.size) <= 1568

        text, tiles = await use(client, "grid_search", path="large.png", query="a mark")
        assert re.findall(r"Tile (\w+)", text) == [f"r{r}c{c}" for r in "123" for c in "123"]
        assert [bool(number_in(tile)) for tile in tiles] == [False] * 8 + [True]
        (x1, y1, x2, y2), (left, top, *_) = boxes_in(text)[-1], spot(tiles[-1], RED)
        x, y = x1 + left * (x2 - x1), y1 + top * (y2 - y1)
        assert (x, y) == pytest.approx((5000, 3500), abs=4)

        text, (crop,) = await use(client, "zoom_in", path="large.png", boxes=[x, y, x + 40, y + 40])
        assert number_in(crop) == 21
        assert boxes_in(text)[0] == pytest.approx([4940, 3440, 5100, 3600], abs=5)

        assert "no model" in await refusal(client, "ask", path="site.png", question="What?")
        assert "no model" in await refusal(client, "find", path="site.png", what="mark")
        assert not empty.exists()

        (folder / "large.png").write_bytes(marked(3))
        assert "1500×900" in (await use(client, "overview", path="large.png"))[0]


async def test_every_tile_of_any_picture_arrives_within_the_limits(folder):
    noise = np.random.default_rng(0).integers(0, 256, (3000, 3000, 3), np.uint8)
    Image.fromarray(noise).save(folder / "noise.bmp")
    async with assistant(folder) as client:
        await use(client, "overview", path="noise.bmp")
        await use(client, "zoom_in", path="noise.bmp", boxes=[[0, 0, 1000, 1000]])
        arguments = {"path": "noise.bmp", "n": 4, "box": [0, 100, 3000, 2900]}
        first, some = await use(client, "grid_search", **arguments)
        second, rest = await use(client, "grid_search", **arguments, part=2)
        assert "part=2" in first
        assert "part=" not in second
        boxes = boxes_in(first + second)
        assert len(some + rest) == len(set(map(tuple, boxes))) == 16
        assert boxes[0][:2] + boxes[-1][2:] == arguments["box"]
        assert "last is 2" in await refusal(client, "grid_search", **arguments, part=3)


async def test_the_overview_of_a_strip_says_how_to_reach_the_original(folder):
    (folder / "strip.png").write_bytes(marked(1, (20_000, 100), (19_000, 0, 19_500, 100)))
    async with assistant(folder) as client:
        text, (overview,) = await use(client, "overview", path="strip.png")
    factors = [float(factor) for factor in re.findall(r"([\d.]+) for [xy]", text)]
    assert np.multiply(overview.size, factors) == pytest.approx([20_000, 100], abs=1)


async def test_mistakes_say_how_to_mend_them(folder):
    page = Image.new("RGB", (72, 144))
    page.save(folder / "two.pdf", save_all=True, append_images=[page.resize((144, 72))])
    (folder / "notes.txt").write_text("private words")
    async with assistant(folder) as client:
        text, _ = await use(client, "overview", path="two.pdf", page=2)
        assert "Page 2 of pages 1-2 is 600×300 pixels at 300 dpi" in text
        assert "pages are 1-2" in await refusal(client, "overview", path="two.pdf", page=3)
        assert "not an image" in await refusal(client, "overview", path="notes.txt")
        assert "is a folder" in await refusal(client, "overview", path=".")
        for box, advice in [
            ([0.1, 0.1, 0.5, 0.5], "not in fractions"),
            ([500, 500, 100, 100], "reversed"),
            ([2000, 0, 3000, 100], "x from 0 to 1500"),
        ]:
            assert advice in await refusal(client, "zoom_in", path="site.png", boxes=[box])
            assert advice in await refusal(client, "grid_search", path="site.png", box=box)


@pytest.mark.parametrize("frame", ["unit", "thousand-yx"])
async def test_with_a_model_all_boxes_are_pixels_of_the_original(folder, model, frame):
    seeker = model.handler

    def in_its_frame(seen):
        said = seeker(seen)
        if frame != "unit" and '"bbox": [' in said:
            x1, y1, x2, y2 = (1000 * edge for edge in json.loads(said)["bbox"])
            return json.dumps(json.loads(said) | {"bbox": [y1, x1, y2, x2]})
        return said

    model.handler = in_its_frame
    flags = ["-m", model.server.model, "--set", f"model.frame={frame}"]
    async with assistant(folder, *flags) as client:
        report, images = await use(client, "grid_search", path="site.png", n=3, query="red mark")
        assert (len(report.splitlines()), images) == (10, [])
        assert all("Look for: red mark" in seen.text for seen in model.server.seen)
        (useful,) = [line for line in report.splitlines() if "USEFUL" in line]
        assert boxes_in(useful)[1] == pytest.approx(MARK, abs=2)

        text, (crop,) = await use(client, "ask", path="site.png", question="Which number?")
        result = json.loads(text.splitlines()[0])
        assert (result["answer"], number_in(crop)) == ("It is 17.", 17)
        assert result["evidence"][0]["box"] == pytest.approx(MARK, abs=4)


async def test_wordy_slow_and_failing_models(folder, model, eventually):
    async with assistant(folder, "-m", model.server.model) as client:
        model.handler = lambda seen: json.dumps({"useful": True, "evidence": "word " * 300})
        report, _ = await use(client, "grid_search", path="site.png", n=8, query="words")
        assert report.count("USEFUL") == 64

        model.handler = lambda seen: error(400, "out of order")
        question = {"path": "site.png", "question": "What?"}
        assert "out of order" in await refusal(client, "ask", **question)
        assert "out of order" in await refusal(client, "grid_search", path="site.png", query="x")

        async def on_progress(*_):
            told.set()

        told = asyncio.Event()
        model.handler = lambda seen: asyncio.Event().wait()
        asking = asyncio.create_task(
            client.call_tool("ask", question, progress_callback=on_progress)
        )
        await asyncio.wait_for(told.wait(), 20)
        assert model.server.in_flight == 1
        asking.cancel()
        await asyncio.to_thread(eventually, lambda: model.server.in_flight == 0)


async def test_find_stays_within_the_roots_and_loses_nothing_to_the_limits(folder, tmp_path, model):
    corners = [(x, y) for x in range(40, 2900, 190) for y in range(40, 2900, 190)]
    marks = [(x, y, x + 20, y + 20) for x, y in corners]
    survey, outside = folder / "survey", tmp_path / "outside"
    for place in (survey, outside):
        place.mkdir()
        paint(place / "field.png", (3000, 3000), marks)
    (survey / "link.png").symlink_to(outside / "field.png")
    (survey / "door").symlink_to(outside)
    model.handler = finder()
    async with assistant(folder, "-m", model.server.model, "--set", "check=false") as client:
        arguments = {"path": "survey", "what": "red mark"}
        first = json.loads((await use(client, "find", **arguments))[0])
        calls = len(model.server.seen)
        second = json.loads((await use(client, "find", **arguments, part=2))[0])
        assert "last is 2" in await refusal(client, "find", **arguments, part=3)
    assert (first["parts"], first["total_objects"], len(model.server.seen)) == (2, 256, calls)
    objects, unread = (first[name] + second[name] for name in ("objects", "unread"))
    assert {thing["file"] for thing in objects} == {str(survey / "field.png")}
    assert_boxes([thing["box"] for thing in objects], marks)
    assert [gap["file"] for gap in unread] == [str(survey / "door"), str(survey / "link.png")]


async def test_it_reads_only_under_its_roots(folder, tmp_path, model):
    outside, second = tmp_path / "root-private", tmp_path / "second"
    for place in (outside, second):
        place.mkdir()
        (place / f"{place.name}.png").write_bytes(marked(9))
    private = outside / "root-private.png"
    (folder / "link.png").symlink_to(private)
    (folder / "door").symlink_to(outside)
    (folder / "loop").symlink_to(folder / "loop")
    (folder / "inner.png").symlink_to(folder / "site.png")
    (tmp_path / "linked root").symlink_to(second)
    os.mkfifo(folder / "pipe")
    roots = ["--root", folder, "--root", tmp_path / "linked root"]
    async with assistant(outside, *roots, "-m", model.server.model, HOME=str(outside)) as client:
        for path in ("inner.png", "second.png", str(folder / "site.png")):
            await use(client, "overview", path=path)
        for path in (
            *(str(private), private.as_uri(), private.name, f"~/{private.name}"),
            *(f"../root-private/{private.name}", "link.png", f"door/{private.name}"),
            *("loop", "pipe", "a\0b", "x" * 5000, "~nobody-at-all/a", f"{model.server.url}/models"),
        ):
            for tool, arguments in {
                "overview": {},
                "grid_search": {"query": "x"},
                "zoom_in": {"boxes": [0, 0, 9, 9]},
                "ask": {"question": "What?"},
                "find": {"what": "mark"},
            }.items():
                assert "add a --root" in await refusal(client, tool, path=path, **arguments)
    assert not model.server.seen


@pytest.mark.parametrize("start", ["/", "home", "above home"])
async def test_the_home_folder_is_no_default_root(folder, start):
    where = {"/": "/", "home": folder, "above home": folder.parent}[start]
    async with assistant(where, HOME=str(folder)) as client:
        assert "--root" in await refusal(client, "overview", path=str(folder / "site.png"))


def test_a_root_must_exist(cli):
    done = cli("mcp", "--root", "absent")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no folder" in done.stderr


@pytest.mark.model
async def test_with_the_embedded_model(folder):
    from vps.models.local import LocalModel
    from vps.settings import ModelSettings

    await LocalModel(ModelSettings()).prepare()  # the server itself would not download it
    picture = Image.new("RGB", (640, 480), "white")
    picture.paste("red", (200, 120, 440, 360))
    picture.save(folder / "square.png")
    async with assistant(folder) as client:
        text, _ = await use(client, "ask", path="square.png", question="What colour is the square?")
    assert "red" in json.loads(text.splitlines()[0])["answer"].lower()
