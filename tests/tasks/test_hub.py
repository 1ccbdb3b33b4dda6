"""Benchmarks by name, through the hub's own client and a stand-in for the hub."""

import base64
import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pyarrow
import pyarrow.parquet
import pytest

from vps.errors import InputError
from vps.tasks import load_tasks

COMMIT = "c0ffee" + "0" * 34
SCRIPT = """
import sys
from vps.errors import InputError
from vps.tasks import load_tasks
for name in sys.argv[1:]:
    try:
        print([task.question for task in load_tasks(name)])
    except InputError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path).path.removeprefix("/api").split("/")[2:]
        files = self.server.repositories.get("/".join(parts[:2]))
        if files is None:
            return self.reply(b"{}", 404, {"X-Error-Code": "RepoNotFound"})
        if parts[2:3] == ["resolve"]:
            self.server.fetched.add(name := "/".join(parts[4:]))
            return self.reply(files[name])
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in files.items()
        ]
        about = {"id": "/".join(parts[:2]), "sha": COMMIT}
        about["siblings"] = [{"rfilename": name} for name in files]
        return self.reply(json.dumps(listing if parts[2:3] == ["tree"] else about).encode())

    do_HEAD = do_GET

    def reply(self, body, status=200, headers=None):
        self.send_response(status)
        usual = {"ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": COMMIT}
        for name, value in (usual | {"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_only_the_needed_files_are_fetched_and_then_work_offline(tmp_path, jpeg):
    row = {"index": 0, "question": "Buoy?", "answer": "A", "A": "1", "B": "2", "cycle_category": 0}
    table = pyarrow.Table.from_pylist([row | {"image": base64.b64encode(jpeg()).decode()}])
    pyarrow.parquet.write_table(table, parquet := io.BytesIO())
    question = {"text": "Kite?\n(A) x\n(B) y", "question_id": 0, "label": "B"}
    needed = {
        "DreamMr/HR-Bench": {"hr_bench_4k.parquet": parquet.getvalue()},
        "craigwu/vstar_bench": {
            "test_questions.jsonl": json.dumps(
                question | {"image": "direct_attributes/1.jpg"}
            ).encode(),
            "direct_attributes/1.jpg": jpeg(),
        },
    }
    unneeded = {"hr_bench_8k.parquet": b"8", "hr_bench_4k.tsv": b"4", "OCR/1.jpg": b"1"}

    def load(**variables):
        address = f"http://127.0.0.1:{server.server_port}"
        variables |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache")}
        own = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
        names = ["DreamMr/HR-Bench:4k", "craigwu/vstar_bench", "nobody/nothing"]
        command = [sys.executable, "-c", SCRIPT, *names]
        run = subprocess.run(command, env=own | variables, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        return run.stdout.splitlines()

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories = {name: files | unneeded for name, files in needed.items()}
        server.fetched = set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        online = load()
        server.shutdown()
    assert server.fetched == {name for files in needed.values() for name in files}
    for *found, missing in (online, load(HF_HUB_OFFLINE="1")):
        assert found == ["['Buoy?']", "['Kite?']"]
        assert missing.startswith("nobody/nothing is no file or folder here")


def test_hr_bench_needs_its_size():
    with pytest.raises(InputError, match="HR-Bench:4k or"):
        load_tasks("DreamMr/HR-Bench")
