"""A folder with tasks, tiles and a config, on which a tiny random model can run GRPO."""

import json

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from training_tools import tiny

from vps import background
from vps.geometry import Box, Size
from vps.images import Region, View, open_picture
from vps.search.episode import Record
from vps.supervision.examples import LabelledTile, write_tiles
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.loop import train

CONFIG = """
mode = "main-only"
tasks = "tasks.jsonl"
tiles = "tiles"
out = "run"
updates = 2
policy = {{ model = "{model}", rank = 4, precision = "float32" }}
batch = {{ tasks = 3, tiles = 2, samples = 4 }}
rollouts = {{ max_tokens = 6 }}
reward = {{ unfinished = "scored", functions = {{ "rewards.py:letters" = 1 }} }}
optimiser = {{ learning_rate = 0.01, mini_batch = 6 }}
validation = {{ every = 2 }}

[search]
strategy = "direct"
model.pixels = 4096
reader.pixels = 4096
prompts = {{ direct = "short.md", grid = "short.md", reader = "short.md" }}
"""

# A random model never answers rightly, but it does write letters now and then.
REWARDS = """
def letters(episode, task):
    text = episode.calls[0].reply.message.text
    return sum("a" <= letter <= "z" for letter in text) / 6
"""


def prepared(folder, kind="smolvlm"):
    """Five pictures, of which the last is for validation; a task and a tile of each."""
    tasks, tiles = [], []
    for at in range(5):
        file, split = folder / f"{at}.png", "train" if at < 4 else "validation"
        pixels = np.random.default_rng(at).integers(0, 255, (192, 192, 3), np.uint8)
        Image.fromarray(pixels).save(file)
        asked = {"question": f"Colour {at}?", "answer": "red", "split": split}
        tasks.append({"id": f"task{at}", "image": file.name, "boxes": [[9, 9, 60, 60]], **asked})
        with background.wait(open_picture(file)) as picture:
            region = Region(source=picture.source.id, page=1, box=Box(0, 0, 64, 64))
        nothing = dict.fromkeys(("candidate_answer", "bbox"))
        tiles.append(
            LabelledTile(
                id=f"tile{at}",
                task=f"task{at}",
                sources=[picture.source],
                tile_id="r1c1",
                view=View(region=region, size=Size(64, 64)),
                grid=3,
                candidate="zero-overlap",
                record=Record(useful=False, priority=0, evidence="", confidence=0, **nothing),
                labeller="geometry",
                **asked,
            )
        )
    (folder / "tiles").mkdir()
    write_tiles(folder / "tiles", tiles)
    (folder / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    (folder / "short.md").write_text("Look.")
    (folder / "rewards.py").write_text(REWARDS)
    (folder / "grpo.toml").write_text(CONFIG.format(model=tiny(kind).as_posix()))
    return folder / "grpo.toml"


def trained(config, out, *changes):
    """The run's folder."""
    return train(GrpoConfig.load(config, [f"out={config.parent / out}", *changes])).parent


def learned(checkpoint):
    """The half of an adapter that starts at zero."""
    weights = load_file(checkpoint / "adapter_model.safetensors")
    return torch.cat([weights[name].flatten() for name in sorted(weights) if "lora_B" in name])
