import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from training_tools import ZOOM, episode, picture, tiny, view

import vps
from vps.errors import InputError
from vps.models import Message
from vps.models.local.lineage import read_lineage
from vps.settings import load_settings
from vps.supervision.examples import Example, write_examples
from vps.supervision.manifest import Manifest
from vps.supervision.student import Student, student_agent
from vps.training.checkpoints import merge_checkpoint
from vps.training.logs import Log, read_log
from vps.training.policy import Policy, PolicyConfig
from vps.training.sft.config import SftConfig
from vps.training.sft.running import train
from vps.training.sft.trainer import arguments

CONFIG = """
data = ["data"]
out = "run"
epochs = 2
log_every = 1
save_every = 2
policy = {{ model = "{model}", rank = 4, precision = "float32" }}
optimiser = {{ learning_rate = 0.01, pass_tokens = 100, passes = 2 }}
validation = {{ every = 2 }}
"""


def reading(left):
    asked = Message(role="user", parts=("Read this tile.", view(left, 64), "Anything?"))
    return [asked, Message(role="assistant", parts=("nothing" + "!" * (left // 16),))]


def write_data(folder, model, conversations, **settings):
    """The last conversation of each role is for validation, if it has several."""
    examples = []
    for role, own in conversations.items():
        for at, messages in enumerate(own):
            held = 0 < at == len(own) - 1
            source = picture().source.model_copy(update={"sha256": "other"} if held else {})
            examples.append(
                Example(
                    id=f"{role}{at}",
                    task=str(at),
                    split="validation" if held else "train",
                    sources=[source],
                    role=role,
                    messages=messages,
                    tools=[ZOOM] * (role == "main" and len(messages) > 3),
                )
            )
    folder.mkdir()
    write_examples(folder, examples)
    student = Student.of(student_agent(load_settings(model=str(model), **settings)))
    Manifest(step="test", student=student, tasks=0, considered=0, kept={}).write(folder)


def prepared(folder, kind, conversations=None, **settings):
    model = tiny(kind)
    mixture = {
        "main": [episode("red"), episode("yellow", 48), episode("red", 64)],
        "reader": [reading(left) for left in (0, 16, 32, 48, 64)],
    }
    write_data(folder / "data", model, conversations or mixture, **settings)
    (folder / "sft.toml").write_text(CONFIG.format(model=model.as_posix()))
    return folder / "sft.toml"


def weights(checkpoint):
    own = load_file(checkpoint / "adapter_model.safetensors")
    return torch.cat([own[name].flatten() for name in sorted(own) if "lora_B" in name])


def test_a_killed_run_ends_as_an_unbroken_one_which_learns_both_roles(tmp_path, monkeypatch):
    config = prepared(tmp_path, "qwen3_5_think")
    both = ["optimiser.pass_tokens=50", "policy.tower=true"]
    whole = train(config, [*both, f"out={tmp_path / 'whole'}"])
    lines = read_log(whole.parent)
    for role in ("main", "reader"):
        losses = [line[key] for line in lines if (key := f"validation {role}/loss") in line]
        assert losses[-1] < losses[0] - 0.05
    assert (whole.parent / "log.png").exists()
    adapted = load_file(whole / "adapter_model.safetensors")
    assert any(w.any() for name, w in adapted.items() if "visual" in name and "lora_B" in name)
    assert not any("merger" in name for name in adapted)

    write = Log.write

    def killed(self, step, figures):
        write(self, step, figures)
        if step == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Log, "write", killed)
        train(config, both)
    assert not torch.equal(weights(tmp_path / "run/checkpoint"), weights(whole))
    with pytest.raises(InputError, match="seed is 42 there and 1 here"):
        train(config, [*both, "seed=1"])
    assert torch.equal(weights(train(config, both)), weights(whole))
    assert [line["step"] for line in read_log(tmp_path / "run")] == [line["step"] for line in lines]
    assert torch.equal(weights(train(config, both)), weights(whole))  # a finished run stays so


def test_two_processes_train_as_one(tmp_path):
    config = prepared(tmp_path, "smolvlm")
    changes = ["optimiser.pass_tokens=1", "policy.per_role=true", "epochs=1"]
    one = train(config, [*changes, f"out={tmp_path / 'one'}"])
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = ["--no-python", os.path.join(os.path.dirname(sys.executable), "vps"), "train", "sft"]  # noqa: PTH118, PTH120
    sets = [word for change in changes for word in ("--set", change)]
    done = subprocess.run([*launch, *command, config, *sets], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    two = tmp_path / "run/checkpoint"
    assert done.stdout.split() == [str(two)]
    for place in (".", "reader"):
        assert (weights(two / place) - weights(one / place)).norm() < 1e-3 * weights(one).norm()
    last = read_log(two.parent)[-1]
    assert last == pytest.approx(read_log(one.parent)[-1], rel=1e-4)


def test_a_lone_process_that_sees_several_gpus_takes_one_pass_at_a_time(tmp_path):
    made = arguments(SftConfig(data=["-"], out=tmp_path, policy={"model": "-"}))
    made._n_gpu = 4  # as transformers counts them
    assert (made.n_gpu, made.train_batch_size, made.eval_batch_size) == (1, 1, 1)


def test_a_checkpoint_answers_as_it_was_taught_with_no_flags(tmp_path):
    for name, text in {"direct": "Be brief.", "question": "{{ question }}"}.items():
        (tmp_path / f"{name}.md").write_text(text)
    prompts = {name: tmp_path / f"{name}.md" for name in ("direct", "question")}
    settings = {"strategy": "direct", "prompts": prompts, "assignments": ["model.pixels=16384"]}
    asked = []
    teacher = student_agent(
        load_settings(model=str(tiny("smolvlm")), **settings),
        main=lambda request: asked.append(request) or "Answer: teal",
    )
    vps.background.wait(teacher.run("Which colour?", [picture()]))
    messages = [*asked[0].messages, Message(role="assistant", parts=("Answer: teal",))]
    config = prepared(tmp_path, "smolvlm", {"main": [messages]}, **settings)
    checkpoint = train(config, ["epochs=30", "save_every=99", "policy.rank=16"])
    for file in prompts.values():
        file.unlink()

    (merged,) = merge_checkpoint(str(checkpoint), tmp_path / "merged")
    assert not list(merged.glob("adapter*"))
    for model in (checkpoint.parent, merged):
        given = {"name": str(model), "precision": "float32", "max_tokens": 20}
        assert vps.ask(picture().source.path, "Which colour?", model=given).answer == "teal"
    (pool,) = read_lineage(merged).all_pools()
    assert (pool.role, pool.sources) == ("main", [picture().source])
    assert Policy(PolicyConfig(model=str(merged))).parent.stage == "sft"


def test_an_example_that_is_too_long_is_left_out_and_named(tmp_path, caplog):
    config = prepared(tmp_path, "smolvlm")
    train(config, ["max_tokens=200", "epochs=1"])
    listed = map(json.loads, (tmp_path / "run/too_long.jsonl").read_text().splitlines())
    assert sorted(line["id"] for line in listed) == ["main0", "main1", "main2"]
    assert "Left out 3 examples of more than 200 tokens" in caplog.text


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("optimiser.lr=1", "There is no setting 'optimiser.lr'; docs/training.md"),
        ("data=['nowhere']", "nowhere has no manifest.json"),
        ("data=['data', 'other']", 'report is "full" there and "dense" here'),
        ("policy.modules=['query']", "must name some of down_proj"),
        ("policy.model=QWEN", "sees pictures otherwise"),
        ("max_tokens=5", "raise max_tokens"),
        ("out=data", "holds other files"),
    ],
)
def test_a_wrong_config_is_refused(tmp_path, monkeypatch, change, told):
    config = prepared(tmp_path, "smolvlm")
    write_data(tmp_path / "other", tiny("smolvlm"), {"reader": [reading(0)]}, report="dense")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=told):
        train(config, [change.replace("QWEN", str(tiny("qwen3_vl")))])
