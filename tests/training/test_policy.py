import json
import random
import threading
from dataclasses import replace

import pytest
import torch
from tiny_models import DEVICE
from training_tools import conversation, nudged, rows_of, sight_of, tiny

from vps import background
from vps.errors import InputError
from vps.models import family_of
from vps.models.local import LocalModel
from vps.models.local.checkpoints import find_checkpoint
from vps.models.local.general.encoding import encode
from vps.models.local.general.engine import GeneralEngine
from vps.models.local.lineage import Lineage
from vps.models.local.prompt import takes_tools, write_prompt
from vps.settings import ModelSettings, Settings
from vps.training.checkpoints import merge_checkpoint, save_checkpoint
from vps.training.head import score_targets
from vps.training.packing import Tree
from vps.training.passes import pass_size
from vps.training.policy import Policy, PolicyConfig
from vps.training.rows import Row

KINDS = ["qwen3_5_think", "qwen3_vl", "smolvlm", "gemma"]


def policy_of(model, **options):
    config = PolicyConfig(model=str(model), precision="float32", **{"rank": 4} | options)
    return Policy(config, DEVICE)


def saved(policy, folder):
    save_checkpoint(
        policy, folder, Lineage(base="-", stage="test", settings=Settings().shaping()), {}
    )
    return folder


def gradient(policy, loss):
    trained = [p for p in policy.parameters() if p.requires_grad]
    return torch.cat([slope.flatten() for slope in torch.autograd.grad(loss, trained)])


@pytest.mark.parametrize("kind", KINDS)
def test_packed_rows_score_as_the_engine_does_with_the_saved_adapter(kind, tmp_path):
    """The engine builds its own ids from pixels, and runs each call alone through PEFT."""
    policy = nudged(policy_of(tiny(kind), tower=kind == "qwen3_vl", aligner=kind == "qwen3_vl"))
    checkpoint = find_checkpoint(str(saved(policy, tmp_path / "c")), threading.Event())
    engine = GeneralEngine(checkpoint, "cpu", "float32")
    calls = [*conversation("red"), conversation("blue", left=64)[-1]]
    rows = rows_of(policy, calls)
    logs, entropies = [], []
    for (request, _), row in zip(calls, rows, strict=True):
        family, native = family_of(engine.model_type), takes_tools(engine)
        prompt = write_prompt(request, engine, family, native=native, thinking=None)
        pixels = [background.wait(shown.picture.pixels(shown.view)) for shown in prompt.shown]
        inputs = encode(engine.processor, prompt.text, pixels)
        assert tuple(inputs["input_ids"][0].tolist()) == row.ids[: row.targets[0]]
        reply = torch.tensor([row.ids[row.targets[0] :]])
        for name in inputs.keys() & {"attention_mask", "mm_token_type_ids", "token_type_ids"}:
            more = torch.full_like(reply, name == "attention_mask")
            inputs[name] = torch.cat([inputs[name], more], 1)
        inputs["input_ids"] = torch.tensor([row.ids])
        if "pixel_values" not in inputs:
            inputs |= sight_of(engine.model, engine.processor, row.views)
        with torch.no_grad():
            logits = engine.model(**inputs).logits[0, row.targets[0] - 1 : -1]
        chances = torch.distributions.Categorical(logits=logits / 0.7)
        logs.append(chances.log_prob(reply[0]))
        entropies.append(chances.entropy())

    scores = policy(rows, temperature=0.7)
    assert torch.allclose(scores.log_probs.cpu(), torch.cat(logs), atol=2e-4)
    assert torch.allclose(scores.entropy.cpu(), torch.cat(entropies), atol=2e-4)
    size = pass_size(policy.model.config, Tree(rows, policy.encoder))
    assert size < 0.85 * sum(len(row.ids) for row in rows)


