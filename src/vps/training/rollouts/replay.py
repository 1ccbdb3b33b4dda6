"""Reader prompts from the policy's own grids. What a reader said of a tile has no say in them."""

import random

from vps.models import seed_of
from vps.supervision.derive import answer_of, coverage, derive_record, doubt, targets_of
from vps.supervision.examples import LabelledTile
from vps.tasks import Task
from vps.training.rollouts.groups import Group


def replayed_tiles(group: Group, count: int, seed: int) -> list[LabelledTile]:
    """From grids over the whole image: the tile with most of a target, and others at random."""
    task = group.prompt
    episodes = [sample.episode for sample in group.samples if sample.episode]
    if not (count and episodes and isinstance(task, Task)):
        return []
    targets = targets_of(task)
    (source,) = episodes[0].sources
    found = {
        (tile.view, step.query): (tile, step)
        for episode in episodes
        for step in episode.steps
        if step.region and not step.failed and step.region.box == source.pages[step.region.page].box
        for tile in step.tiles
        if not doubt(task, tile.view)
    }
    pool = list(found.values())
    random.Random(seed_of(seed, task.id)).shuffle(pool)
    shares = [
        max((coverage(t.view.region.box, box) for box in targets), default=0) for t, _ in pool
    ]
    order = sorted(range(len(pool)), key=lambda at: at != shares.index(max(shares)))
    return [
        LabelledTile(
            id=f"{task.id}/replay{place}",
            task=task.id,
            split="train",
            sources=[source],
            question=task.question,
            options=task.options,
            query=step.query,
            tile_id=tile.id,
            view=tile.view,
            grid=round(len(step.tiles) ** 0.5),
            candidate="zero-overlap" if not shares[at] else "overlap" if place else "most-overlap",
            boxes=task.boxes,
            targets=targets,
            answer=answer_of(task),
            record=derive_record(task, tile.view),
            labeller="geometry",
        )
        for place, at in enumerate(order[:count])
        for tile, step in [pool[at]]
    ]
