"""Whole runs of `vps train grpo` on tiny random models."""

import json
import shutil
from collections import Counter

import pytest
import torch
from grpo_tools import learned, prepared, trained
from PIL import Image
from safetensors.torch import load_file, save_file
from standin import standin
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_tools import launched, tiny
from vllm_standin import vllm

from vps import evaluation
from vps.errors import InputError
from vps.models.local.engine import Outcome
from vps.models.local.lineage import read_lineage
from vps.settings import load_settings
from vps.training.checkpoints import merge_checkpoint
from vps.training.grpo import loop
from vps.training.grpo.config import GrpoConfig, ValidationConfig
from vps.training.grpo.prompts import Deck
from vps.training.grpo.scoring import score
from vps.training.logs import read_log
from vps.training.rollouts.collector import on_device
from vps.training.rollouts.local import LocalSampler
from vps.training.run import Run

RECORD = (
    '{"evidence":"","useful":false,"priority":0,"candidate_answer":null,"bbox":null,"confidence":0}'
)
CALL = "<tool_call>\n<function={}>\n<parameter={}>\n{}\n</parameter>\n</function>\n</tool_call>"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("grpo"))


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """They take longer than the runs. The runs in other processes draw theirs."""
    monkeypatch.setattr("vps.training.logs.Log._draw", lambda _: None)


@pytest.fixture
def unbroken(config):
    """Made once: later calls find the run finished."""
    return trained(config, "unbroken")


def scramble(model):
    weights = load_file(file := model / "model.safetensors")
    save_file({name: value.flip(0) for name, value in weights.items()}, file, {"format": "pt"})


def timeless(run):
    return [{k: v for k, v in line.items() if "seconds" not in k} for line in read_log(run)]


@pytest.fixture
def scripted(monkeypatch):
    """Replies that a random model would never draw, with the policy's own log-probabilities."""
    seen, asked = [], Counter()

    async def sample(sampler, actor, request, row, how):
        turn = sum(message.role == "assistant" for message in request.messages)
        asked[actor.role, turn] += 1
        lucky = asked[actor.role, turn] % 2
        steps = [
            CALL.format("grid_search", "n", 3),
            CALL.format("zoom_in", "boxes", [[0, 0, 300 + 200 * (lucky), 300]]),
            f"Answer: {'red' if lucky else 'blue'}",
        ]
        text = steps[turn] if actor.role == "main" else RECORD[: None if lucky else -1]
        policy = sampler._policy
        ids = policy.encoder.tokenizer.encode(f"{text}<|im_end|>")
        with torch.no_grad():
            scores = policy([row.then(ids)]).log_probs.tolist()
        seen.append(row)
        return Outcome(len(row.ids), ids=ids, log_probabilities=scores)

    monkeypatch.setattr(LocalSampler, "sample", sample)
    return seen


def test_the_reward_rises_and_the_best_checkpoint_is_kept(config, tmp_path):
    run = trained(config, tmp_path / "run", "updates=10", "batch.samples=8", "validation.samples=8")
    lines = read_log(run)
    assert max(line.get("main/drift", 0) for line in lines) < 1e-4  # so each sampler was fresh
    assert lines[-1]["main/reward"] > 2 * lines[1]["main/reward"]
    assert lines[-1]["main/kl"] > lines[1]["main/kl"]
    assert [line["step"] for line in lines if "validation/seconds" in line] == [0, 2, 4, 6, 8, 10]

    own, start = GrpoConfig.load(config), str(tiny("smolvlm"))
    tasks = (config.parent / "tasks.jsonl").read_text().splitlines()
    new = [json.dumps(json.loads(tasks[-1]) | {"id": id, "group": id}) for id in "abcde"]
    (test := config.with_name("test.jsonl")).write_text("\n".join([*tasks[:-1], *new]))
    gains = score(own, ValidationConfig(tasks=test, samples=4), start, str(run), tmp_path)
    assert gains.roles["main"].prompts == 5  # without the four that it was trained on
    assert gains.roles["main"].interval[0] > 0
    assert evaluation.compare(tmp_path / "main-a.jsonl", tmp_path / "main-b.jsonl").k == 4


