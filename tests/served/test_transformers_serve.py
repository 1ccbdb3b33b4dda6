"""Against a real server with a real model."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from asking import GRID, question, served, user, view_of
from PIL import Image

from vps.errors import ContextOverflow, Outage
from vps.models import Family, Message, Request, ToolCall

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    from huggingface_hub import snapshot_download

    repository, wanted = "HuggingFaceTB/SmolVLM-256M-Instruct", ["*.json", "*.txt", "*.safetensors"]
    folder = tmp_path_factory.mktemp("SmolVLM-256M")
    for file in Path(snapshot_download(repository, allow_patterns=wanted)).iterdir():
        if file.name == "preprocessor_config.json":  # one tile an image, not seventeen
            config = json.loads(file.read_text()) | {"size": {"longest_edge": 512}}
            (folder / file.name).write_text(json.dumps(config))
        else:
            (folder / file.name).symlink_to(file)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--port", str(port)]
    command += ["--host", "127.0.0.1", "--max-model-len", "4096", "--log-level", "info"]
    log = tmp_path_factory.mktemp("log") / "serve.log"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            deadline = time.monotonic() + 240
            while "Uvicorn running" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


async def test_it_sees_a_picture_and_survives_a_refused_field(url, picture):
    model = served(url, temperature=0, extra={"top_k": 5})
    reply = await model.generate(question("What colour is this image?", picture, max_tokens=12))
    assert "red" in reply.message.text.lower()
    assert reply.usage.input_tokens > 64
    assert not await model.check_scoring()


async def test_it_takes_a_history_with_a_broken_call_and_a_crop(url, picture):
    broken = ToolCall(id="a", name="grid_search", arguments='{"n": ')
    messages = [
        user("What colour is it?"),
        Message(role="assistant", calls=(broken,), reasoning="Let me look."),
        Message(role="tool", call_id="a", parts=("A crop.", view_of(picture))),
    ]
    request = Request(messages, {picture.source.id: picture}, tools=[GRID], max_tokens=4)
    reply = await served(url, temperature=0).generate(request)
    assert reply.usage.input_tokens > 64 and reply.usage.output_tokens


async def test_it_is_noticed_that_the_template_has_no_tools(url):
    model = served(url)
    await model.prepare()
    model.family = Family()  # as for a model whose name tells nothing
    await model.generate(question(tools=[GRID], max_tokens=1))
    assert not model.calls_natively


async def test_its_errors_are_understood(url):
    with pytest.raises(Outage, match=r"no model 'other'.*SmolVLM"):
        await served(f"other@{url}").generate(question())
    with pytest.raises(ContextOverflow) as raised:
        await served(url).generate(question("word " * 5000))
    assert raised.value.limit == 4096


@pytest.mark.parametrize("flags", [["--strategy", "direct"], []])
def test_vps_ask(url, cli, tmp_path, flags):
    Image.new("RGB", (1600, 1200), "blue").save(tmp_path / "wall.jpg")
    asked = "ask", "wall.jpg", "What colour is this image?", "--json", "-m", url, *flags
    run = cli(*asked, "--set", "model.temperature=0", "--set", "model.max_tokens=24")
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert result["status"] == "answered"
    if flags:  # a search's long prompt is beyond so small a model
        assert "blue" in result["answer"].lower()
    assert result["usage"]["main"]["input_tokens"] > 64
