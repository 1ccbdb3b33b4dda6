"""Loading a model and its processor, quietly and without running anything from its repository."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from logging import CRITICAL
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
from transformers.models.auto.processing_auto import PROCESSOR_MAPPING
from transformers.utils import logging

from vps.errors import InputError
from vps.models.local.checkpoints import Checkpoint, first_sentence
from vps.models.local.general.encoding import has_tiles, read_small_squares


def load_pretrained(checkpoint: Checkpoint, device: str, precision: str | None) -> tuple[Any, Any]:
    """The model, with its adapter if it has one, and its processor."""
    name, kind = checkpoint.name, checkpoint.config.get("model_type")
    if kind not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        raise InputError(
            f"{name} is of type {kind!r}, which this transformers does not know as a model that"
            " sees images; upgrade transformers, or serve the model."
        )
    try:
        with quiet(), warnings.catch_warnings(action="ignore"):
            processor = load_processor(checkpoint.folder, checkpoint.processor_folder)
            loaded: Any = AutoModelForImageTextToText.from_pretrained(
                checkpoint.folder,
                dtype=getattr(torch, precision or best_precision(device)),
                device_map=device,
                use_safetensors=True,
                trust_remote_code=False,
                use_kernels=False,  # by default it fetches compiled code from the hub, and runs it
                output_loading_info=True,
            )
            model, report = loaded
            missing = list(report["missing_keys"])
            if checkpoint.adapter:
                missing += _load_adapter(model, checkpoint.adapter)
    except torch.OutOfMemoryError:
        raise InputError(f"{name} does not fit on {device}; name a smaller model.") from None
    except (ImportError, OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise InputError(f"Cannot load {name}: {first_sentence(error)}.") from None
    if missing:  # transformers would leave them random
        raise InputError(f"{name} lacks the weight {min(missing)}; fetch or save the model again.")
    if not processor.chat_template:
        raise InputError(f"{name} has no chat template; name the model's instruct version.")
    if has_tiles(processor):
        read_small_squares(model)
    return model.eval(), processor


def _load_adapter(model: Any, folder: Path) -> list[str]:
    """The weights that it lacks. PEFT saves DoRA's under a name that transformers passes over."""
    weights = {
        name + ".weight" * name.endswith("lora_magnitude_vector"): tensor
        for name, tensor in load_file(folder / "adapter_model.safetensors").items()
    }
    return list(model.load_adapter(str(folder), adapter_state_dict=weights).missing_keys)


def load_processor(folder: Path, processor_folder: Path | None = None) -> Any:
    """A processor for text and still images. Its video part would need torchvision."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    whole: Any = PROCESSOR_MAPPING[type(config)]
    parts = [part for part in whole.get_attributes() if part != "video_processor"]
    stills: Any = type(whole.__name__, (whole,), {"get_attributes": classmethod(lambda _: parts)})
    processor = stills.from_pretrained(processor_folder or folder, trust_remote_code=False)
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
    return processor


def best_precision(device: str) -> str:
    if device == "cpu":
        from vps.models.local.tuned.cpu import has_bfloat16

        return "bfloat16" if has_bfloat16() else "float32"
    native = device == "mps" or torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float16"


@contextmanager
def quiet() -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
