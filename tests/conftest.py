import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """No test sees the developer's model or keys."""
    for name in list(os.environ):
        if name == "VPS_MODEL" or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the sample data in ../shared/data is absent")
    return folder


@pytest.fixture
def cli(tmp_path):
    """Runs the command as a user types it, in the test's own folder."""

    def run(*arguments, **options):
        command = [Path(sys.executable).with_name("vps"), *map(str, arguments)]
        options = {"capture_output": True, "text": True, "cwd": tmp_path, "timeout": 600} | options
        return subprocess.run(command, **options)

    return run
