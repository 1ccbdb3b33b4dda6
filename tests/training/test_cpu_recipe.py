"""The CPU recipe, from generated scenes to a measured checkpoint, at its smallest size."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from vps.models.local.lineage import read_lineage

RECIPE = Path(__file__).parents[2] / "recipes" / "cpu"


def recipe(*arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        [RECIPE, *arguments], capture_output=True, text=True, env=os.environ | {"PATH": path}
    )


@pytest.mark.model
def test_the_smoke_run_leaves_both_checkpoints_and_their_figures(tmp_path):
    out = tmp_path / "a run"
    done = recipe("--smoke", "--out", out)
    assert done.returncode == 0, done.stderr[-3000:]
    lineage = read_lineage(out / "grpo" / "checkpoint")
    assert [lineage.stage, *(parent.stage for parent in lineage.parents)] == ["grpo", "sft"]
    for role in ("", "reader"):
        weights = load_file(out / "sft" / "checkpoint" / role / "adapter_model.safetensors")
        assert all(matrix.any() for matrix in weights.values())  # half of them start at zero
    gains = json.loads((out / "measured" / "rewards" / "score.json").read_text())
    assert gains["roles"]["main"]["prompts"] == 1
    assert gains["roles"]["reader"]["prompts"] > 1
    assert json.loads((out / "measured" / "grpo" / "summary.json").read_text())["total"] == 1


@pytest.mark.parametrize("arguments", [(), ("--out",), ("--photos", ".", "--out", "x"), ("-x",)])
def test_wrong_usage_starts_nothing(arguments):
    done = recipe(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--" in done.stderr
