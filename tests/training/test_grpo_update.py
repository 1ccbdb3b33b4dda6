"""The paired update, on groups written here, against transformers, PEFT and TRL."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import PeftModel
from tiny_models import DEVICE
from training_tools import conversation, nudged, picture, rows_of, sight_of, tiny, view

from vps.errors import InputError
from vps.models import Message, Request
from vps.models.local.general.pretrained import load_pretrained
from vps.settings import ModelSettings
from vps.training.grpo.batching import mini_batches
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.figures import mixture_figures, rollout_figures
from vps.training.grpo.update import update
from vps.training.optimiser import Optimiser
from vps.training.policy import Policy
from vps.training.rollouts.groups import Group, Sample
from vps.training.rows import Row

LOSS = {"reader_weight": 0.7, "clip": 0.2, "kl": 0.3, "entropy": -0.05}


def setting(kind="smolvlm", per_role=False, loss=LOSS, temperature=1.0, **optimiser):
    own = {"model": str(tiny(kind)), "rank": 4, "precision": "float32", "per_role": per_role}
    config = GrpoConfig(
        tasks="-",
        tiles="-",
        out="-",
        policy=own,
        loss=loss,
        rollouts={"temperature": temperature},
        optimiser={"max_drift": 9, "learning_rate": 0.01, **optimiser},
    )
    return config, nudged(Policy(config.policy, DEVICE))


def group(policy, role, id, responses, rewards, noise=0.3, temperature=1.0):
    """As if a slightly different policy had drawn them, so that some ratios are clipped."""
    random, samples = torch.Generator().manual_seed(0), []
    for rows, reward in zip(responses, rewards, strict=True):
        with torch.no_grad():
            drawn = policy(rows, temperature).log_probs.cpu()
        drawn += noise * torch.randn(drawn.shape, generator=random)
        samples.append(Sample(rows, drawn.tolist(), reward, reward >= 1))
    return Group(role, id, id, samples)


def searches(policy, rewards=(1, 0, 0), **options):
    episodes = [conversation("red"), conversation("blue"), conversation("red", 48)]
    return group(
        policy, "main", "q", [rows_of(policy, own) for own in episodes], rewards, **options
    )


def readings(policy, left, rewards, **options):
    asked = Message(role="user", parts=(view(left, 64), "Anything?"))
    request = Request([asked], {picture().source.id: picture()})
    replies = [Message(role="assistant", parts=(text,)) for text in ("no", "nothing", "a van")]
    rows = [[policy.encoder.reply(request, r, ModelSettings(), "reader")] for r in replies]
    return group(policy, "reader", f"tile {left}", rows, rewards, **options)


class Still:
    """An optimiser that leaves the gradient to be looked at."""

    steps = 0

    def step(self, roles, learning_rate):
        self.steps += 1
        return dict.fromkeys(roles, 0.0)


def run(config, policy, groups, optimiser=None):
    return update(policy, optimiser or Still(), groups, config)


def stock(policy, folder):
    policy.save_adapter(folder)
    model, processor = load_pretrained(policy.base, "cpu", "float32")
    return PeftModel.from_pretrained(model, folder, is_trainable=True), processor


def assert_same_gradient(policy, model, steps=1):
    ours, theirs = [], []
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            layer, _, half = name.removeprefix("base_model.model.").partition(".lora_")
            own = policy.model.get_submodule(layer)
            ours.append((own.down if half[0] == "A" else own.up).grad.flatten() / steps)
            theirs.append(weight.grad.flatten())
    ours, theirs = torch.cat(ours).cpu(), torch.cat(theirs)
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def equation_5(model, processor, groups, temperature):
    """One whole sequence and one token at a time."""

    @cache
    def sight(views):
        return sight_of(model.get_base_model(), processor, views)

    def predictions(row):
        logits = model(torch.tensor([row.ids]), **sight(row.views)).logits[0]
        return torch.distributions.Categorical(logits=logits / temperature)

    losses = {"main": [], "reader": []}
    for own in groups:
        rewards = torch.tensor([float(sample.reward) for sample in own.samples])
        normalised = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
        for sample, advantage in zip(own.samples, normalised, strict=True):
            drawn = iter(sample.log_probabilities)
            for row in sample.rows:
                with model.disable_adapter(), torch.no_grad():
                    start = predictions(row).probs
                now = predictions(row)
                chances, entropy = now.probs, now.entropy()
                for at in row.targets:
                    chance = chances[at - 1, row.ids[at]]
                    ratio = chance / torch.tensor(next(drawn)).exp()
                    gain = min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
                    odds = start[at - 1, row.ids[at]] / chance
                    kl = odds - odds.log() - 1
                    losses[own.role].append(-gain + 0.3 * kl + 0.05 * entropy[at - 1])
    main, reader = (torch.stack(own).mean() for own in losses.values())
    return main + 0.7 * reader


def test_the_gradient_is_that_of_equation_5(tmp_path):
    config, policy = setting(temperature=0.8)
    groups = [
        searches(policy, temperature=0.8),
        readings(policy, 0, (0.1, 1, 0.6), temperature=0.8),
        readings(policy, 64, (5, 5, 5), temperature=0.8),
    ]
    model, processor = stock(policy, tmp_path)
    expected = equation_5(model, processor, groups, 0.8)
    expected.backward()
    figures = run(config, policy, groups)
    assert figures["main/loss"] + 0.7 * figures["reader/loss"] == pytest.approx(
        expected.item(), 1e-3
    )
    assert 0 < figures["main/clipped"] < 1
    assert_same_gradient(policy, model)

    policy.zero_grad()
    cut, _ = setting(temperature=0.8, mini_batch=2, pass_tokens=1)
    run(cut, policy, groups, still := Still())
    assert still.steps == 5
    assert_same_gradient(policy, model, still.steps)


def test_masked_tokens_contribute_nothing():
    config, policy = setting("qwen3_5_think")
    rows = rows_of(policy, conversation("red"))
    one = group(policy, "main", "q", [rows[-1:]], [0])  # two zooms with crops, then the answer
    gradients = []

    def watch(_, __, hidden):
        if hidden.requires_grad:
            hidden.register_hook(gradients.append)

    policy.model.get_decoder().norm.register_forward_hook(watch)
    run(config, policy, [one])
    (reached,) = gradients[0][0].any(-1).nonzero(as_tuple=True)
    assert reached.tolist() == [at - 1 for at in rows[-1].targets]
    written = policy.encoder.tokenizer.decode([rows[-1].ids[at + 1] for at in reached])
    assert written.endswith("Answer: red<|im_end|>") and "crop" not in written


def test_a_single_turn_has_the_loss_and_gradient_of_trl(tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    config, policy = setting(loss={"kl": 0.3})
    prompt, replies = (5, 6, 7, 8), [(10, 11, 12), (10, 13), (14, 15, 16, 17)]
    responses = [[Row(prompt, role="reader").then(reply)] for reply in replies]
    own = group(policy, "reader", "tile", responses, (0.1, 1, 0.6))
    figures = run(config, policy, [own])

    model, processor = stock(policy, tmp_path)
    shared = {"beta": 0.3, "use_bias_correction_kl": False, "loss_type": "dapo", "epsilon": 0.2}
    sizes = {"num_generations": 3, "per_device_train_batch_size": 3}
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": []}
    trainer = GRPOTrainer(
        model,
        lambda **_: [],
        GRPOConfig(tmp_path, **shared, **sizes, **plain),
        Dataset.from_dict({"prompt": [""]}),
        processing_class=processor.tokenizer,
    )

    def padded(rows):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)

    prompts, ids = torch.tensor([prompt] * 3), padded(replies)
    with model.disable_adapter(), torch.no_grad():
        start = model(torch.cat([prompts, ids], 1)).logits[:, 3:-1].log_softmax(-1)
    inputs = {
        "prompt_ids": prompts,
        "prompt_mask": torch.ones_like(prompts),
        "completion_ids": ids,
        "completion_mask": (ids > 0).long(),
        "advantages": torch.tensor(own.advantages),
        "old_per_token_logps": padded([sample.log_probabilities for sample in own.samples]),
        "ref_per_token_logps": start.gather(2, ids[..., None])[..., 0],
        "num_items_in_batch": (ids > 0).sum(),
    }
    model.eval()
    loss = trainer.compute_loss(model, inputs)
    loss.backward()
    assert figures["reader/loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert_same_gradient(policy, model)


def test_one_roles_loss_cannot_move_the_others_adapter():
    def after(*reader_rewards):
        config, policy = setting(per_role=True, loss={"kl": 0}, max_norm=0.01)
        optimiser = Optimiser(policy, config.optimiser)
        main, states = searches(policy), [policy.weights("reader")]
        for rewards in reader_rewards:
            run(config, policy, [main, readings(policy, 0, rewards)], optimiser)
            states.append(policy.weights("reader"))
        return policy.weights("main"), states

    def same(first, second):
        return all(torch.equal(first[name], second[name]) for name in first)

    main, readers = after((0, 1, 0), (1, 1, 1))
    assert same(main, after((1, 0, 0), (0, 0, 1))[0])  # neither by clipping nor by momentum
    assert not same(*readers[:2]) and same(*readers[1:])


def test_no_pass_is_run_that_could_not_change_the_gradient():
    config, policy = setting(loss={"kl": 0})
    groups = [searches(policy, (1, 1, 1)), readings(policy, 0, (0, 1, 0.5))]
    passes = []
    policy.register_forward_hook(lambda _, given, __: passes.append(len(given[0])))
    run(config, policy, groups)
    assert passes == [2]  # the reply at the group's mean has no advantage


def test_a_sampler_that_disagrees_stops_the_run_before_any_step():
    config, policy = setting(max_drift=0.1)
    with pytest.raises(InputError, match="log-probabilities differ"):
        run(config, policy, [readings(policy, 0, (0, 1, 0))], still := Still())
    assert not still.steps


def scored(role, id, rewards, **facts):
    samples = [Sample([Row((0,)).then([1, 2])], [0, 0], r, r == 1, **facts) for r in rewards]
    return Group(role, id, id, samples)


def test_figures_are_by_role_with_oracle_crops_apart():
    groups = [
        scored("main", "a", (0, 0), unfinished=True),
        scored("main", "b", (1, 0), tool_calls=4, truncated=True),
        scored("main", "c", (1, 1)),
        scored("main", "d", (1, 1)),
        scored("main", "e", (0, 0), oracle=True),
        scored("reader", "a", (0.1, 0.5)),
        scored("reader", "b", (1, 0)),
        Group("reader", "c", "c", [], lost=2),
    ]
    figures = rollout_figures(groups) | mixture_figures(groups)
    main = {"reward": 5 / 8, "pass@1": 5 / 8, "pass@K": 3 / 4, "tool_calls": 1, "mixture": 1 / 3}
    main |= dict.fromkeys(("all_wrong", "mixed", "unfinished", "truncated"), 1 / 4)
    expected = {f"main/{name}": value for name, value in main.items()}
    expected |= {
        "main/all_correct": 0.5,
        "oracle/reward": 0,
        "reader/reward": 0.4,
        "reader/lost": 2,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from(["main", "reader"]), st.integers(0, 5))), st.integers(1, 9)
)
def test_mini_batches_hold_every_sample_once(shapes, size):
    groups = [scored(role, str(at), range(count)) for at, (role, count) in enumerate(shapes)]
    batches = mini_batches(groups, size)
    assert all(0 < len(batch) <= size for batch in batches)
    held = sorted((member.prompt, member.place) for batch in batches for member in batch)
    assert held == sorted((own.id, at) for own in groups for at in range(len(own.samples)))
