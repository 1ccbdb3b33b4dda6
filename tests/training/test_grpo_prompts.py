import pytest
from grpo_tools import prepared

from vps.errors import InputError
from vps.models.local.lineage import Lineage, Pool
from vps.supervision.examples import read_tiles
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.prompts import load_prompts


def test_validation_holds_no_picture_that_an_earlier_stage_was_trained_on(tmp_path):
    (start := tmp_path / "sft").mkdir()
    config = GrpoConfig.load(prepared(tmp_path), [f"policy.model={start}"])
    assert [task.id for task in load_prompts(config).validation] == ["task4"]
    (held,) = read_tiles(tmp_path / "tiles", "validation")
    pools = [Pool(path="corpus", role="reader", sources=held.sources)]
    (start / "vps.json").write_text(Lineage(base="b", stage="sft", pools=pools).model_dump_json())
    with pytest.raises(InputError, match="new to the policy"):
        load_prompts(config)
