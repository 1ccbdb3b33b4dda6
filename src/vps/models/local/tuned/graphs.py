"""Idefics3's vision tower, language model and output layer as OpenVINO graphs."""

import numpy as np
import openvino as ov
import openvino.opset15 as op

from vps.models.local.pointing import pointing_layers
from vps.models.local.tuned.layers import Layers, constant
from vps.models.local.tuned.layout import Layout
from vps.models.local.tuned.weights import Weights

VISION, CONNECTOR, TEXT = "model.vision_model", "model.connector", "model.text_model"
EMBEDDINGS = f"{TEXT}.embed_tokens.weight"
POSITIONS = f"{VISION}.embeddings.position_embedding.weight"


def vision_graph(layers: Layers, layout: Layout, count: int = -1) -> ov.Model:
    """One tile's patches and their position embeddings, in token order, to its token features.

    A fixed `count` of patches lets OpenVINO make faster attention kernels.
    """
    weights = layers.weights
    width = weights.stored(POSITIONS).shape[1]
    patches = op.parameter([1, count, 3 * layout.patch**2], np.float32)
    positions = op.parameter([1, count, width], np.float32)

    def normed(x: ov.Node, name: str) -> ov.Node:
        x = op.mvn(x, np.array([2]), True, layout.vision_epsilon, "inside_sqrt")
        return x * constant(weights[f"{name}.weight"]) + constant(weights[f"{name}.bias"])

    x = layers.exact(patches, f"{VISION}.embeddings.patch_embedding") + positions
    for index in range(layout.vision_layers):
        at = f"{VISION}.encoder.layers.{index}"
        projections = (f"{at}.self_attn.{part}_proj" for part in "qkv")
        query, key, value = layers.linear(normed(x, f"{at}.layer_norm1"), *projections)
        query, key, scales = layers.paired(query, key, f"{at}.self_attn", layout.vision_heads)
        query, key, value = (
            op.transpose(op.reshape(part, [0, 0, layout.vision_heads, -1], True), [0, 2, 1, 3])
            for part in (query, key, value)
        )
        scales *= (width // layout.vision_heads) ** -0.5
        scores = op.matmul(query, key, False, True) * constant(scales[None, :, None, None])
        attention = op.softmax(scores, 3)
        mixed = op.transpose(op.matmul(attention, value, False, False), [0, 2, 1, 3])
        mixed = op.reshape(mixed, [0, 0, width], True)
        x = x + layers.linear(mixed, f"{at}.self_attn.out_proj")[0]
        (hidden,) = layers.linear(normed(x, f"{at}.layer_norm2"), f"{at}.mlp.fc1")
        x = x + layers.linear(op.gelu(hidden, "TANH"), f"{at}.mlp.fc2")[0]
    # Patches come grouped by the token that they form, so the pixel shuffle is only a reshape.
    x = op.reshape(normed(x, f"{VISION}.post_layernorm"), [1, -1, width * layout.merge**2], False)
    features = layers.exact(x, f"{CONNECTOR}.modality_projection.proj")
    return ov.Model([features], [patches, positions])


def text_graph(layers: Layers, layout: Layout, memory: ov.Type, *, words: bool = True) -> ov.Model:
    """New tokens to their keys and values; for `words`, last hidden states and some queries too.

    Attention runs in padded lanes, so one pass serves a whole tree of prompts. For each lane,
    `slots` picks its past from all keys and values, `rows` picks its new tokens, and `mask` says
    which of both each one sees. `places` finds each new token in the lanes again.
    Keys and values are laid out as 2 × layer, head, token, channel.
    """
    weights = layers.weights
    width = weights.stored(EMBEDDINGS).shape[1]
    heads, groups, size = layout.heads, layout.key_heads, layout.head_size
    tokens = op.parameter([1, -1, width], np.float32)
    cos, sin = (op.parameter([1, -1, 1, size], np.float32) for _ in range(2))
    mask = op.parameter([-1, -1, -1], np.float32)
    slots, rows, places = (op.parameter([-1] * rank, np.int32) for rank in (2, 2, 1))
    past = [op.parameter([groups, -1, size], memory) for _ in range(2 * layout.layers)]
    # The heads that share keys count as further tokens.
    hides = op.concat([op.unsqueeze(mask, np.array([0, 3]))] * (heads // groups), 3)
    last = op.gather(op.shape_of(mask, "i32"), np.array([2]), 0)
    hides = op.reshape(hides, op.concat([np.array([0, 0, -1], np.int32), last], 0), True)

    def normed(x: ov.Node, name: str) -> ov.Node:
        mean = op.reduce_mean(op.power(x, constant(2)), np.array([-1]), True)
        scale = op.power(op.sqrt(mean + constant(layout.epsilon)), constant(-1))
        return constant(weights[f"{name}.weight"]) * (x * scale)

    def rotated(x: ov.Node) -> ov.Node:
        # Written as OpenVINO expects it, so that it becomes one kernel.
        first, second = (
            op.slice(x, *(np.array([value]) for value in (start, stop, 1, 3)))
            for start, stop in [(0, size // 2), (size // 2, 2**63 - 1)]
        )
        return x * cos + op.concat([second * constant([[[[-1]]]]), first], -1) * sin

    def by_group(x: ov.Node, channels: int = size) -> ov.Node:
        return op.transpose(op.reshape(x, [-1, groups, channels], False), [1, 0, 2])

    x = tokens
    left: list[ov.Node] = []
    queries: list[ov.Node] = []
    for index in range(layout.layers):
        at = f"{TEXT}.layers.{index}"
        projections = (f"{at}.self_attn.{part}_proj" for part in "qkv")
        query, key, value = (
            op.reshape(part, [0, 0, -1, size], True)
            for part in layers.linear(normed(x, f"{at}.input_layernorm"), *projections)
        )
        query, key, value = rotated(query), by_group(rotated(key)), by_group(value)
        if index in pointing_layers(layout.layers):
            queries.append(op.convert(query, memory))
        left += [op.convert(key, memory), op.convert(value, memory)]
        key, value = (
            op.convert(op.concat([op.gather(old, slots, 1), op.gather(new, rows, 1)], 2), "f32")
            for old, new in zip(past[2 * index :], left[-2:], strict=False)
        )
        query = op.gather(by_group(query, heads // groups * size), rows, 1)
        scores = op.matmul(op.reshape(query, [0, 0, -1, size], True), key, False, True)
        attention = op.softmax(scores + hides, 3)
        mixed = op.matmul(attention, value, False, False)
        mixed = op.gather(op.reshape(mixed, [groups, -1, heads // groups * size], False), places, 1)
        mixed = op.reshape(op.transpose(mixed, [1, 0, 2]), [1, -1, heads * size], False)
        x = x + layers.linear(mixed, f"{at}.self_attn.o_proj")[0]
        gate, up = layers.linear(
            normed(x, f"{at}.post_attention_layernorm"), f"{at}.mlp.gate_proj", f"{at}.mlp.up_proj"
        )
        x = x + layers.linear(op.swish(gate) * up, f"{at}.mlp.down_proj")[0]
    outputs = [op.reshape(op.concat(left, 0), [len(left), groups, -1, size], False)]
    if words:  # without these, the last layer stops at its keys and values
        outputs += [normed(x, f"{TEXT}.norm"), op.concat(queries, 0)]
    return ov.Model(outputs, [tokens, cos, sin, mask, slots, rows, places, *past])


def head_graph(layers: Layers) -> ov.Model:
    """Last hidden states to logits."""
    name = head_name(layers.weights)
    hidden = op.parameter([1, -1, layers.weights.stored(name).shape[1]], np.float32)
    return ov.Model([layers.exact(hidden, name.removesuffix(".weight"))], [hidden])


def head_name(weights: Weights) -> str:
    return "lm_head.weight" if "lm_head.weight" in weights else EMBEDDINGS
