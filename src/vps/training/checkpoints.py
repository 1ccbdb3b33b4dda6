"""Writing a policy as a PEFT folder with its lineage, and merging one into a full model."""

import shutil
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vps.errors import InputError
from vps.models.local.checkpoints import Checkpoint, find_checkpoint
from vps.models.local.general.pretrained import load_pretrained, quiet
from vps.models.local.lineage import Lineage, Pool, role_folders
from vps.search.prompting import Prompts
from vps.settings import TRAINED, Settings
from vps.storage import writing
from vps.training.lora import Adapter, write_adapter
from vps.training.policy import ROLES, Policy


def save_checkpoint(
    policy: Policy,
    folder: Path,
    *,
    stage: str,
    config: Mapping[str, Any],
    settings: Settings,
    pools: Sequence[Pool] = (),
    write: bool = True,
) -> None:
    """Replace `folder` in one step. Under FSDP every process must call this, and one `write`."""
    weights = [policy.weights(role) for role in ROLES[: 1 + policy.per_role]]
    if not write:
        return
    lineage = Lineage(
        base=policy.base_name,
        stage=stage,
        config=dict(config),
        settings=settings.shaping(),
        pools=list(pools),
        parents=[policy.parent] if policy.parent else [],
    )
    prompts = Prompts(settings.prompts).texts
    with _replacing(folder) as draft:
        for place, own in zip((draft, draft / "reader"), weights, strict=False):
            write_adapter(place, Adapter(policy.rank, policy.alpha, own), policy.base_name)
            record = lineage.model_copy(update={"per_role": policy.per_role and place == draft})
            (place / TRAINED).write_text(record.model_dump_json(indent=1), encoding="utf-8")
            (place / "prompts").mkdir()
            for name, text in prompts.items():
                if not name.startswith("find"):  # which no model is trained on
                    (place / "prompts" / f"{name}.md").write_text(text, encoding="utf-8")


def merge_checkpoint(name: str, out: Path, precision: str = "bfloat16") -> list[Path]:
    """Write the base model with the adapter added in, and likewise the reader's if it has one."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder; name a new one with --out.")
    checkpoint = find_checkpoint(name, threading.Event())
    if not checkpoint.adapter:
        raise InputError(f"{name} is a full model already; name a checkpoint with an adapter.")
    places = [folder.relative_to(checkpoint.adapter) for folder in role_folders(checkpoint.adapter)]
    with _replacing(out) as draft:
        for place in places:
            _merge(checkpoint, checkpoint.adapter / place, draft / place, precision)
    return [out / place for place in places]


def _merge(checkpoint: Checkpoint, adapter: Path, out: Path, precision: str) -> None:
    from peft import PeftModel

    base, _ = load_pretrained(replace(checkpoint, adapter=None), "cpu", "float32")
    with quiet(), warnings.catch_warnings(action="ignore"):
        merged = PeftModel.from_pretrained(base, adapter).merge_and_unload()
        merged.to(getattr(torch, precision)).save_pretrained(out)
    # The processor's files as they are: vLLM wants the video part too, which is never loaded here.
    for file in [*checkpoint.folder.iterdir(), *adapter.iterdir()]:
        weights = "safetensors" in file.name or file.name.startswith("adapter_")
        wanted = file.suffix in (".json", ".jinja", ".model", ".txt") and not weights
        if wanted and file.name != "config.json":
            shutil.copyfile(file, out / file.name)
    if (adapter / "prompts").is_dir():
        shutil.copytree(adapter / "prompts", out / "prompts")


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """A draft that takes the place of `folder` once it is complete."""
    folder = folder.resolve()
    draft, old = (folder.with_name(f".{folder.name}.{kind}") for kind in ("draft", "old"))
    with writing(folder):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            yield draft
            if folder.exists():
                shutil.rmtree(old, ignore_errors=True)
                folder.rename(old)
            draft.rename(folder)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
