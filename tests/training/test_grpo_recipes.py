from pathlib import Path

from vps.training.grpo import config
from vps.training.sft.config import SftConfig

ROOT = Path(__file__).parents[2]
PAPER = ROOT / "recipes" / "paper"


def test_the_papers_recipe_loads():
    sft = SftConfig.load(PAPER / "sft.toml")
    assert sft.policy.tower and not sft.policy.aligner
    for mode in ("main-only", "joint"):
        own = config.GrpoConfig.load(PAPER / f"{mode}.toml")
        settings = own.settings()
        assert own.mode == mode and own.tasks == PAPER / "data" / "tasks.jsonl"
        assert settings.overlap == 0 and settings.judge.name and not settings.reader.name


def test_files_lie_beside_the_config_unless_they_are_assigned(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "judge").mkdir()
    (home / "grpo.toml").write_text(
        'mode = "main-only"\ntasks = "t"\nout = "o"\npolicy.model = "hub/name"\n'
        'search.judge.name = "judge"\nreward.functions = {"a.py:f" = 1}'
    )
    monkeypatch.chdir(tmp_path)
    assigned = ["search.tools=['b.py:g']", "reward.functions={'b.py:f' = 2}"]
    own = config.GrpoConfig.load(home / "grpo.toml", assigned)
    assert (own.policy.model, own.search.judge.name) == ("hub/name", str(home / "judge"))
    assert own.search.tools == [str(tmp_path / "b.py:g")]
    assert own.reward.functions == {str(home / "a.py:f"): 1, str(tmp_path / "b.py:f"): 2}


def test_every_key_is_documented():
    page = (ROOT / "docs" / "grpo.md").read_text(encoding="utf-8")
    keys = []
    for name, field in config.GrpoConfig.model_fields.items():
        if field.annotation.__module__ == config.__name__:
            keys += [f"`{name}.{key}`" for key in field.annotation.model_fields]
        else:
            keys.append(f"`[{name}]`" if hasattr(field.annotation, "model_fields") else f"`{name}`")
    assert [key for key in keys if key not in page] == []
