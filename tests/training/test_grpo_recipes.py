from pathlib import Path

from accelerate.commands.config.config_args import load_config_from_file

from vps.training.config import load_config
from vps.training.grpo import config
from vps.training.sft.config import SftConfig

ROOT = Path(__file__).parents[2]
PAPER = ROOT / "recipes" / "paper"


def test_the_papers_recipe_loads():
    sft = load_config(SftConfig, PAPER / "sft.toml")
    assert sft.policy.tower and not sft.policy.aligner
    for mode in ("main-only", "joint"):
        own = config.load_grpo_config(PAPER / f"{mode}.toml")
        settings = own.settings()
        assert own.mode == mode and own.tasks == PAPER / "data" / "tasks.jsonl"
        assert settings.overlap == 0 and settings.judge.name and not settings.reader.name
    launch = load_config_from_file(str(PAPER / "fsdp2.yaml"))
    assert launch.distributed_type == "FSDP" and launch.fsdp_config["fsdp_version"] == 2


def test_every_key_is_documented():
    page = (ROOT / "docs" / "grpo.md").read_text(encoding="utf-8")
    keys = []
    for name, field in config.GrpoConfig.model_fields.items():
        if field.annotation.__module__ == config.__name__:
            keys += [f"`{name}.{key}`" for key in field.annotation.model_fields]
        else:
            keys.append(f"`[{name}]`" if hasattr(field.annotation, "model_fields") else f"`{name}`")
    assert [key for key in keys if key not in page] == []
