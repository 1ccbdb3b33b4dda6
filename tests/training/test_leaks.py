"""Folders that were split apart: a copy in one's training side and another's validation side."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from vps.models.local.lineage import Lineage
from vps.settings import load_settings
from vps.supervision.tiles import TileOptions, label_tiles
from vps.training.grpo.config import GrpoConfig
from vps.training.grpo.prompts import load_prompts
from vps.training.sft.corpus import read_corpus

ASKED = {"question": "Which?", "answer": "7", "boxes": [[9, 9, 40, 40]]}


def photo(path, seed, size):
    cells = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC).save(path)
    return path


def tiles(folder, size, **sides):
    """Each task is its name, the seed of its picture and its side."""
    folder.mkdir()
    with (folder / "tasks.jsonl").open("w") as file:
        for name, (seed, split) in sides.items():
            image = photo(folder / f"{name}.jpg", seed, size).name
            print(json.dumps({"id": name, "image": image, "split": split, **ASKED}), file=file)
    student = load_settings(model="SmolVLM@http://127.0.0.1:9/v1")  # only its name is used
    label_tiles(folder, folder / "tiles", student, TileOptions())
    return folder / "tiles"


@pytest.fixture
def first(tmp_path):
    return tiles(tmp_path / "a", (640, 480), original=(1, "train"), other=(2, "train"))


def test_sft_validates_on_no_copy_of_another_folders_picture(first, tmp_path):
    second = tiles(tmp_path / "b", (400, 300), copy=(1, "validation"), new=(3, "validation"))
    corpus = read_corpus([first, second], "base")
    assert {example.task for example in corpus.validation} == {"new"}
    assert {example.task for example in corpus.train} == {"original", "other"}


@pytest.mark.parametrize("now", ["a", "moved"])
def test_sft_validates_on_nothing_that_its_start_was_trained_on(first, tmp_path, now):
    second = tiles(tmp_path / "b", (400, 300), copy=(1, "validation"), new=(3, "validation"))
    lineage = Lineage(base="b", stage="sft", pools=read_corpus([first], "base").material.pools)
    (tmp_path / "vps.json").write_text(lineage.model_dump_json())
    first.parent.rename(tmp_path / now)
    assert {e.task for e in read_corpus([second], str(tmp_path)).validation} == {"new"}


def test_grpo_trains_on_no_copy_of_an_embedded_validation_picture(first, tmp_path):
    copy = photo(tmp_path / "copy.jpg", 1, (400, 300)).read_bytes()
    pq.write_table(pa.Table.from_pylist([{"image": copy, **ASKED}]), tmp_path / "held.parquet")
    (tmp_path / "grpo.toml").write_text(
        'mode = "main-only"\ntasks = "a"\nout = "run"\npolicy.model = "a"\n'
        'validation.tasks = "held.parquet"'
    )
    prompts = load_prompts(GrpoConfig.load(tmp_path / "grpo.toml", []))
    assert [task.id for task in prompts.training["main"]] == ["other"]
