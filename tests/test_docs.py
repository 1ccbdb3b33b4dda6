"""Runs the examples in the README and in docs/, each page in a folder of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from marks import finding_or
from sight import draw, searcher
from standin import standin

from vps.settings import Limits, ModelSettings, Settings, load_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n)?```(\w*)\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", text))
    assert [link for link in links if not (page.parent / link).exists()] == []

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    draw(tmp_path / "site.jpg", (2400, 1600), [(1500, 900, 1530, 930)])
    variables = {}
    with standin(finding_or(searcher(n=3)), record=False) as server:
        monkeypatch.setenv("VPS_MODEL", server.model)
        for name, language, code in BLOCK.findall(text):
            if name:
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(code, encoding="utf-8")
            if language == "toml":
                Path("example.toml").write_text(code, encoding="utf-8")
                load_settings("example.toml")
            elif language == "python":
                exec(code, variables)
            elif language == "console":
                for command in re.findall(r"^\$ ((?:.*\\\n)*.*)", code, re.M):
                    done = subprocess.run(command, shell=True, capture_output=True, text=True)
                    assert done.returncode == 0, f"{command}\n{done.stderr}"


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    names = [name for model in (Settings, ModelSettings, Limits) for name in model.model_fields]
    assert [name for name in names if not re.search(rf"`\[?{name}\]?`", text)] == []
