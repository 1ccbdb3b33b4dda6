"""The in-process sampler against the trainer, and what seeds promise."""

import asyncio
from dataclasses import replace
from functools import cache

import pytest
import torch
from tiny_models import DEVICE
from training_tools import conversation, nudged, picture, tiny, view

from vps.models import Message, Reply
from vps.settings import ModelSettings, Settings
from vps.supervision.derive import derive_record
from vps.supervision.examples import LabelledTile
from vps.tasks import Task
from vps.training.policy import Policy, PolicyConfig
from vps.training.rollouts.actor import Actor
from vps.training.rollouts.collector import Collector
from vps.training.rollouts.config import RewardSettings, RolloutSettings
from vps.training.rollouts.groups import drawn_in
from vps.training.rollouts.local import LocalSampler


@cache
def policy_of(kind, per_role=False):
    config = PolicyConfig(model=str(tiny(kind)), rank=4, precision="float32", per_role=per_role)
    return nudged(Policy(config, DEVICE))


def requests(k):
    """Three turns of two searches, with crops, k times each."""
    asked = [request for left in (32, 48) for request, _ in conversation("red", left)]
    return [replace(request, seed=seed) for request in asked for seed in range(k)]


def sample(policy, asked, temperature, *, sampler=None, role="main", top_p=1.0, most=12):
    actor = Actor(policy, sampler or LocalSampler(policy), role, ModelSettings(), most)
    actor.temperature, actor.top_p = temperature, top_p

    async def run():
        return await asyncio.gather(*map(actor.generate, asked))

    return asyncio.run(run())


def drift(policy, asked, replies, temperature, role="main"):
    calls = [(request.messages, reply) for request, reply in zip(asked, replies, strict=True)]
    rows, drawn = drawn_in(calls, role, asked[0].pictures)
    return (policy(rows, temperature).log_probs.cpu() - torch.tensor(drawn)).abs().max()


def passes_of(policy):
    """A list that gets the number of tokens in each pass of the language model."""
    counts, first = [], policy.model.get_decoder().layers[0]
    hook = first.register_forward_hook(lambda _, given, __: counts.append(given[0][..., 0].numel()))
    return counts, hook


@pytest.mark.parametrize("kind", ["smolvlm", "qwen3_5_think", "gemma"])
def test_sampler_and_trainer_agree_on_log_probabilities(kind):
    policy, asked = policy_of(kind), requests(2)
    replies = sample(policy, asked, 0.7, top_p=0.9)
    assert replies[0].tokens.sampled != replies[1].tokens.sampled
    assert drift(policy, asked, replies, 0.7) < 1e-4
    assert drift(policy, asked, replies, 1.0) > 0.1


def test_a_view_of_several_tiles_is_read_as_the_trainer_reads_it():
    shown = Message(role="user", parts=(view(0, 640), "And this?", view(8, 64)))
    policy, asked = policy_of("smolvlm"), [replace(requests(1)[0], messages=[shown])]
    assert drift(policy, asked, sample(policy, asked, 1.0, most=3), 1.0) < 1e-4


def test_a_tile_may_come_twice_in_one_batch(tmp_path):
    tile = LabelledTile(
        **dict.fromkeys(("id", "task", "question", "tile_id", "labeller"), "x"),
        split="train",
        sources=[picture().source],
        view=view(0, 64),
        grid=3,
        candidate="edge",
        record=derive_record(Task(id="x", image=b"", question="x"), view(0, 64)),
    )
    policy, rollouts = policy_of("smolvlm"), RolloutSettings(max_tokens=3)
    collector = Collector(policy, Settings(), rollouts, RewardSettings(), tmp_path)
    first, second = collector.collect([tile, tile], 2, 0)
    collector.close()
    assert first == second
    assert [(s.reward, s.unfinished, s.truncated) for s in first.samples] == [(0, True, True)] * 2


def test_each_role_samples_from_its_own_adapter():
    policy, asked = policy_of("smolvlm", per_role=True), requests(1)[:2]
    sampler = LocalSampler(policy)
    for role, other in (("main", "reader"), ("reader", "main")):
        replies = sample(policy, asked, 1.0, sampler=sampler, role=role)
        assert drift(policy, asked, replies, 1.0, role) < 1e-4
        assert drift(policy, asked, replies, 1.0, other) > 1e-2


def test_guesses_save_passes_and_change_no_draw():
    policy, asked = policy_of("smolvlm"), requests(2)[:4]
    sampler = LocalSampler(policy)
    counts, hook = passes_of(policy)
    cold = sample(policy, asked, 0.2, sampler=sampler, most=30)
    passes = len(counts)
    sampler.begin()
    warm = sample(policy, asked, 0.2, sampler=sampler, most=30)
    hook.remove()
    assert [r.tokens.sampled for r in warm] == [r.tokens.sampled for r in cold]
    assert len(counts) - passes < passes / 2
    assert drift(policy, asked, warm, 0.2) < 1e-3


@pytest.mark.parametrize("kind", ["smolvlm", "qwen3_5_think"])
def test_identical_replies_cost_what_one_does(kind):
    policy, (request, _) = policy_of(kind), conversation("red")[1]
    counts, hook = passes_of(policy)
    sample(policy, [request], 0)
    one = sum(counts)
    sample(policy, [request] * 8, 0)
    hook.remove()
    assert sum(counts) == 2 * one


def test_long_prompts_are_read_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("vps.training.rollouts.local._BATCH_TOKENS", 3000)
    policy = policy_of("qwen3_5_think")
    counts, hook = passes_of(policy)
    replies = sample(policy, requests(1), 1.0, most=2)
    hook.remove()
    assert len(replies) == 6 and 1500 < max(counts) <= 3000


def test_tokens_are_stored_only_where_there_are_any():
    (reply,) = sample(policy_of("smolvlm"), requests(1)[:1], 1.0, most=2)
    assert Reply.model_validate_json(reply.model_dump_json()).tokens == reply.tokens
    assert "tokens" not in Reply().model_dump()


def test_a_group_depends_on_its_prompt_its_seed_and_the_weights_alone(tmp_path):
    policy = nudged(Policy(PolicyConfig(model=str(tiny("smolvlm")), rank=4, precision="float32")))
    (tmp_path / "short.md").write_text("Look.")
    settings = Settings(
        strategy="zoom",
        prompts={"zoom": tmp_path / "short.md"},
        model=ModelSettings(pixels=64 * 64),
        limits={"turns": 2},
    )
    collector = Collector(
        policy, settings, RolloutSettings(max_tokens=6), RewardSettings(), tmp_path
    )
    tasks = [Task(id=id, image=picture().source.path, question=f"{id}?", answer="1") for id in "ab"]

    def rows(prompts, seed=0):
        return [sample.rows for sample in collector.collect(prompts, 2, seed)[-1].samples]

    first = rows(tasks)
    assert len(first[0]) > 1 and first[0] != first[1]
    assert rows(tasks[1:]) == first
    assert rows(tasks[1:], seed=1) != first

    nudged(policy)
    collector.refresh(7)
    for one in collector.collect(tasks[1:], 2, 0)[0].samples:
        assert {call.reply.tokens.policy for call in one.episode.calls} == {7}
        assert policy(one.rows).log_probs.tolist() == pytest.approx(one.log_probabilities, abs=1e-4)
    collector.close()
