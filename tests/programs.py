"""Other people's programs, which judge what we write."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest


def program(name):
    # Not from the virtual environment, where pynetdicom has a storescu and an echoscu of its own.
    folders = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.executable).parent]
    path = shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin"]))
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; .ci/run lists its package")
    return path


def call(name, *words):
    """Returns the exit status, and all that it printed."""
    done = subprocess.run([program(name), *map(str, words)], capture_output=True, timeout=120, check=False)
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value