@pytest.mark.parametrize("kind", ["qwen3_5_think", "smolvlm"])
def test_the_gradient_is_that_of_the_targets_alone(kind):
    policy = nudged(policy_of(tiny(kind)))
    rows = rows_of(policy, [*conversation("red")[1:], conversation("blue")[-1]])
    scores = policy(rows, temperature=0.7)
    found = gradient(policy, scores.log_probs.sum() + 0.3 * scores.entropy.sum())

    outputs, loss = [], 0
    policy.model.get_decoder().norm.register_forward_hook(lambda *seen: outputs.append(seen[2]))
    for row in rows:
        policy([row])
        before = [target - 1 for target in row.targets]
        logits = policy.model.lm_head(outputs[-1][0, before])
        chances = torch.distributions.Categorical(logits=logits / 0.7)
        wanted = torch.tensor(row.ids, device=DEVICE)[list(row.targets)]
        loss += chances.log_prob(wanted).sum() + 0.3 * chances.entropy().sum()
    expected = gradient(policy, loss)
    assert (found - expected).norm() < 1e-4 * expected.norm()

    total = policy(rows[:1]).log_probs.sum()
    (slopes,) = torch.autograd.grad(total, outputs[-1])
    assert (slopes[0].any(-1).nonzero()[:, 0] + 1).tolist() == list(rows[0].targets)


@pytest.mark.parametrize("seed", range(4))
def test_linear_attention_reads_any_tree_as_transformers_reads_each_row(seed, monkeypatch):
    monkeypatch.setattr("vps.training.recurrence._LONGEST", 150)
    policy, chance = nudged(policy_of(tiny("deep"))), random.Random(seed)
    for name, weight in policy.named_parameters():
        if name.endswith("A_log"):  # a long memory, or a wrong starting state would not show
            weight.fill_(-5)
    rows, ids = [], ()
    for _ in range(9):
        start = ids[: chance.choice([0, 1, 2, 63, 64, 65, 200, 999])] or (chance.randrange(9),)
        more = chance.choices(range(200), k=chance.choice([1, 3, 70, 130, 300]))
        rows.append(Row(start).then(more))
        ids = chance.choice(rows).ids
    computed = []
    last = policy.model.get_decoder().norm
    last.register_forward_hook(lambda *seen: computed.append(seen[2][..., 0].numel()))

    together = policy(rows).log_probs
    monkeypatch.setattr("vps.training.passes.plan_branches", lambda *_: None)
    alone = torch.cat([policy([row]).log_probs for row in rows])
    assert computed[0] == len({r.ids[:end] for r in rows for end in range(1, len(r.ids))})
    assert torch.allclose(together, alone, atol=2e-4)
    found, expected = (gradient(policy, own.sum()) for own in (together, alone))
    assert (found - expected).norm() < 1e-3 * expected.norm()


def test_targets_are_the_replies_as_the_template_writes_them():
    policy = policy_of(tiny("qwen3_5_think"))
    decode = policy.encoder.tokenizer.decode

    def written(thinking):
        rows = rows_of(policy, conversation("red"), ModelSettings(thinking=thinking))
        return [decode([row.ids[target] for target in row.targets]) for row in rows]

    first, _, last = written(None)
    assert first.startswith("Look.\n</think>\n\n<tool_call>\n<function=zoom_in>")
    assert last == "\n</think>\n\nAnswer: red<|im_end|>"
    assert written(False)[0] == first.partition("</think>\n\n")[2]
    assert any("linear_attn.in_proj_qkv" in name for name in policy.weights())


def test_a_model_that_does_not_think_reads_no_thinking_in_its_earlier_turns():
    policy = policy_of(tiny("qwen3_5_think"))
    for thinking in (True, False):
        last = rows_of(policy, conversation("red"), ModelSettings(thinking=thinking))[-1]
        assert ("Look." in policy.encoder.tokenizer.decode(last.ids)) == thinking


def test_a_gpu_without_bfloat16_trains_in_float32(monkeypatch):
    monkeypatch.setattr("vps.training.policy.best_precision", lambda _: "float16")
    assert Policy(PolicyConfig(model=str(tiny("gemma")))).model.dtype == torch.float32


def test_a_start_that_would_be_trained_wrongly_is_refused(tmp_path):
    start = saved(policy_of(tiny("gemma"), per_role=True), tmp_path / "start")
    main, reader = merge_checkpoint(str(start), tmp_path / "merged")
    with pytest.raises(InputError, match="a full model for each role"):
        policy_of(main)
    config = json.loads((reader / "config.json").read_bytes())
    config["text_config"]["final_logit_softcapping"] = 30.0
    (reader / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="final_logit_softcapping"):
        policy_of(reader)