def test_a_later_and_worse_policy_does_not_replace_the_best(config, unbroken, monkeypatch):
    rewards = iter([0.2, 0.9, 0.5])

    def figures(groups):
        return {"main/reward": next(rewards)} if len(groups) == 1 else {}

    monkeypatch.setattr(loop, "rollout_figures", figures)
    run = trained(config, "worse", "updates=3")
    assert read_lineage(run / "checkpoint").config["step"] == 2
    assert torch.equal(learned(run / "checkpoint"), learned(unbroken / "last"))
    assert not torch.equal(learned(run / "checkpoint"), learned(run / "last"))


def test_a_resumed_run_equals_an_unbroken_one(config, unbroken, monkeypatch):
    def save(run, step, save=Run.save, **place):
        if step == 2:
            raise KeyboardInterrupt
        save(run, step, **place)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "save", save)
        trained(config, "broken")
    with pytest.raises(InputError, match=r"loss\.kl is 0\.001 there and 0\.5 here"):
        trained(config, "broken", "loss.kl=0.5")
    run = trained(config, "broken")
    assert learned(run / "last").any()
    for name in ("checkpoint", "last"):
        assert torch.equal(learned(run / name), learned(unbroken / name))
    assert timeless(run) == timeless(unbroken)


def test_a_run_does_not_go_on_with_an_edited_prompt(config, tmp_path):
    (prompt := tmp_path / "reader.md").write_text("Look at this tile.")
    small = ["mode=reader-only", "validation.every=0", f"search.prompts.reader={prompt}"]
    trained(config, "edited", *small, "updates=1")
    prompt.write_text("Read this tile.")
    with pytest.raises(InputError, match=r"prompts\.reader"):
        trained(config, "edited", *small)


def test_a_run_goes_on_with_a_moved_base_but_not_with_other_weights_or_rewards(tmp_path):
    config = prepared(tmp_path)
    small = ["validation.every=0", "batch.tasks=1", "batch.samples=2"]
    trained(config, "run", *small, "updates=1")
    small.append(f"policy.model={shutil.copytree(tiny('smolvlm'), tmp_path / 'base')}")
    assert [line["step"] for line in read_log(trained(config, "run", *small))] == [1, 2]
    (tmp_path / "rewards.py").write_text("def letters(episode, task): return 1")
    with pytest.raises(InputError, match="code is"):
        trained(config, "run", *small)
    scramble(tmp_path / "base")
    with pytest.raises(InputError, match="base_weights is"):
        trained(config, "run", *small)


def with_a_local_reader(folder):
    """A config whose searches are read by a frozen model in its own folder."""
    folder.mkdir()
    config = prepared(folder)
    shutil.copytree(tiny("smolvlm"), folder / "eyes")
    search = 'strategy = "grid"\nforced_grid = true\nreading = "score"\nlimits.turns = 2\n'
    search += 'reader.name = "eyes"\nreader.precision = "float32"'
    config.write_text(config.read_text().replace('strategy = "direct"', search))
    return config, ["validation.every=0", "batch.tasks=1", "batch.samples=2"]


def test_a_whole_folder_may_move_but_its_frozen_reader_may_not_change(tmp_path):
    config, small = with_a_local_reader(tmp_path / "here")
    trained(config, "run", *small, "updates=1")
    config = config.parent.rename(tmp_path / "there") / config.name
    assert [line["step"] for line in read_log(trained(config, "run", *small))] == [1, 2]
    config.write_text((text := config.read_text()).replace('letters" = 1', 'letters" = 2'))
    with pytest.raises(InputError, match=r"reward\.functions is"):
        trained(config, "run", *small)
    config.write_text(text)
    scramble(config.with_name("eyes"))
    with pytest.raises(InputError, match=r'reader\.name is "weights'):
        trained(config, "run", *small)


def test_a_run_does_not_go_on_with_other_pictures_under_the_same_names(tmp_path):
    config, small = prepared(tmp_path), ["batch.tasks=1", "batch.samples=2"]
    trained(config, "run", *small, "updates=1")
    for file in (tmp_path / "0.png", tmp_path / "4.png"):  # for training, and for validation
        original = file.read_bytes()
        Image.open(file).rotate(90).save(file)
        with pytest.raises(InputError, match="pictures is"):
            trained(config, "run", *small)
        file.write_bytes(original)
    assert read_log(trained(config, "run", *small))[-1]["step"] == 2


