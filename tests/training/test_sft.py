import json

import pytest
import torch
from safetensors.torch import load_file
from training_tools import ZOOM, episode, launched, picture, tiny, view

import vps
from vps.errors import InputError
from vps.models import FunctionModel, Message
from vps.models.local.lineage import read_lineage
from vps.search import Agent
from vps.settings import load_settings
from vps.supervision.examples import Example, write_examples
from vps.supervision.manifest import Manifest
from vps.supervision.student import Student, student_agent
from vps.training.checkpoints import merge_checkpoint
from vps.training.logs import Log, read_log
from vps.training.policy import Policy, PolicyConfig
from vps.training.sft import loop
from vps.training.sft.config import SftConfig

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


def train(config, changes):
    return loop.train(SftConfig.load(config, changes))


def weights(checkpoint):
    own = load_file(checkpoint / "adapter_model.safetensors")
    return torch.cat([own[name].flatten() for name in sorted(own) if "lora_B" in name])


def test_a_killed_run_ends_as_an_unbroken_one_which_learns_both_roles(tmp_path, monkeypatch):
    config = prepared(tmp_path, "qwen3_5_think")
    both = ["optimiser.pass_tokens=50", "policy.tower=true"]
    whole = train(config, [*both, f"out={tmp_path / 'whole'}"])
    lines = read_log(whole.parent)
    for role in ("main", "reader"):
        losses = [line[key] for line in lines if (key := f"validation/{role}/loss") in line]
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
    with pytest.raises(InputError, match="seed is 0 there and 1 here"):
        train(config, [*both, "seed=1"])
    assert torch.equal(weights(train(config, both)), weights(whole))
    assert [line["step"] for line in read_log(tmp_path / "run")] == [line["step"] for line in lines]
    assert torch.equal(weights(train(config, both)), weights(whole))  # a finished run stays so
    (tmp_path / "run/resume.pt").unlink()
    with pytest.raises(InputError, match=r"no resume\.pt"):  # and is never trained over
        train(config, both)


def test_two_processes_with_fsdp_train_as_one(tmp_path):
    """Three passes a step leave one process idle, and the first blocks have nothing to train."""
    config = prepared(tmp_path, "deep")
    changes = ["optimiser.pass_tokens=1", "optimiser.passes=3", "epochs=1", "policy.per_role=true"]
    changes += ["policy.tower=true", "policy.checkpointing=true", "policy.modules=['q_proj']"]
    one, two = train(config, [*changes, f"out={tmp_path / 'one'}"]), tmp_path / "run/checkpoint"
    sets = [f"--set={change}" for change in changes]
    out, told = launched(["--use_fsdp", "--fsdp_version=2"], "sft", config, *sets)
    assert out.split() == [str(two)] and "Sharded 4 blocks" in told
    for place in (".", "reader"):
        assert (weights(two / place) - weights(one / place)).norm() < 1e-3 * weights(one).norm()
    for ours, theirs in zip(read_log(two.parent), read_log(one.parent), strict=True):
        steady = [key for key in theirs if "/" in key]
        assert [ours[key] for key in steady] == pytest.approx([theirs[k] for k in steady], rel=1e-3)


def test_one_roles_examples_cannot_change_the_others_adapter(tmp_path):
    def after(name, *lefts):
        (tmp_path / name).mkdir()
        mixture = {"main": [episode("red")], "reader": [reading(left) for left in lefts]}
        config = prepared(tmp_path / name, "smolvlm", mixture)
        return train(config, ["policy.per_role=true", "optimiser.max_norm=0.01", "epochs=3"])

    first, second = after("first", 0), after("second", 128)
    assert weights(first).any() and torch.equal(weights(first), weights(second))
    assert not torch.equal(weights(first / "reader"), weights(second / "reader"))


def test_an_adapter_rests_while_the_other_role_takes_steps(tmp_path):
    def after(name, *lefts):
        (tmp_path / name).mkdir()
        mixture = {"main": [episode("red")], "reader": [reading(left) for left in lefts]}
        alone = ["optimiser.pass_tokens=1", "optimiser.passes=1", "policy.per_role=true"]
        steady = ["optimiser.schedule=constant", "optimiser.warmup=0"]
        return weights(train(prepared(tmp_path / name, "smolvlm", mixture), [*alone, *steady]))

    assert torch.equal(after("few", 0), after("many", 0, 32, 64, 96))


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("linear", [1, 2, 2, 4 / 3, 2 / 3]), ("cosine", [1, 2, 2, 1.5, 0.5])],
)
def test_the_learning_rate_warms_up_and_then_falls(tmp_path, monkeypatch, schedule, rates):
    monkeypatch.setattr(Log, "_draw", lambda _: None)
    config = prepared(tmp_path, "smolvlm", {"reader": [reading(0)]})
    run = train(config, [f"optimiser.schedule={schedule}", "optimiser.warmup=0.4", "epochs=5"])
    assert [200 * line["learning rate"] for line in read_log(run.parent)] == pytest.approx(rates)


def test_a_checkpoint_answers_as_it_was_taught_with_no_flags(tmp_path):
    for name, text in {"direct": "Be brief.", "question": "{{ question }}"}.items():
        (tmp_path / f"{name}.md").write_text(text)
    prompts = {name: tmp_path / f"{name}.md" for name in ("direct", "question")}
    settings = {"strategy": "direct", "prompts": prompts, "assignments": ["model.pixels=16384"]}
    asked = []
    main = FunctionModel(lambda request: asked.append(request) or "Answer: teal")
    student = student_agent(load_settings(model=str(tiny("smolvlm")), **settings))
    main.family, main.settings = student.main.family, student.main.settings
    teacher = Agent(student.settings, main=main, reader=student.reader)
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
