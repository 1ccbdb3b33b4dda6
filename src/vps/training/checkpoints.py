"""Writing a policy as a PEFT folder with its lineage, and merging one into a full model."""

import json
import shutil
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from vps.errors import InputError
from vps.images import Source
from vps.models.local.checkpoints import Checkpoint, find_checkpoint
from vps.models.local.general.pretrained import load_pretrained, quiet
from vps.models.local.lineage import Lineage, read_lineage, role_folders
from vps.models.local.tuned.weights import dithered
from vps.settings import TRAINED
from vps.storage import replacing, writing
from vps.supervision.split import copies_among
from vps.training.policy import ROLES, Policy


def seen_by(model: str, pictures: Iterable[Source], embedded: Iterable[bytes] = ()) -> set[str]:
    """The SHA-256 of each picture that a stage of `model` was trained on, or on a copy of."""
    pools = lineage.all_pools() if (lineage := read_lineage(model)) else []
    phashes = {key: phash for pool in pools for key, phash in pool.phashes.items()}
    return copies_among(pictures, (s for pool in pools for s in pool.sources), embedded, phashes)


def save_checkpoint(
    policy: Policy, folder: Path, lineage: Lineage, prompts: Mapping[str, str]
) -> None:
    """Replace `folder` in one step."""
    parents = [policy.parent] if policy.parent else []
    with _replacing(folder) as draft:
        for role in ROLES if policy.per_role else ROLES[:1]:
            place = draft if role == "main" else draft / role
            policy.save_adapter(place, role)
            apart = policy.per_role and role == "main"
            record = lineage.model_copy(update={"per_role": apart, "parents": parents})
            (place / TRAINED).write_text(record.model_dump_json(indent=1), encoding="utf-8")
            (place / "prompts").mkdir()
            for name, text in prompts.items():
                if not name.startswith("find"):  # which no model is trained on
                    (place / "prompts" / f"{name}.md").write_text(text, encoding="utf-8")


def rename_base(checkpoint: Path, base: str) -> None:
    """Point a checkpoint at its base model, if that has moved."""
    keys = {"adapter_config.json": "base_model_name_or_path", TRAINED: "base"}
    for folder in role_folders(checkpoint):
        for name, key in keys.items():
            if (record := json.loads((folder / name).read_bytes()))[key] != base:
                with replacing(folder / name) as file:
                    json.dump(record | {key: base}, file, indent=1)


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
        if precision == "bfloat16":
            for weight in merged.parameters():
                weight.data = torch.as_tensor(dithered(weight.data.numpy())).view(torch.bfloat16)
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
