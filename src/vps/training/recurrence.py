"""Qwen3.5's linear attention over a packed tree: each branch starts from its parent's state."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from os.path import commonprefix
from typing import Any, NamedTuple

import torch
from torch.nn.functional import embedding, pad, softplus
from torch.nn.utils.rnn import pad_sequence
from transformers.activations import ACT2FN

from vps.training.packing import Tree, first_places

_CHUNK = 64  # tokens that the delta rule takes at once; fewer are cheaper to repeat than to share
_LONGEST = 1024  # tokens in a stretch; the rule's plain backward pass is quadratic in them

Path = list[int]


class Wave(NamedTuple):
    """Stretches of the tree that run as one batch."""

    size: int  # of its rows together, one for each stretch
    parents: list[int]  # the stretch before each, counted through the waves from 1; 0 for none


class Branches(NamedTuple):
    """Where a node is lacking, the number after the last node's stands for it."""

    parents: torch.Tensor  # of each node
    waves: list[Wave]
    nodes: torch.Tensor  # the waves' rows, laid end to end
    places: torch.Tensor  # of each node among those


def recurs(config: Any) -> bool:
    return bool(config.get_text_config().model_type == "qwen3_5_text")


def use_branches(model: Any) -> None:
    """Have the linear attention take `branches`. Without them it runs as before."""
    if recurs(model.config):
        for layer in model.get_decoder().layers:
            if mixer := getattr(layer, "linear_attn", None):
                mixer.forward = partial(_mix, mixer)


def plan_branches(tree: Tree, device: torch.device) -> Branches:
    paths, lacking = [tree.paths[leaf] for leaf in tree.leaves], len(tree.tokens)
    parents = torch.empty(lacking, dtype=torch.long)
    for path in paths:
        parents[path] = torch.tensor([lacking, *path[:-1]])
    waves, laid = [], []
    forks, count = [(0, paths)], 0  # a stretch's number, and the paths that go on from it
    while forks:
        alike = defaultdict(list)  # in length, so that little is padding
        for parent, following in forks:
            for nodes, rests in _stretches(following):
                alike[(len(nodes) // _CHUNK).bit_length() // 2].append((parent, nodes, rests))
        forks = []
        for wave in alike.values():
            rows = pad_sequence([torch.tensor(nodes) for _, nodes, _ in wave], True, lacking)
            laid.append(rows.flatten())
            waves.append(Wave(rows.numel(), [parent for parent, _, _ in wave]))
            forks += [(count + at, rests) for at, (_, _, rests) in enumerate(wave, 1) if rests]
            count += len(wave)
    order = torch.cat(laid).to(device)
    return Branches(parents.to(device), waves, order, first_places(order, lacking))


def _stretches(paths: Sequence[Path]) -> Iterator[tuple[Path, list[Path]]]:
    """Each start that paths share or have alone, and what is left of those paths after it."""
    together = defaultdict(list)
    for path in paths:
        together[path[:_CHUNK][-1]].append(path)
    for own in together.values():
        start = list(commonprefix([path[:_LONGEST] for path in own]))  # noqa: RUF071
        yield start, [rest for path in own if (rest := path[len(start) :])]


def _mix(
    mixer: Any, hidden_states: torch.Tensor, branches: Branches | None = None, **options: Any
) -> Any:
    if not branches:
        return type(mixer).forward(mixer, hidden_states, **options)
    # It hands over to flash-linear-attention's kernel, where that is installed.
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

    hidden = hidden_states[0]
    mixed = _convolved(mixer.in_proj_qkv(hidden), mixer.conv1d.weight[:, 0], branches.parents)
    mixed = ACT2FN[mixer.activation](mixed)
    decay = -mixer.A_log.float().exp() * softplus(mixer.in_proj_a(hidden).float() + mixer.dt_bias)
    strength = mixer.in_proj_b(hidden).sigmoid()
    states = [decay.new_zeros(mixer.num_v_heads, mixer.head_k_dim, mixer.head_v_dim)]
    # Padding is zeros, which neither decay a state nor write to it.
    sizes = [wave.size for wave in branches.waves]
    inputs = [_at(values, branches.nodes).split(sizes) for values in (mixed, decay, strength)]
    outputs = []
    for (_, parents), *own in zip(branches.waves, *inputs, strict=True):
        mixed, decay, strength = (part.unflatten(0, (len(parents), -1)) for part in own)
        query, key, value = mixed.split([mixer.key_dim, mixer.key_dim, mixer.value_dim], -1)
        output, ends = torch_chunk_gated_delta_rule(
            query.unflatten(-1, (-1, mixer.head_k_dim)),
            key.unflatten(-1, (-1, mixer.head_k_dim)),
            value.unflatten(-1, (-1, mixer.head_v_dim)),
            g=decay,
            beta=strength,
            initial_state=torch.stack([states[parent] for parent in parents]),
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
        outputs.append(output.flatten(0, 1))
        states += ends.unbind()
    read = torch.cat(outputs).index_select(0, branches.places).flatten(0, 1)
    gated = mixer.norm(read, mixer.in_proj_z(hidden).view_as(read))
    return mixer.out_proj(gated.view(1, len(hidden), -1))


def _convolved(values: torch.Tensor, kernel: torch.Tensor, parents: torch.Tensor) -> torch.Tensor:
    """A causal convolution of each channel, which looks back along a node's own ancestors."""
    own, *earlier = kernel.float().T.flip(0)
    total: torch.Tensor = values * own
    for weights in earlier:
        values = _at(values, parents)
        total = total.addcmul(values, weights)
    return total.to(values.dtype)


def _at(values: torch.Tensor, nodes: torch.Tensor) -> torch.Tensor:
    """The rows of these nodes, and zeros for those that are lacking."""
    return embedding(nodes, pad(values, (0, 0, 0, 1)), padding_idx=len(values))
