"""Finding, downloading and building a model, and what a user is told when that fails."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from safetensors.torch import load_file, save_file

from vps.errors import InputError
from vps.models.local import has_default, loading
from vps.settings import ModelSettings

SCRIPT = """
import asyncio, logging, sys
from PIL import Image
from vps.errors import VpsError
from vps.images import Region, View, open_picture
from vps.models import Message, Request
from vps.models.local import LocalModel
from vps.settings import ModelSettings

logging.basicConfig(format="%(message)s")
logging.getLogger("vps").setLevel("INFO")
if not sys.argv[1]:  # the tuned path needs only the cpu extra
    sys.modules |= dict.fromkeys(["torch", "transformers", "safetensors", "peft", "nncf"])
picture = asyncio.run(open_picture(Image.radial_gradient("L").resize((512, 512))))
region = Region(source=picture.source.id, page=1, box=(0, 0, 512, 512))
message = Message(role="user", parts=(View(region=region, size=(512, 512)), "Hi"))
request = Request([message], {picture.source.id: picture})
for name in sys.argv[2:]:
    model = LocalModel(ModelSettings(name=name, device="cpu", precision=sys.argv[1] or None))
    try:
        reply = asyncio.run(model.score(request, ["Y"]))
        print(reply.scores[0])
    except VpsError as error:
        print(error)
