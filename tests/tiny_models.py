"""Models with tiny random weights in real architectures, with their real chat templates."""

import json
from importlib.metadata import distribution

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # for all that runs on torch

TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 8192,
    "initializer_range": 0.1,
}
VISION = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "patch_size": 16,
    "initializer_range": 0.1,
}
QWEN_MARKS = [
    f"<|{mark}|>"
    for mark in ("im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad")
]
QWEN_TAGS = [f"<{s}{tag}>" for tag in ("think", "tool_call", "tool_response") for s in ("", "/")]


def real_template(name):
    file = distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    return file.read_text(encoding="utf-8")


def byte_tokenizer(special, plain=(), **named):
    """One token a byte, and one for each of `special` and `plain`."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(list(special))
    core.add_tokens(list(plain))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **named)


def save(folder, config, tokenizer, images, template, **processor):
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    for part in (model, tokenizer, images):
        part.save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(real_template(template), encoding="utf-8")
    if processor:
        (folder / "processor_config.json").write_text(json.dumps(processor))
    return folder


def tiny_qwen(folder, template, linear_layers=1):
    """Qwen3-VL for the template qwen3_vl, and otherwise Qwen3.5."""
    tokenizer = byte_tokenizer(QWEN_MARKS, QWEN_TAGS, eos_token="<|im_end|>")
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    text = TEXT | {"vocab_size": len(tokenizer), "rope_parameters": rope}
    vision = VISION | {"depth": 2, "num_heads": 2, "out_hidden_size": 64}
    if template == "qwen3_vl":
        kind, vision["deepstack_visual_indexes"] = transformers.Qwen3VLConfig, [0]
    else:
        kind, rope["partial_rotary_factor"] = transformers.Qwen3_5Config, 1.0
        text["layer_types"] = ["linear_attention"] * linear_layers + ["full_attention"]
        text["num_hidden_layers"] = linear_layers + 1
        text |= {f"linear_num_{part}_heads": 2 for part in ("key", "value")}
        text |= {f"linear_{part}_head_dim": 16 for part in ("key", "value")}
    return save_qwen(folder, kind, tokenizer, template, text_config=text, vision_config=vision)


def save_qwen(folder, kind, tokenizer, template, **config):
    ids = {
        f"{mark[2:-2].removesuffix('_pad')}_token_id": tokenizer.convert_tokens_to_ids(mark)
        for mark in QWEN_MARKS[2:]
    }
    size = {"shortest_edge": 32 * 32, "longest_edge": 4096 * 4096}
    images = transformers.Qwen2VLImageProcessorPil(patch_size=16, size=size)
    return save(folder, kind(**config, **ids), tokenizer, images, template)


def tiny_smolvlm(folder):
    places = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    marks = ["<|im_start|>", "<image>", "<fake_token_around_image>", "<global-img>", *places]
    tokenizer = byte_tokenizer([*marks, "<end_of_utterance>"], eos_token="<end_of_utterance>")
    config = transformers.Idefics3Config(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=VISION | {"image_size": 512},
        scale_factor=4,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 2048}, max_image_size={"longest_edge": 512}
    )
    return save(folder, config, tokenizer, images, "smolvlm", image_seq_len=64)


def tiny_gemma(folder):
    """Windowed attention, and image tokens that see one another."""
    marks = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<soft>",
    }
    tokenizer = byte_tokenizer(
        ["<bos>", "<start_of_turn>", "<end_of_turn>", *marks.values()],
        bos_token="<bos>",
        eos_token="<end_of_turn>",
        extra_special_tokens=marks,
    )
    windows = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
    config = transformers.Gemma3Config(
        text_config=TEXT | windows | {"vocab_size": len(tokenizer)},
        vision_config=VISION | {"image_size": 64},
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    images = transformers.Gemma3ImageProcessorPil(size={"height": 64, "width": 64})
    return save(folder, config, tokenizer, images, "gemma3", image_seq_length=4)
