"""The tasks and tiles of a run: which are held out, and in what order the others come."""

import hashlib
import logging
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vps import background
from vps.errors import InputError
from vps.images import Source, open_picture
from vps.models import seed_of
from vps.models.local.lineage import Pool
from vps.supervision.derive import targets_of
from vps.supervision.examples import Split, read_tiles
from vps.supervision.split import copies_among, pool_of, with_splits
from vps.tasks import Task, load_tasks
from vps.training.checkpoints import seen_by
from vps.training.grpo.config import GrpoConfig
from vps.training.rollouts.groups import Prompt
from vps.training.rows import Role

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    prompt: Prompt
    source: Source
    split: Split | None


class Prompts(NamedTuple):
    training: dict[Role, list[Prompt]]
    validation: list[Prompt]
    pools: list[Pool]  # for the checkpoint's lineage
    pictures: list[str]  # the SHA-256 of each prompt's

    def digest(self) -> str:
        data = hashlib.sha256()
        for own in (*self.training.values(), self.validation):
            for prompt in own:
                data.update(prompt.model_dump_json(exclude={"image", "sources"}).encode())
        return data.hexdigest()


def load_prompts(config: GrpoConfig) -> Prompts:
    """No picture that either role is validated on is trained on by either, now or earlier."""
    paths: dict[Role, Path | None] = {"main": config.tasks, "reader": config.tiles}
    own = {role: _read(config, role, path) for role in config.roles if (path := paths[role])}
    held: list[Entry] = []
    for role in config.roles if config.validation.every else ():
        held += held_out(config, role, own.get(role))
    held = unseen(held, config.policy.model)  # an earlier stage may have held out another share
    if config.validation.every and not held:
        raise InputError(
            "The data has no validation side that is new to the policy; name some in"
            " validation.tasks or validation.tiles, or set validation.every = 0 to keep the last"
            " update."
        )
    _check_variants(config, [e.prompt for e in own.get("main", ()) if isinstance(e.prompt, Task)])
    training, pools, used = {}, [], list(held)
    for role, entries in own.items():
        meant = [entry for entry in entries if entry.split == "train"]
        shown = copies_among(_sources(meant), _sources(held), _embedded([*meant, *held]))
        kept = [entry for entry in meant if entry.source.sha256 not in shown]
        if not kept:
            raise InputError(f"{paths[role]} has nothing to train on outside the validation data.")
        if leaks := len(meant) - len(kept):
            log.warning("Leaving out %d of %s: validation shows their picture.", leaks, paths[role])
        training[role] = [entry.prompt for entry in kept]
        pools.append(pool_of(str(paths[role]), role, _sources(kept), _embedded(kept)))
        used += kept
    pictures = [entry.source.sha256 for entry in used]
    return Prompts(training, [entry.prompt for entry in held], pools, pictures)


def unseen(held: Sequence[Entry], model: str) -> list[Entry]:
    """Those whose picture no stage of `model` was trained on."""
    seen = seen_by(model, _sources(held), _embedded(held))
    new = [entry for entry in held if entry.source.sha256 not in seen]
    if leaks := len(held) - len(new):
        log.warning("Leaving out %d held-out prompts: %s was trained on them.", leaks, model)
    return new


def _check_variants(config: GrpoConfig, tasks: Sequence[Task]) -> None:
    """Now, since a run whose data is mended half-way cannot be resumed."""
    if wrong := set(config.rollouts.oracle) - {task.id for task in tasks if task.boxes}:
        raise InputError(f"rollouts.oracle names {min(wrong)!r}, which is no task with a gold box.")
    if config.rollouts.replay and not config.reward.judges_tiles(config.search):
        for task in (task for task in tasks if not targets_of(task)):
            raise InputError(f"Replaying tiles of {task.id!r} needs gold boxes, or judge.name.")


def _sources(entries: Sequence[Entry]) -> list[Source]:
    return [entry.source for entry in entries]


def _embedded(entries: Sequence[Entry]) -> list[bytes]:
    images = (entry.prompt.image for entry in entries if isinstance(entry.prompt, Task))
    return [image for image in images if isinstance(image, bytes)]


def held_out(config: GrpoConfig, role: Role, own: Sequence[Entry] | None = None) -> list[Entry]:
    """All of the file named for it, or else the validation side of the training data, `own`."""
    chosen = config.validation
    named = chosen.tasks if role == "main" else chosen.tiles
    trained = config.tasks if role == "main" else config.tiles
    if named:
        entries = _read(config, role, named, split=False)
    else:
        own = own or (_read(config, role, trained) if trained else [])
        entries = [entry for entry in own if entry.split == "validation"]
    return sorted(entries, key=lambda entry: seed_of(entry.prompt.id))[: chosen.max_examples]


class Deck:
    """Deals each role's prompts, shuffled anew each time round. Its place is just `dealt`."""

    def __init__(self, prompts: Mapping[Role, Sequence[Prompt]], seed: int) -> None:
        self._prompts, self._seed = prompts, seed
        self.dealt = dict.fromkeys(prompts, 0)

    def deal(self, role: Role, count: int) -> list[Prompt]:
        """A prompt that comes up twice is dealt once, as both groups would be the same."""
        prompts, start = self._prompts[role], self.dealt[role]
        size = len(prompts)
        end = self.dealt[role] = start + min(count, size)
        order: list[int] = []
        for epoch in range(start // size, end // size + 1):
            order += random.Random(seed_of(self._seed, role, epoch)).sample(range(size), size)
        return [prompts[at] for at in dict.fromkeys(order[start % size :][: end - start])]


def _read(config: GrpoConfig, role: Role, path: Path, split: bool = True) -> list[Entry]:
    if role == "reader":
        return [Entry(tile, tile.sources[0], tile.split) for tile in read_tiles(path)]
    tasks = load_tasks(path)
    if tasks.unanswered and config.reward.answer:
        raise InputError(
            f"{tasks.unanswered} tasks in {path} have no answer; remove them, or set"
            " reward.answer = 0 and reward them with a function of your own."
        )
    return background.wait(_with_sources(list(with_splits(tasks) if split else tasks)))


async def _with_sources(tasks: Sequence[Task]) -> list[Entry]:
    sources: dict[Path | bytes, Source] = {}
    for image in dict.fromkeys(task.image for task in tasks):
        picture = await open_picture(image, decode=False)
        sources[image] = picture.source
        picture.close()
    return [Entry(task, sources[task.image], task.extra.get("split")) for task in tasks]