def test_a_run_knows_the_adapter_and_the_prompts_that_it_does_not_train(config, tmp_path):
    small = ["validation.every=0", "batch.tasks=1", "batch.samples=2", "updates=1"]
    start = trained(config, tmp_path / "start", *small, "policy.per_role=true") / "checkpoint"
    frozen = shutil.copytree(start, tmp_path / "frozen")
    small += [f"policy.model={start}", f"search.reader.name={frozen}"]
    trained(config, tmp_path / "run", *small)
    text = (prompt := frozen / "reader/prompts/tile.md").read_text()
    for file in frozen.rglob("tile.md"):
        file.write_text(f"Look closely. {text}")
    with pytest.raises(InputError, match=r"frozen_reader\.prompts\.tile"):
        trained(config, tmp_path / "run", *small)
    for file in (prompt, frozen / "prompts/tile.md"):
        file.write_text(text)
    weights = load_file(file := start / "reader/adapter_model.safetensors")
    save_file({name: value + 1 for name, value in weights.items()}, file)
    with pytest.raises(InputError, match="starting_adapters is"):
        trained(config, tmp_path / "run", *small)


def test_the_best_checkpoint_follows_its_moved_base(config, tmp_path, monkeypatch):
    rewards = iter([0.9, 0.5, 0.1])
    monkeypatch.setattr(
        loop,
        "rollout_figures",
        lambda groups: {"main/reward": next(rewards)} if groups[0].id == "task4" else {},
    )
    small = ["batch.tasks=1", "batch.samples=2", "policy.per_role=true"]
    base = shutil.copytree(tiny("smolvlm"), tmp_path / "base")
    trained(config, tmp_path / "run", *small, f"policy.model={base}", "updates=1")
    base = base.rename(tmp_path / "moved")
    best = trained(config, tmp_path / "run", *small, f"policy.model={base}") / "checkpoint"
    assert (read_lineage(best).config["step"], read_lineage(best).base) == (0, str(base))
    assert len(merge_checkpoint(str(best), tmp_path / "merged")) == 2
    assert len(merge_checkpoint(str(best / "reader"), tmp_path / "reader")) == 1


@pytest.mark.parametrize("role", ["reader", "judge"])
def test_a_helper_takes_the_gpu_of_its_process_unless_it_is_given_one(role):
    def device(own, **given):
        settings = load_settings(**{role: {"name": "helper", **given}})
        return on_device(settings, role, own).role(role).device

    assert [device("cuda:2"), device("cuda:2", device="cpu"), device("cpu")] == [
        "cuda:2",
        "cpu",
        None,
    ]


def test_a_run_that_stored_its_config_with_paths_goes_on(tmp_path):
    """As version 0.1.0 stores it."""
    config, small = with_a_local_reader(tmp_path / "here")
    saved = torch.load(file := trained(config, "run", *small, "updates=1") / "resume.pt")
    saved["setup"] |= GrpoConfig.load(config, [*small, "updates=1"]).model_dump(mode="json")
    for key in ("starting_adapters", "pictures", "frozen_reader"):
        del saved["setup"][key]
    torch.save(saved, file)
    assert [line["step"] for line in read_log(trained(config, "run", *small))] == [1, 2]


def test_the_figures_reach_tensorboard(config):
    small = ["validation.every=0", "batch.tasks=1", "report_to=['tensorboard']"]
    trained(config, "board", *small, "updates=1")
    run = trained(config, "board", *small)
    shown = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("main/reward")
    logged = {line["step"]: line["main/reward"] for line in read_log(run)}
    assert {point.step: point.value for point in shown} == pytest.approx(logged)
    assert list(logged) == [1, 2]


def test_models_with_other_bases_are_not_scored_by_the_servers(config, tmp_path):
    scramble(other := shutil.copytree(tiny("smolvlm"), tmp_path / "base"))
    data = ValidationConfig(tasks=config.with_name("tasks.jsonl"))
    with vllm(tiny("smolvlm"), lambda _: "red") as server:
        own = GrpoConfig.load(config, [f"rollouts.server={server.model}"])
        gains = score(own, data, str(other), str(tiny("smolvlm")), tmp_path / "gain")
    assert gains.roles["main"].difference and not server.seen


def test_a_checkpoint_of_a_small_model_searches_as_it_was_trained_to(tmp_path):
    config = prepared(tmp_path)
    config.write_text(config.read_text().replace('strategy = "direct"', "limits.turns = 1"))
    run = trained(config, "run", "validation.every=0", "updates=1", "batch.tasks=1")
    settings = load_settings(model=str(run))
    assert (settings.strategy, settings.reading) == ("grid", "json")


