"""Join the shards of a run into one run folder."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from vps.errors import InputError
from vps.evaluation.config import Config
from vps.evaluation.folder import RunFolder
from vps.evaluation.lines import Line
from vps.evaluation.reporting import report
from vps.evaluation.summary import Summary
from vps.models.naming import split_address
from vps.storage import differences, drafting, explain, locked, write_json


def merge(shards: Sequence[str | Path], out: str | Path) -> Summary:
    """The shards are left as they are. An unfinished result can be resumed like any run."""
    folders, merged = [RunFolder(shard) for shard in shards], RunFolder(out)
    configs = [folder.read_config() for folder in folders]
    _check(folders, configs)
    if merged.episodes.path.exists():
        raise InputError(f"{out} already holds a run; merge into a new folder.")
    with ExitStack() as locks:
        for folder in [*folders, merged]:
            locks.enter_context(locked(folder.path))
        merged.held_config()
        whole = {
            "plan": configs[0].plan.model_copy(update={"shard": None}),
            "planned": sum(config.planned for config in configs),
        }
        write_json(merged.config, configs[0].model_copy(update=whole))
        if setbacks := [folder.setbacks for folder in folders if folder.setbacks.path.exists()]:
            merged.setbacks.replace(setback for journal in setbacks for setback in journal)
        if configs[0].judge:
            merged.verdicts.replace(verdict for folder in folders for verdict in folder.verdicts)
        merged.episodes.replace(_lines(folders, merged))
        return report(merged)


def _check(folders: Sequence[RunFolder], configs: Sequence[Config]) -> None:
    first = configs[0]
    numbers: dict[int, Path] = {}
    for folder, config in zip(folders, configs, strict=True):
        if not config.plan.shard or not first.plan.shard:
            raise InputError(f"{folder.path} is no shard: it was run without --shard.")
        number, count = config.plan.shard
        changed = {
            key: values
            for key, values in differences(first, config).items()
            # Each machine has its own address and device for the same model.
            if not re.search(r"^plan\.shard$|\.device$", key)
            and len({split_address(str(value))[0] or str(value) for value in values}) > 1
        }
        for key, values in {
            "the number of shards": (first.plan.shard[1], count),
            "replicates": (first.plan.replicates, config.plan.replicates),
            "the digest of the tasks": (first.tasks.digest, config.tasks.digest),
        }.items():
            if values[0] != values[1]:
                changed[key] = values
        if changed:
            raise InputError(
                f"{folders[0].path} (there) and {folder.path} (here) are not shards of one run: "
                f"{explain(changed)}."
            )
        if number in numbers:
            raise InputError(f"{numbers[number]} and {folder.path} are both shard {number}.")
        numbers[number] = folder.path
    if missing := [f"{n}/{count}" for n in range(1, count + 1) if n not in numbers]:
        raise InputError(f"Shard {', '.join(missing[:10])} is missing; name every shard's folder.")


def _lines(folders: Sequence[RunFolder], merged: RunFolder) -> Iterator[Line]:
    seen = set()
    for folder in folders:
        for line in folder.episodes:
            if (key := (line.id, line.replicate)) in seen:  # it changed shards with an edited file
                continue
            seen.add(key)
            saved, copy = folder.copy_for(line), merged.copy_for(line)
            if saved.is_file():
                if not copy.exists():
                    with drafting(copy) as draft:
                        shutil.copy(saved, draft)
                line.point_at(copy)
            yield line
