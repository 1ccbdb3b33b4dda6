"""The command and the Python API, as users call them."""

import asyncio
import json
import os
import pty
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sight import near, script, searcher
from standin import call, standin

import vps

VPS = Path(sys.executable).with_name("vps")


@pytest.fixture(scope="module")
def model():
    with standin(searcher()) as server:
        yield server.model


def test_json_has_the_promised_shape(cli, photo, mark, model):
    done = cli(
        "ask", photo, "Colour?", "--choice", "blue", "--choice", "red", "--json", "-m", model
    )
    printed = json.loads(done.stdout)
    (evidence,) = printed.pop("evidence")
    assert near(evidence.pop("box"), mark) and evidence == {"page": 1, "note": "the mark"}
    assert printed.pop("seconds") > 0 and printed.pop("usage")["reader"]["calls"] == 16
    assert printed == {
        "answer": "red",
        "choice": "B",
        "status": "answered",
        "found": True,
        "model": model,
        "strategy": "grid",
        "image": {"width": 3200, "height": 2000},
    }


def test_stdin_trace_annotation_and_cost(cli, photo, model, tmp_path):
    prices = "--set", "model.input_price=2", "--set", "model.output_price=10"
    outputs = "--trace", "t.json", "--annotate", "a.png"
    done = cli(
        "ask", "-", "Colour?", "-m", model, *prices, *outputs, input=photo.read_bytes(), text=False
    )
    assert done.stdout.decode().startswith("red\nEvidence: [24")
    episode = vps.Episode.model_validate_json((tmp_path / "t.json").read_text())
    assert Path(episode.sources[0].path).read_bytes() == photo.read_bytes()
    used = episode.usage["main"] + episode.usage["reader"]
    assert episode.cost == pytest.approx((2 * used.input_tokens + 10 * used.output_tokens) / 1e6)
    assert f"cost {episode.cost:.4f}" in done.stderr.decode()
    assert Image.open(tmp_path / "a.png").width == 2000


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["gone.jpg", "Why?"], "gone.jpg"),
        (["notes.jpg", "Why?"], "notes.jpg"),
        (["a.png", " "], "question is empty"),
        (["a.png", "Why?", "--strategy", "best"], "strategy"),
        (["a.png", "Why?", "--choice", "only"], "choices"),
        (["a.png", "Why?", "--annotate", "./a.png"], "overwrite"),
        (["a.png", "Why?", "--annotate", "a.doc"], ".png"),
        (["a.png", "Why?", "--trace", "no/t.json"], "Cannot write"),
    ],
)
def test_bad_input_gets_one_sentence(cli, tmp_path, model, arguments, cause):
    (tmp_path / "notes.jpg").write_text("no picture")
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    done = cli("ask", *arguments, "-m", model)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_an_unreachable_server_is_no_answer(cli, photo):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = cli("ask", photo, "Why?", "--json", "-m", f"a@http://{address}/v1")
    printed = json.loads(done.stdout)
    assert (done.returncode, printed["status"], done.stderr.count("\n")) == (1, "failed", 1)
    assert address in printed["reason"]


def test_a_models_words_cannot_drive_the_terminal(cli, photo):
    with standin(script("Answer: \x1b]0;title\x07[red]x[/red]")) as server:
        printed = cli("ask", photo, "Why?", "-m", server.model).stdout
    assert "\x1b" not in printed and "[red]x[/red]" in printed


def test_an_answer_survives_a_pipe_that_cannot_spell_it(cli, photo):
    with standin(script("Answer: 赤")) as server:
        narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
        done = cli("ask", photo, "Why?", "-m", server.model, env=narrow)
    assert done.returncode == 0 and done.stdout.startswith("\\u8d64")


def test_a_terminal_shows_the_grid_and_ctrl_c_stops_at_once(photo, tmp_path):
    with standin(script(call("grid_search", n=3), reader=lambda _: asyncio.sleep(99))) as server:
        screen, terminal = pty.openpty()
        command = [VPS, "ask", photo, "Why?", "-m", server.model, "--trace", tmp_path / "t.json"]
        process = subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"})
        os.close(terminal)
        shown, deadline = b"", time.monotonic() + 60
        while b"Reading tiles 0/9" not in shown and time.monotonic() < deadline:
            shown += os.read(screen, 65536)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # the terminal closes with the process
            while time.monotonic() < deadline:
                shown += os.read(screen, 65536)
        assert process.wait(20) == 130
        assert b"Reading tiles 0/9" in shown and b"Traceback" not in shown
        os.close(screen)
    episode = vps.Episode.model_validate_json((tmp_path / "t.json").read_bytes())
    assert (episode.outcome.stop, episode.usage["main"].calls) == ("cancelled", 1)


def test_the_demo_shows_both_strategies(cli, tmp_path):
    with standin(script("Answer: a guess\x1b[2J")) as server:
        done = cli("demo", "-m", server.model, "--annotate", "demo.jpg")
    assert done.returncode == 0 and done.stdout.count("a guess") == 2 and "\x1b" not in done.stdout
    assert "direct" in done.stdout and "grid" in done.stdout and (tmp_path / "demo.jpg").exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", VPS, "--help"]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"torch", "openai", "numpy", "pydantic", "pyvips", "fastapi"}


def test_a_served_search_imports_no_torch(photo, model):
    code = f"import sys, vps; vps.ask({str(photo)!r}, 'Why?', model={model!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "openai" in modules and "torch" not in modules


async def test_ask_works_inside_a_running_loop_and_displays_there(photo, model):
    result = vps.ask(np.asarray(Image.open(photo)), "<b>Colour?", model=model)
    assert result.answer == "red" and "data:image/jpeg" in result._repr_html_()


def test_one_agent_serves_several_event_loops(photo, model):
    agent = vps.Agent(model=model)
    assert [asyncio.run(agent.ask(photo, "Colour?")).answer for _ in range(2)] == ["red", "red"]


async def test_earlier_turns_reach_the_model(photo):
    turns = [("system", "Reply in French."), ("user", "Hello"), ("assistant", "Bonjour")]
    history = [vps.Message(role=role, parts=[text]) for role, text in turns]
    with standin(script("Answer: rouge")) as server:
        await vps.Agent(server.model).ask(photo, "Colour?", history=history)
    (seen,) = server.seen
    assert [m["role"] for m in seen.messages] == ["system", "user", "assistant", "user"]
    assert seen.text.startswith("Reply in French.")