"""


def run(*names, precision="", **environment):
    command = [sys.executable, "-c", SCRIPT, precision, *map(str, names)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=True)


@pytest.fixture
def hub(tiny, tmp_path):
    """The environment for a stand-in hub that has "a/smolvlm" and the text-only "a/reads"."""
    repos = {
        "a/smolvlm": {file.name: file.read_bytes() for file in tiny("smolvlm").iterdir()},
        "a/reads": {"config.json": b'{"model_type": "llama"}', "model.safetensors": b"large"},
    }
    repos["a/smolvlm"]["modeling.py"] = b"raise SystemExit"
    fetched, commit = [], "1" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0].removeprefix("/api/models").strip("/").split("/")
            files = repos.get(name := "/".join(path[:2]))
            if files is None:
                self.send_error(401)
                return
            if path[2:3] == ["resolve"]:
                body = files[path[-1]]
                fetched.extend([f"{name}/{path[-1]}"] * (self.command == "GET"))
            elif path[2:3] == ["tree"]:
                listed = [
                    {"type": "file", "path": file, "size": len(data), "oid": digest(data)}
                    for file, data in files.items()
                ]
                body = json.dumps(listed).encode()
            else:
                siblings = [{"rfilename": file} for file in files]
                body = json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode()
            self.send_response(200)
            headers = {"X-Repo-Commit": commit, "ETag": digest(body), "Content-Length": len(body)}
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    def digest(data):
        return hashlib.sha1(data).hexdigest()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield {"HF_ENDPOINT": address, "HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path}, fetched
        server.shutdown()


def test_the_first_use_is_announced_and_the_second_is_silent(hub, tmp_path):
    environment, fetched = hub
    environment["XDG_CACHE_HOME"] = environment["HOME"] = tmp_path
    first = run("a/smolvlm", **environment)
    assert first.stderr.splitlines() == [
        "Downloading a/smolvlm (1 MB). This happens once.",
        "Tuning a/smolvlm for this CPU. This happens once.",
    ]
    assert float(first.stdout) < 0
    assert "a/smolvlm/modeling.py" not in fetched
    assert not (tmp_path / "intel").exists(), "OpenVINO's telemetry ran"
    count, second = len(fetched), run("a/smolvlm", **environment)
    assert (second.stdout, second.stderr, len(fetched)) == (first.stdout, "", count)

    (text,) = tmp_path.glob("vps/models/*/text")
    text.write_bytes(text.read_bytes()[:1000])
    assert run("a/smolvlm", **environment).stdout == first.stdout


def test_wrong_hub_names_get_one_sentence(hub):
    environment, fetched = hub
    result = run("a/reads", "a/absent", "no such name", precision="float32", **environment)
    text_only, *unknown = result.stdout.splitlines()
    assert "text-only" in text_only and "a/reads/model.safetensors" not in fetched
    assert ["check the name" in line for line in unknown] == [True, True]
    assert result.stderr == ""
    assert "check the connection" in run("a/smolvlm", **environment, HF_HUB_OFFLINE=1).stdout


def test_transformers_prints_nothing(tiny):
    assert run(tiny("qwen3_5_think"), precision="float32").stderr == ""


def test_an_older_cpu_gets_the_float32_result(tiny):
    exact = run(tiny("smolvlm"), precision="float32")
    assert exact.stderr == ""
    for cap, error in [("AVX2", 1e-3), ("AVX512_CORE", 1e-3), ("AVX2_VNNI", 0.1)]:
        capped = run(tiny("smolvlm"), ONEDNN_MAX_CPU_ISA=cap)
        assert float(capped.stdout) == pytest.approx(float(exact.stdout), abs=error)


def cut_short(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-5000])


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.text_model.norm.weight"]
    save_file(weights, folder / "new.safetensors")
    (folder / "new.safetensors").replace(folder / "model.safetensors")


def bring_own_code(folder):
    config = {"model_type": "own", "vision_config": {}, "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text("raise SystemExit")


@pytest.mark.parametrize("precision", [None, "float32"])
@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (shutil.rmtree, "There is no folder"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "Cannot read"),
        (lambda folder: (folder / "model.safetensors").unlink(), "safetensors weights"),
        (lambda folder: (folder / "chat_template.jinja").unlink(), "no chat template"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "Cannot load"),
        (cut_short, "Cannot load"),
        (drop_a_weight, "norm.weight"),
        (bring_own_code, "does not know"),
    ],
)
async def test_a_broken_folder_gets_one_sentence(tiny, local, tmp_path, damage, said, precision):
    damage(folder := shutil.copytree(tiny("smolvlm"), tmp_path / "model"))
    with pytest.raises(InputError, match=said) as caught:
        await local(folder, precision=precision).prepare()
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "said"), [({"device": "cuda:99"}, "no device"), ({"precision": "int8"}, "int8")]
)
async def test_an_impossible_setting_is_refused(tiny, local, settings, said):
    with pytest.raises(InputError, match=said):
        await local(tiny("qwen3_vl"), **settings).prepare()


async def test_a_missing_extra_names_the_install_command(local, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert not has_default(ModelSettings())
    with pytest.raises(InputError, match=r"pip install 'visual-parallel-search\[cpu\]'"):
        await local("a/smolvlm").prepare()


async def test_without_torch_only_smolvlm_runs(tiny, local, monkeypatch):
    qwen, smolvlm = tiny("qwen3_vl"), tiny("smolvlm")
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    assert loading.default_name(ModelSettings()) == loading.SMALL
    await local(smolvlm, device=None).prepare()
    for name in (qwen, loading.LARGE):
        with pytest.raises(InputError, match=r"pip install 'visual-parallel-search\[local\]'"):
            await local(name, precision="float16").prepare()


@pytest.mark.parametrize(("gigabytes", "name"), [(8, loading.SMALL), (24, loading.LARGE)])
def test_the_default_is_what_the_gpu_can_hold(monkeypatch, gigabytes, name):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    card = SimpleNamespace(total_memory=gigabytes * 2**30)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: card)
    assert loading.default_name(ModelSettings(device="cuda")) == name
    assert loading.default_name(ModelSettings(device="cpu")) == loading.SMALL


async def test_new_weights_in_the_same_folder_are_noticed(tiny, local, scene, tmp_path):
    folder, request = shutil.copytree(tiny("smolvlm"), tmp_path / "m"), scene.ask(scene.view())
    before = await local(folder).score(request, ["Y"])
    weights = load_file(folder / "model.safetensors")
    weights["model.connector.modality_projection.proj.weight"] *= -1
    save_file(weights, tmp_path / "new")
    (tmp_path / "new").replace(folder / "model.safetensors")
    assert (await local(folder).score(request, ["Y"])).scores != before.scores
