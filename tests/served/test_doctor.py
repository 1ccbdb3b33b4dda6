"""`vps doctor`, against stand-ins that look at the pixels."""

import json
import tomllib

import numpy as np
import pytest
from standin import Raw, call, completion, error, standin

from vps.models.checkup import check_model
from vps.settings import load_settings

TEXT_CALL = '<tool_call>{"name": "fetch_card", "arguments": {"shelf": 3}}</tool_call>'


def sighted(frame="thousand", tools="native", context=10**6, cuts=False):
    def serve(seen):
        words = len(seen.text.split())
        if words > context:
            overflow = error(400, f"This model's maximum context length is {context} tokens.")
            return completion("What password?", usage=(context, 3)) if cuts else overflow
        if "password" in seen.text:
            return completion("walnut", usage=(words, 1))
        if "shelf 3" in seen.text and not seen.images:
            if seen.tools:
                return call("fetch_card", shelf=3) if tools == "native" else "I have no tools."
            return TEXT_CALL if tools else "I have no tools."
        if "bounding box" in seen.text:
            pixels = np.asarray(seen.images[0]).astype(int)
            ys, xs = np.nonzero(pixels[..., 0] - pixels[..., 1] > 128)
            box = np.array([xs.min(), ys.min(), xs.max(), ys.max()])
            shares = box / (seen.images[0].size * 2)
            frames = {"pixels": box, "unit": shares, "thousand": shares * 1000}
            written = frames.get(frame, shares[[1, 0, 3, 2]] * 1000)
            return json.dumps({"bbox_2d": written.round(2).tolist()})
        return ("8153" if "shelf" in seen.text else "4729") if seen.images else "Hello."

    return serve


async def advice_for(handler):
    with standin(handler) as server:
        findings = [finding async for finding in check_model(load_settings(model=server.model))]
    assert server.count <= 10
    return {key: value for finding in findings for key, value in finding.advice.items()}


@pytest.mark.parametrize("frame", ["unit", "thousand", "thousand-yx", "pixels"])
async def test_it_finds_the_frame(frame):
    advice = await advice_for(sighted(frame))
    assert set(advice) == {"model.name", "model.frame"}
    assert advice["model.frame"] == frame


async def test_it_finds_how_tools_work():
    assert (await advice_for(sighted(tools="text")))["model.tool_calls"] == "text"
    assert (await advice_for(sighted(tools=None)))["strategy"] == "guided"


@pytest.mark.parametrize("cuts", [False, True])
async def test_it_finds_the_context(cuts):
    assert (await advice_for(sighted(context=4096, cuts=cuts)))["model.context"] == 4096


def test_it_prints_a_config_that_loads(cli, tmp_path):
    with standin(sighted(tools="text"), context=32768) as server:
        run = cli("doctor", "-m", server.url)
    assert run.returncode == 0, run.stderr
    config = tmp_path / "vps.toml"
    config.write_text(run.stdout[run.stdout.index("# Settings") :])
    expected = {"name": server.model, "frame": "thousand", "tool_calls": "text", "context": 32768}
    assert tomllib.loads(config.read_text())["model"] == expected
    assert load_settings(config).model.context == 32768


@pytest.mark.parametrize(
    ("reply", "check"), [("I see no image.", "sees images"), (Raw(401), "reachable")]
)
def test_it_stops_at_what_rules_a_model_out(cli, reply, check):
    with standin(lambda seen: reply) as server:
        run = cli("doctor", "-m", server.model, "--json")
    last = json.loads(run.stdout)["checks"][-1]
    assert (run.returncode, last["check"], last["verdict"]) == (1, check, "failed")
