"""Where in a tile SmolVLM looks while it reads a thing's name."""

import math
import re

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

IMAGE, END = "<image>", "<end_of_utterance>"


def pointing_layers(layers: int) -> range:
    """The middle layers, in which a name attends to where the thing is."""
    return range(5 * layers // 16, 25 * layers // 32)


def name_tokens(prompt: str, name: str, tokenizer: Tokenizer) -> list[int]:
    """The token before the last `name` after the view, then its own, counted from the end."""
    text = prompt.rpartition(IMAGE)[2]
    found = list(re.finditer(rf"(?<!\w){re.escape(name)}", text[: text.rfind(END)]))
    if not name or not found:
        return []
    start, stop = found[-1].span()
    spans = tokenizer.encode(text, add_special_tokens=False).offsets
    own = [i - len(spans) for i, (left, right) in enumerate(spans) if left < stop and right > start]
    return [own[0] - 1, *own]


def attention_gain(weights: NDArray[np.float32]) -> list[list[float]]:
    """Rows of the tile's tokens, from weights by name token, head and image token."""
    gain = np.maximum(weights[1:].mean(0) - weights[0], 0).mean(0)
    rows: list[list[float]] = gain.reshape(math.isqrt(len(gain)), -1).tolist()
    return rows