def test_merging_keeps_a_slight_adapter(config, tmp_path):
    run = trained(config, tmp_path / "run", "optimiser.learning_rate=1e-5", "validation.every=0")
    half, full = (merge_checkpoint(str(run), tmp_path / p, p)[0] for p in ("bfloat16", "float32"))
    base, half, full = (
        torch.cat([value.float().flatten() for _, value in sorted(load_file(file).items())])
        for file in (folder / "model.safetensors" for folder in (tiny("smolvlm"), half, full))
    )
    kept = (half - base) @ (full - base) / (full - base).square().sum()
    assert kept == pytest.approx(1, abs=0.25)


def test_a_judge_may_move_between_two_sittings_but_not_change(config):
    small = ["mode=reader-only", "validation.every=0", "batch.tiles=1", "batch.samples=2"]
    with standin(lambda _: "Grade: 5") as first, standin(lambda _: "Grade: 5") as second:
        trained(config, "moved", *small, "updates=1", f"search.judge.name=a@{first.url}")
        with pytest.raises(InputError, match=r"judge\.name"):
            trained(config, "moved", *small, f"search.judge.name=b@{first.url}")
        run = trained(config, "moved", *small, f"search.judge.name=a@{second.url}")
    assert [line["step"] for line in read_log(run)] == [1, 2]


