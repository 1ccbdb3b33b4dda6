"""From a model's name to its files on this machine, downloaded if they must be."""

import hashlib
import json
import logging
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vps.errors import InputError, Outage
from vps.settings import TRAINED, model_folder

log = logging.getLogger(__name__)

# No *.py and no pickles: nothing from a model's repository is ever run.
_WANTED: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.jinja", "*.safetensors", "*.model", "merges.txt", "vocab.txt"],
    "ignore_patterns": ["*/*", "consolidated*"],  # other formats of the same weights
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    config: dict[str, Any]
    adapter: Path | None = None  # PEFT weights to add to those in `folder`

    @property
    def processor_folder(self) -> Path:
        """Where the tokenizer, the chat template and the picture settings are."""
        own = self.adapter
        return own if own and any(own.glob("*processor_config.json")) else self.folder

    @property
    def stamp(self) -> str:
        """Changes whenever the weights may have."""
        files = [*self.folder.iterdir(), *(self.adapter.iterdir() if self.adapter else ())]
        own = (file for file in files if file.suffix in (".safetensors", ".json", ".jinja"))
        facts = sorted((str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in own)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def find_checkpoint(name: str, stop: threading.Event) -> Checkpoint:
    folder = _folder(name, stop)
    if (folder / TRAINED).is_file() and not Path(name).expanduser().is_dir():
        raise InputError(
            f"{name} brings settings and prompts that are read only from a folder; fetch it with"
            f" `hf download {name} --local-dir FOLDER` and name that."
        )
    if (folder / "adapter_config.json").is_file() and not (folder / "config.json").is_file():
        base = _read_json(folder / "adapter_config.json").get("base_model_name_or_path")
        if not base:
            raise InputError(f"The adapter {name} needs base_model_name_or_path in its config.")
        return replace(find_checkpoint(base, stop), name=name, adapter=folder)
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} holds no config.json; name a model's or an adapter's own folder.")
    config = _read_json(folder / "config.json")
    _require_vision(name, config)
    if not _has_weights(folder):
        raise InputError(f"{name} lacks its safetensors weights; name a complete model.")
    return Checkpoint(name, folder, config)


def _folder(name: str, stop: threading.Event) -> Path:
    path = model_folder(name)
    if path.is_dir():
        return path.resolve()
    if path.exists() or path.is_absolute() or name.startswith("."):
        raise InputError(f"There is no folder {name}; name a model's folder or its hub name.")
    return cached_folder(name) or _download(name, stop)


def cached_folder(name: str) -> Path | None:
    """A hub model's folder if all of it is here. The hub is not asked, so a start never waits."""
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        if _has_weights(cached := Path(snapshot_download(name, local_files_only=True, **_WANTED))):
            return cached
    return None


def _download(name: str, stop: threading.Event) -> Path:
    from huggingface_hub import errors, hf_hub_download, model_info, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            if stop.is_set():
                raise CancelledError

    try:
        if any(file.rfilename == "config.json" for file in model_info(name).siblings or ()):
            config = hf_hub_download(name, "config.json", tqdm_class=Silent)
            _require_vision(name, _read_json(Path(config)))  # before gigabytes are spent on it
        files = snapshot_download(name, dry_run=True, tqdm_class=Silent, **_WANTED)
        if size := sum(file.file_size for file in files if file.will_download):
            log.info("Downloading %s (%s MB). This happens once.", name, f"{-(-size // 10**6):,}")
        return Path(snapshot_download(name, tqdm_class=Silent, **_WANTED))
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated; accept its terms on the Hugging Face hub and set HF_TOKEN."
        ) from None
    except (InputError, CancelledError):
        raise
    except Exception as error:  # the hub's client passes on its HTTP library's errors as they are
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            raise InputError(
                f"{name} is neither a folder nor a model that the Hugging Face hub offers you;"
                " check the name, or write a served model as ollama:NAME or NAME@URL."
            ) from None
        raise Outage(
            f"Cannot download {name} ({first_sentence(error)});"
            " check the connection and the free disk space."
        ) from None


def first_sentence(error: Exception) -> str:
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".") or type(error).__name__


def _has_weights(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    if index.is_file():
        return all((folder / shard).is_file() for shard in _read_json(index)["weight_map"].values())
    return any(folder.glob("*.safetensors"))


def _require_vision(name: str, config: dict[str, Any]) -> None:
    if not any(word in key for key in config for word in ("vision", "visual", "image")):
        raise InputError(
            f"{name} is a text-only model; name one that sees images, or none for the default."
        )


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {file} ({error}); fetch or save the model again.") from None
