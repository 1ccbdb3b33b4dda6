"""One pass of a model over rows, up to the hidden states that their targets are read from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from vps.models.local.general.features import Features, joined
from vps.training.attention import plan_blocks, takes_trees
from vps.training.encoder import Encoder
from vps.training.features import Sight
from vps.training.packing import Seen, Tree, first_places
from vps.training.recurrence import plan_branches, recurs
from vps.training.rows import Row


class Pass(NamedTuple):
    hidden: torch.Tensor  # for each node of the tree
    reads: list[list[int]]  # for each row, the node before each of its targets


def pass_size(config: Any, tree: Tree) -> int:
    """How many positions `run_pass` computes; for recurrent layers, which pad, an estimate."""
    if takes_trees(config) and not recurs(config):
        return len(tree.tokens)
    return len(tree.leaves) * max(map(len, tree.paths))


def run_pass(model: Any, encoder: Encoder, sight: Sight, rows: Sequence[Row]) -> Pass:
    tree = Tree(rows, encoder)
    device, count = model.device, len(tree.tokens)
    shows = torch.tensor([isinstance(token, Seen) for token in tree.tokens])
    ids = torch.tensor([encoder.image_token if isinstance(t, Seen) else t for t in tree.tokens])
    packed = takes_trees(model.config)
    if packed:
        nodes = torch.arange(count)[None]
    else:
        # Each leaf is a sequence of its own. Padding comes last, where nothing real can see it.
        paths = [torch.tensor(tree.paths[leaf]) for leaf in tree.leaves]
        nodes = pad_sequence(paths, batch_first=True)
    inputs: dict[str, Any] = {"input_ids": ids[nodes], "attention_mask": torch.ones_like(nodes)}
    inputs["position_ids"] = _positions(model, encoder, rows, tree, ids, shows)[..., nodes]
    if model.config.model_type.startswith("gemma"):  # a picture's tokens see one another
        inputs["token_type_ids"] = shows[nodes].long()
    inputs = {name: value.to(device) for name, value in inputs.items()}
    if packed and (len(tree.leaves) > 1 or device.type == "cpu"):
        inputs["blocks"] = plan_blocks(tree, device, model.dtype)
    if recurs(model.config):
        inputs["branches"] = plan_branches(tree, device)
    if tree.views:
        pictures = {view: row.pictures for row in rows for view in row.views}
        views = [sight.features(view, pictures[view]) for view in tree.views]
        tokens = [tree.tokens[node] for node in nodes[ids[nodes] == encoder.image_token].tolist()]
        inputs["mm_encoder_outputs"] = joined([_in_order(model, views, tokens)])
    hidden = model.base_model(**inputs, use_cache=False).last_hidden_state
    first = first_places(nodes.flatten(), count)
    reads = [
        [path[target - 1] for target in row.targets]
        for row, path in zip(rows, tree.paths, strict=True)
    ]
    return Pass(hidden.flatten(0, 1)[first.to(device)], reads)


def _positions(
    model: Any,
    encoder: Encoder,
    rows: Sequence[Row],
    tree: Tree,
    ids: torch.Tensor,
    shows: torch.Tensor,
) -> torch.Tensor:
    """Each node's position. Qwen and its kin number a picture's tokens by time, row and column."""
    number = getattr(model.base_model, "get_rope_index", None)
    positions = torch.zeros((3, len(ids)) if number else len(ids), dtype=torch.long)
    for leaf in tree.leaves:
        path = torch.tensor(tree.paths[leaf])
        grids: list[Any] = [encoder.placeholder(view.size).grid for view in rows[leaf].views]
        if number and grids:
            kinds, grid = shows[path][None].int(), torch.cat(grids)
            found = number(ids[path][None], mm_token_type_ids=kinds, image_grid_thw=grid)
            positions[:, path] = found[0][:, 0]
        else:
            positions[..., path] = torch.arange(len(path))
    return positions


def _in_order(model: Any, views: Sequence[Features], tokens: Sequence[int | Seen]) -> Features:
    """A row of features for each image token. One that was sampled keeps its own embedding."""
    starts = torch.tensor([0, *(len(view.layers[0]) for view in views)]).cumsum(0).tolist()
    order = [starts[t.view] + t.row if isinstance(t, Seen) else starts[-1] for t in tokens]
    image_token = torch.tensor([model.config.image_token_id], device=model.device)
    plain = model.get_input_embeddings()(image_token)
    layers = [
        torch.cat([*(own.to(plain) for own in layer), 0 * plain if depth else plain])[order]
        for depth, layer in enumerate(zip(*(view.layers for view in views), strict=True))
    ]
    return views[0]._replace(layers=layers)
