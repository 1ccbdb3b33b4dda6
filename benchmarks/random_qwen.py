"""Writes a model of Qwen3.5-4B's architecture and chat template, with random weights (9 GB).

python benchmarks/random_qwen.py FOLDER [--tokenizer NAME]

It costs what the real one costs to run and to train, and never ends a reply. Another model's
tokenizer stands in for Qwen's, so prompts have about their real length.
"""

import argparse
import sys
from pathlib import Path

import torch
from transformers import AutoTokenizer, PreTrainedTokenizerFast, Qwen3_5Config

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tiny_models import DEVICE, QWEN_MARKS, QWEN_TAGS, save_qwen

TEXT = {  # the rest is the default of transformers
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "max_position_embeddings": 262_144,
    "tie_word_embeddings": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [11, 11, 10]},
}
VISION = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "out_hidden_size": 2560}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    given = parser.parse_args()
    core = AutoTokenizer.from_pretrained(given.tokenizer).backend_tokenizer
    core.add_special_tokens(QWEN_MARKS)
    core.add_tokens(QWEN_TAGS)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>")
    parts = {"text_config": TEXT, "vision_config": VISION, "tie_word_embeddings": True}
    with torch.device(DEVICE):
        save_qwen(given.folder, Qwen3_5Config, tokenizer, "qwen3_5_think", **parts)