@pytest.mark.parametrize("how", [["--multi_gpu"], ["--use_fsdp", "--fsdp_version=2"]])
def test_two_processes_make_the_same_updates_as_one(config, unbroken, tmp_path, how):
    changes = [f"--set=out={tmp_path}", "--set=policy.checkpointing=true"]  # as on a GPU
    out, told = launched(how, "grpo", config, *changes)
    assert out.split() == [str(tmp_path / "checkpoint")]
    assert ("Sharded" in told) == ("--use_fsdp" in how)
    one, two = learned(unbroken / "last"), learned(tmp_path / "last")
    assert (one - two).norm() < 1e-3 * one.norm()
    for ours, theirs in zip(timeless(tmp_path), timeless(unbroken), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    assert (tmp_path / "log.png").exists()


def test_joint_then_main_only_steps_on_qwen_with_grids_and_crops(tmp_path, scripted):
    config = prepared(tmp_path, "qwen3_5_nothink")
    small = ["updates=1", "validation.every=0", "batch.tasks=1", "batch.samples=2"]
    small += ["search.strategy=grid", "search.report=dense", "reward.functions={}", "loss.kl=0"]
    small += ["optimiser.mini_batch=99"]
    joint = trained(config, "joint", *small, "mode=joint", "policy.per_role=true")
    line = read_log(joint)[-1]
    assert line["main/tool_calls"] == 2 and line["main/unfinished"] == 0
    assert max(len(row.views) for row in scripted) == 2
    assert line["main/mixed"] == 1 and line["reader/mixed"] > 0
    start = joint / "checkpoint"
    assert learned(start).any() and learned(start / "reader").any()

    later = trained(config, "later", *small, f"policy.model={start}", "loss.kl=0.1") / "checkpoint"
    assert read_log(later.parent)[-1]["main/kl"] < 1e-6  # measured from the warm start
    assert not torch.equal(learned(later), learned(start))
    assert torch.equal(learned(later / "reader"), learned(start / "reader"))
    pools = read_lineage(later).all_pools()
    assert [(pool.role, len(pool.sources)) for pool in pools] == [
        ("main", 4),
        ("main", 4),
        ("reader", 4),
    ]


def test_a_rollout_server_gets_each_new_adapter_and_a_frozen_reader_reads(config):
    def say(seen):
        if seen.body["model"] != "base":
            used.add(server.adapters[seen.body["model"]])
        return f"Answer: {'red' if seen.body['seed'] % 2 else 'blue'}"

    used = set()
    with vllm(tiny("smolvlm"), say) as server, standin(lambda _: RECORD) as reader:
        changes = [f"rollouts.server={server.model}", f"search.reader.name={reader.model}"]
        changes += ["search.strategy=grid", "search.forced_grid=true", "search.report=dense"]
        changes += ["batch.tasks=1", "rollouts.max_tokens=20", "validation.every=0"]
        with pytest.raises(InputError, match="log-probabilities differ"):  # it makes them up
            trained(config, "served", *changes)
        run = trained(config, "served", *changes, "optimiser.max_drift=99")
    assert len(used) == 2 and not server.adapters
    assert len(reader.seen) == 3 * 9  # one grid for each group
    assert server.url not in (run / "checkpoint" / "vps.json").read_text()


def test_a_shared_start_splits_by_role_beside_a_frozen_reader_that_leaves_no_mark(config, unbroken):
    start = unbroken / "last"
    text = config.read_text().replace(', reader = "short.md"', "").replace("reader.pixels", "#")
    (bare := config.with_name("bare.toml")).write_text(text)  # the start brings both
    changes = ["mode=joint", f"policy.model={start}", "policy.per_role=true", "updates=1"]
    changes += ["search.strategy=grid", "search.forced_grid=true", "search.report=dense"]
    changes += ["batch.tasks=1", "batch.samples=2", "search.limits.turns=2", "loss.entropy=1"]
    with standin(lambda _: RECORD) as reader:
        changes += [f"search.reader.name={reader.model}", "search.reader.frame=thousand"]
        last = trained(bare, "apart", *changes) / "last"
    assert len(reader.seen) == 2 * 9  # a grid for validation and one for training, but no tile
    for place in (last, last / "reader"):
        assert 0 < (learned(place) - learned(start)).norm() < learned(start).norm()
    assert (last / "prompts" / "reader.md").read_text() == "Look."
    assert read_lineage(last).settings["reader"] == {"pixels": 4096}


def test_uniform_groups_are_dropped_and_replaced(config):
    changes = ["mode=reader-only", "updates=1", "batch.drop_uniform=true", "batch.refills=2"]
    run = trained(config, "uniform", *changes, "loss.entropy=1", "validation.every=0")
    assert read_log(run)[-1]["reader/all_wrong"] == 1  # a random model writes no record
    assert not learned(run / "checkpoint").any()
    assert torch.load(run / "resume.pt")["dealt"] == {"reader": 6}


def test_a_picture_that_validation_shows_is_not_trained_on(config):
    task = {"image": "0.png", "question": "Which?", "answer": "red"}
    (held := config.with_name("held.jsonl")).write_text(json.dumps(task))
    run = trained(config, "held", f"validation.tasks={held}", "updates=1")
    (pool,) = read_lineage(run / "checkpoint").pools
    assert [source.name for source in pool.sources] == ["1.png", "2.png", "3.png"]


def test_every_prompt_is_dealt_once_a_round():
    deck = Deck({"main": list(range(12))}, seed=0)
    first, second = ([p for _ in range(3) for p in deck.deal("main", 4)] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(12)) and first != second


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        (["loss.beta=1"], "no setting 'loss.beta'; docs/grpo.md"),
        (["search.overlop=0"], "no setting 'search.overlop'"),
        (["batch.samples=1"], "batch.samples is wrong"),
        (["mode=reader-only", "search.reader.name=other"], "runs no search"),
        (["rollouts.oracle=['task9']"], "no task with a gold box"),
        (["reward.functions={'rewards.py'=1}"], "should be 'file.py:function'"),
        (["batch.refills=1"], "drop_uniform"),
        (["tasks=absent.jsonl"], "no file or folder"),
    ],
)
def test_a_bad_config_is_named(config, changes, told):
    with pytest.raises(InputError, match=told):
        trained(config, "bad", *changes)


@pytest.mark.parametrize(
    ("lacks", "changes", "told"),
    [
        ("answer", [], "have no answer"),
        ("boxes", ["rollouts.oracle=['a']"], "no task with a gold box"),
        ("boxes", ["mode=joint", "rollouts.replay=1"], "needs gold boxes"),
    ],
)
def test_a_task_that_cannot_be_rewarded_is_named_before_the_run(config, lacks, changes, told):
    task = {"id": "a", "image": "0.png", "question": "?", "answer": "red", "boxes": [[1, 1, 9, 9]]}
    del task[lacks]
    (tasks := config.with_name("lacking.jsonl")).write_text(json.dumps(task))
    with pytest.raises(InputError, match=told):
        trained(config, "lacking", f"tasks={tasks}", "validation.every=0", *changes)
    assert not config.with_name("lacking").exists()


def test_a_folder_with_other_files_is_left_alone(config):
    with pytest.raises(InputError, match="holds other files"):
        trained(config, "tiles")
