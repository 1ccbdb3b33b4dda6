"""Attention over a packed tree, in blocks of queries that each meet only their own ancestors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from vps.training.packing import Tree
from vps.training.recurrence import recurs

_NAME = "vps_blocks"


class Block(NamedTuple):
    keys: torch.Tensor  # the nodes that any query of the block sees
    bias: torch.Tensor  # for each query and each of those: zero, or minus infinity


def takes_trees(config: Any) -> bool:
    """Other recurrent layers, and windowed ones, would let one branch of a tree see another."""
    if recurs(config):
        return True
    text = config.get_text_config()
    kinds = getattr(text, "layer_types", None)
    return set(kinds) == {"full_attention"} if kinds else not getattr(text, "sliding_window", None)


def use_block_attention(model: Any) -> None:
    """Have the language model take `blocks`. Without them it attends as before."""
    if takes_trees(model.config):
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        model.set_attn_implementation({"text_config": _NAME})


def plan_blocks(tree: Tree, device: torch.device, dtype: torch.dtype) -> list[Block]:
    size = 128 if device.type == "cpu" else 2048
    return [
        Block(keys.to(device), sees.to(device, dtype).log()) for keys, sees in tree.blocks(size)
    ]


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    blocks: Sequence[Block] = (),
    **options: Any,
) -> tuple[torch.Tensor, Any]:
    if not blocks:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    (_, heads, _, width), groups = query.shape, key.shape[1]
    scaled = query[0] * (options.get("scaling") or width**-0.5)
    outputs = []
    for block, own in zip(blocks, scaled.split([len(b.bias) for b in blocks], 1), strict=True):
        keys, values = (whole[0].index_select(1, block.keys) for whole in (key, value))
        if query.device.type == "cpu":  # where two plain products beat torch's fused kernel
            scores = own.reshape(groups, -1, width) @ keys.mT
            weights = scores.view(heads, *block.bias.shape).add_(block.bias).softmax(-1)
            mixed = (weights.view_as(scores) @ values).view(heads, len(block.bias), -1)
        else:
            keys, values = (p.repeat_interleave(heads // groups, 0)[None] for p in (keys, values))
            mixed = scaled_dot_product_attention(own[None], keys, values, block.bias, scale=1)[0]
        outputs.append(mixed.transpose(0, 1))
    return torch.cat(outputs)[None], None
