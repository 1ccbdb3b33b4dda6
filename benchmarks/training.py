"""Forward and backward passes over a corpus: the policy against plain transformers and PEFT.

    python benchmarks/training.py DATA... [--model NAME] [--passes N] [--tokens N]

Both sides train the same LoRA on the same rows, in bfloat16 and with the tower's features cached.
The plain side computes each example as one sequence, and logits only where there are targets.
On a GPU both recompute activations, and warm up with a pass that is not timed.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from peft.helpers import disable_input_dtype_casting

from vps.models.local.general.features import joined
from vps.models.local.general.pretrained import load_pretrained
from vps.training.packing import Tree
from vps.training.policy import Policy, PolicyConfig
from vps.training.sft.batches import Batcher, by_role
from vps.training.sft.corpus import Pictures, read_corpus

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def clock():
    """Core-seconds on a CPU."""
    if DEVICE == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def plain_pass(model, policy, rows):
    loss, tree = 0.0, Tree(rows, policy.encoder)
    for leaf in tree.leaves:  # an episode's last row holds its earlier ones
        row = rows[leaf]
        targets = sorted({t for r in rows if r.ids == row.ids[: len(r.ids)] for t in r.targets})
        ids, targets = (torch.tensor(own, device=DEVICE) for own in (row.ids, targets))
        views = [policy.sight.features(view, row.pictures) for view in row.views]
        features = joined([v._replace(layers=[own.to(DEVICE) for own in v.layers]) for v in views])
        inputs = {"input_ids": ids[None]}
        grids = [policy.encoder.placeholder(view.size).grid for view in row.views]
        if grids[0] is not None:
            inputs["image_grid_thw"] = torch.cat(grids).to(DEVICE)
            inputs["mm_token_type_ids"] = (ids[None] == policy.encoder.image_token).long()
        with torch.autocast(DEVICE, torch.bfloat16), disable_input_dtype_casting(model):
            logits = model(
                **inputs,
                mm_encoder_outputs=features,
                logits_to_keep=targets - 1,
                use_cache=False,
            ).logits[0]
        own = torch.nn.functional.cross_entropy(logits.float(), ids[targets], reduction="sum")
        own.backward()
        loss += own.item()
    return loss


def own_pass(policy, rows):
    loss = -policy(rows, entropy=False).log_probs.sum()
    loss.backward()
    return loss.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--passes", type=int, default=3, help="of each role")
    parser.add_argument("--tokens", type=int, default=2048, help="in a pass")
    options = parser.parse_args()

    corpus = read_corpus(options.data, options.model)
    policy = Policy(PolicyConfig(model=options.model), DEVICE)
    layers = [name.split(".", 2)[2].rpartition(".lora_")[0] for name in policy.weights()]
    base, _ = load_pretrained(policy.base, DEVICE, "bfloat16")
    warm_ups = int(DEVICE != "cpu")
    if warm_ups:
        base.train().activation_checkpointing_enable({"use_reentrant": False})
    plain = get_peft_model(base, LoraConfig(r=policy.rank, target_modules=layers))
    for examples in filter(None, by_role(corpus.train, seed=0)):
        batcher = Batcher(policy, corpus.material.settings, Pictures(examples))
        passes = batcher.passes(examples[: 40 * options.passes], options.tokens, 32_768)
        total = Counter()
        for at, one in enumerate(passes[: warm_ups + options.passes]):
            if at == warm_ups:
                total.clear()
            rows = [row for example in one.examples for row in batcher.rows(example)]
            for row in rows:
                for view in row.views:
                    policy.sight.features(view, row.pictures)
            total["examples"] += len(one.examples)
            total["tokens"] += len(Tree(rows, policy.encoder).tokens)
            start = clock()
            total["own loss"] += own_pass(policy, rows)
            middle = clock()
            total["plain loss"] += plain_pass(plain, policy, rows)
            total["own"] += middle - start
            total["plain"] += clock() - middle
        print(
            f"{examples[0].role}: {total['examples']} examples, {total['tokens']:,} tokens;"
            f" {total['own']:.1f} seconds ({total['tokens'] / total['own']:.0f} tokens each)"
            f" against {total['plain']:.1f}: {total['plain'] / total['own']:.2f}×;"
            f" summed loss {total['own loss']:.0f} and {total['plain loss']:.0f}"
        )


if __name__ == "__main__":
    main()
