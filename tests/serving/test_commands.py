"""The two commands as the docs present them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from running import marked

from vps.errors import InputError, require_extra

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)[1]


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, input="", **options)


def test_the_client_in_the_docs(served, model, tmp_path):
    (tmp_path / "site.jpg").write_bytes(marked(12))
    code = example("serving.md", "py").replace("http://127.0.0.1:8080", served.url)
    assert python(code, cwd=tmp_path).stdout.startswith("It is **12**. [{'image': 1")


def test_the_mcp_settings_in_the_docs(cli, tmp_path):
    arguments = json.loads(example("mcp.md", "json"))["mcpServers"]["vps"]["args"]
    done = cli(*arguments[:-1], tmp_path, input="")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(("command", "module"), [("serve", "fastapi"), ("mcp", "mcp")])
def test_a_missing_extra_is_one_line(command, module):
    code = f"import sys; sys.modules['{module}'] = None; from vps.cli import main; main()"
    done = python(code, command)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert f"pip install 'visual-parallel-search[{command}]'" in done.stderr


def test_an_environment_without_pip_is_told_to_use_uv(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    with pytest.raises(InputError, match=r"uv pip install '\S+\[mcp\]' --python "):
        require_extra("mcp", "no_such_module", needed_by="vps mcp")


def test_a_server_refuses_at_the_start_a_cap_that_it_cannot_count(cli, model):
    done = cli("serve", "--port", 0, "-m", model.server.model, "--set", "max_cost=1", timeout=60)
    assert done.returncode == 2 and "needs the prices" in done.stderr
