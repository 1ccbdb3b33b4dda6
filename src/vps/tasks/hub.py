"""Benchmarks by their name on the Hugging Face hub."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from vps.errors import InputError

log = logging.getLogger(__name__)


class _Download(NamedTuple):
    files: list[str] | None = None  # patterns; None is everything
    revision: str | None = None


_KNOWN = {
    "craigwu/vstar_bench": _Download(["*.jsonl", "direct_attributes/*", "relative_position/*"]),
    "inclusionai/zoombench": _Download(
        ["data/test.parquet"], "b788097e57d30510c6877824833234a73bf80d25"
    ),
    "agents-x/tir-bench": _Download(["TIR-Bench.json", "data.zip"]),
}
_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<file>.+))?")


def is_hub_name(source: str) -> bool:
    """Whether this is `owner/name` or `owner/name:file`, and not a mistyped path."""
    name = _NAME.fullmatch(source)
    if name is None or Path(source.partition("/")[0]).exists():
        return False
    return not re.search(r"\.(jsonl?|[ct]sv|parquet)$", name["repository"], re.I)


def download(source: str) -> Path:
    """Fetches what is needed into the hub's cache, and gives its folder or the named file."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError

    repository, _, file = source.partition(":")
    files, revision = _KNOWN.get(repository.lower(), _Download())
    if repository.lower() == "dreammr/hr-bench":
        if not file:
            raise InputError(f"HR-Bench has two sizes; name {source}:4k or {source}:8k.")
        file = f"hr_bench_{file.lower()}.parquet" if file.lower() in ("4k", "8k") else file
        files = [file]
    if repository.lower() == "inclusionai/zwz-rl-vqa":  # its other images have the box drawn in
        files = [file or "train.parquet", "original_images/*"]
    log.info("Fetching %s from the Hugging Face hub.", source)
    try:
        folder = snapshot_download(
            repository, repo_type="dataset", revision=revision, allow_patterns=files
        )
    except (OSError, HFValidationError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise InputError(
            f"{source} is no file or folder here, and the hub did not give it ({cause})."
        ) from None
    return Path(folder, file)
