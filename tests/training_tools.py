"""Tiny models, and a short search with crops to train them on."""

import os
import socket
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import tiny_models
import torch
from PIL import Image

from vps import background
from vps.geometry import Box, Size
from vps.images import Region, View, open_picture
from vps.models import Message, Request, ToolCall, ToolSpec
from vps.models.local.general.encoding import encode
from vps.models.local.general.features import Tower, joined
from vps.settings import ModelSettings

ZOOM = ToolSpec(name="zoom_in", description="Zoom.", parameters={"type": "object"})


@cache
def _home():
    return tempfile.TemporaryDirectory()


@cache
def tiny(kind):
    """A model's folder: "smolvlm", "gemma", "deep", or the name of a Qwen template."""
    folder = Path(_home().name, kind)
    special = {"smolvlm": tiny_models.tiny_smolvlm, "gemma": tiny_models.tiny_gemma}
    special["deep"] = partial(tiny_models.tiny_qwen, template="qwen3_5_think", linear_layers=3)
    return special[kind](folder) if kind in special else tiny_models.tiny_qwen(folder, kind)


@cache
def picture():
    file = Path(_home().name, "noise.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (256, 256, 3), np.uint8)).save(file)
    return background.wait(open_picture(file))


def view(left, side):
    region = Region(source=picture().source.id, page=1, box=Box(left, 0, left + 128, 128))
    return View(region=region, size=Size(side, side))


def episode(colour, left=32):
    """Two zooms and an answer."""
    messages = [
        Message(role="system", parts=("Search the picture.",)),
        Message(role="user", parts=(view(0, 128), "Which colour?")),
    ]
    for id, place in (("a", 16), ("b", left)):
        call = ToolCall(id=id, name="zoom_in", arguments=f'{{"box": [{place}, 0, 9, 9]}}')
        messages += [
            Message(role="assistant", calls=(call,), reasoning="Look."),
            Message(role="tool", call_id=id, parts=("The crop:", view(place, 64))),
        ]
    return [*messages, Message(role="assistant", parts=(f"Answer: {colour}",))]


def conversation(colour, left=32):
    """Each request of an episode, with its reply."""
    messages, pictures = episode(colour, left), {picture().source.id: picture()}
    return [
        (Request(messages[:at], pictures, [ZOOM]), message)
        for at, message in enumerate(messages)
        if message.role == "assistant"
    ]


def sight_of(model, processor, views):
    """SmolVLM's input for views of several sizes, which make no one tensor of pixels."""
    pixels = (background.wait(picture().pixels(view)) for view in views)
    each = (encode(processor, processor.image_token, [own]) for own in pixels)
    return {"mm_encoder_outputs": joined([Tower(model).encode({"": own})[""] for own in each])}


def rows_of(policy, calls, settings=None):
    return [policy.encoder.reply(*call, settings or ModelSettings()) for call in calls]


def launched(how, *arguments):
    """The output of `vps train` in two processes, which must end well."""
    programs = Path(sys.executable).parent
    # Finding this port taken, accelerate lets the system pick one, which no other job can take.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        launch = [programs / "accelerate", "launch", *how, "--num_processes=2", "--no_python"]
        launch += [f"--main_process_port={taken.getsockname()[1]}", programs / "vps", "train"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        alone = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        with subprocess.Popen([*launch, *arguments], env=alone, **pipes) as launcher:
            try:
                out, told = launcher.communicate(timeout=500)
            finally:
                launcher.terminate()  # which it passes on; a kill would leave the two waiting
    assert launcher.returncode == 0, told
    return out, told


def nudged(policy):
    """With an adapter that does something."""
    random = torch.Generator().manual_seed(1)
    for weight in policy.parameters():
        if weight.requires_grad:
            weight.data += 0.02 * torch.randn(weight.shape, generator=random).to(weight.device)
    return policy
