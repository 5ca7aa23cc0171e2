"""Times a process, and serves it a scripted model."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from support.model_server import ModelServer

HERE = Path(__file__).parent
KSI = [sys.executable, "-m", "ksi.cli"]
WORKERS = 25
# Otherwise every start would compile its modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Cost(NamedTuple):
    """`megabytes` is the peak of the largest process, and `cpu_seconds` covers its children."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


def timed(command, folder=None, env=None):
    with tempfile.TemporaryFile("w+") as log, tempfile.NamedTemporaryFile("r") as usage:
        # A child of this process would count this process's memory as its own peak.
        launcher = [sys.executable, "-S", HERE / "launch.py", usage.name, *command]
        started = time.perf_counter()
        done = subprocess.run(
            launcher, cwd=folder, env=os.environ | (env or {}), stdout=log, stderr=log
        )
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
        require(done.returncode == 0, f"{command} failed:\n{output[-3000:]}")
        return Cost(seconds, *json.load(usage), output)


@contextmanager
def served(script):
    """A server that keeps no requests, and a folder to run in."""
    with ModelServer(script) as server, tempfile.TemporaryDirectory() as folder:
        server.requests = deque(maxlen=0)
        yield server, Path(folder)


def require(condition, message):
    if not condition:
        sys.exit(f"the work was not done: {message}")


def show(label, text):
    print(f"  {label:34}{text}", flush=True)