def test_a_sampled_image_token_shows_no_picture():
    policy = policy_of(tiny("qwen3_vl"))
    (row,) = rows_of(policy, conversation("red")[:1])
    longer = row.then([policy.encoder.image_token, 5, 6])
    assert torch.allclose(policy([longer]).log_probs[:-3], policy([row]).log_probs, atol=1e-5)


def test_a_long_conversation_is_recomputed_and_a_short_one_only_on_a_gpu():
    def learn(policy, row):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
            loss = policy([row]).log_probs.sum()
        return sum(tensor.nbytes for tensor in kept), gradient(policy, loss)

    default, never = (nudged(policy_of(tiny("smolvlm"), checkpointing=c)) for c in (None, False))
    (short,) = rows_of(default, conversation("red")[:1])
    long = short.then([5, 6] * 1024)

    (few, slopes), (many, expected) = learn(default, long), learn(never, long)
    assert few < many / 10
    assert torch.allclose(slopes, expected, atol=1e-4)
    assert (learn(default, short)[0] == learn(never, short)[0]) == (DEVICE == "cpu")


def test_a_real_vocabulary_is_scored_without_keeping_its_logits():
    torch.manual_seed(0)
    head, targets = torch.randn(50_000, 8), torch.randint(50_000, (300,))
    hidden, kept = torch.randn(300, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        ours = score_targets(hidden, targets, head, 0.7, entropy=True)
    plain = torch.distributions.Categorical(logits=hidden @ head.T / 0.7)
    expected = torch.stack([plain.log_prob(targets), plain.entropy()])

    assert max(tensor.numel() for tensor in kept) <= 2 * hidden.numel()
    assert torch.allclose(ours, expected, atol=1e-3)
    slopes = [torch.autograd.grad(scores.sum(), hidden)[0] for scores in (ours, expected)]
    assert torch.allclose(*slopes, atol=1e-3)


def test_one_roles_loss_leaves_the_other_adapter_and_the_reference_alone(tmp_path):
    start = saved(nudged(policy_of(tiny("smolvlm"))), tmp_path / "start")
    policy = policy_of(start, per_role=True, checkpointing=True)
    (main,) = rows_of(policy, conversation("red")[:1])
    reader = replace(main, role="reader")
    before = policy([main]).log_probs.detach()
    loss = -policy([reader]).log_probs.mean()
    policy([main], reference=True)  # between the pass and its recomputation
    loss.backward()
    torch.optim.SGD([p for p in policy.parameters() if p.requires_grad], 0.1).step()

    assert policy([reader]).log_probs.mean() > before.mean() + 0.01
    assert torch.allclose(policy([main]).log_probs, before, atol=1e-5)
    assert torch.allclose(policy([reader], reference=True).log_probs, before, atol=1e-5)

    again = policy_of(saved(policy, tmp_path / "next"))
    assert torch.allclose(again([main, reader]).log_probs, policy([main, reader]).log_probs)
    assert [parent.stage for parent in again.parent.parents] == ["test"]
    with pytest.raises(InputError, match="has rank 4"):
        policy_of(start, rank=8)


def test_a_frozen_towers_features_need_no_picture_the_second_time():
    policy = policy_of(tiny("qwen3_vl"))
    rows = rows_of(policy, conversation("red"))
    first = policy(rows).log_probs
    blind = [replace(row, pictures={}) for row in rows]
    assert torch.equal(policy_of(tiny("qwen3_vl"))(blind).log_probs, first)


def test_the_tuned_engine_reads_the_same_ids_and_features(tmp_path):
    policy = nudged(Policy(PolicyConfig(model=str(tiny("smolvlm")), rank=4)))
    model = LocalModel(ModelSettings(name=str(saved(policy, tmp_path / "c")), device="cpu"))
    request, _ = conversation("red")[-1]
    row = policy.encoder.prompt(request, ModelSettings())
    row = row.then(policy.encoder.tokenizer.encode(" Answer", add_special_tokens=False))
    reply = background.wait(model.score(request, ["Answer"]))
    assert reply.usage.input_tokens == row.targets[0]
    found, base = (policy([row], reference=plain).log_probs.sum() for plain in (False, True))
    assert abs(found - reply.scores[0]) < 0.25 * abs(found - base)
