"""The command line in a terminal, off the search path, and on another system."""

import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.model_server import ModelServer
from support.served_loop import with_citing_forums, write_tasks

KSI = str(Path(sys.executable).with_name("ksi"))
COLOUR = re.compile(rb"\x1b\[(?:\d+;)*(?:3[0-8]|9[0-7])[;m]")
TASK = {"task_id": "t", "prompt": "Try.", "eval": {"command": "false"}}


@pytest.fixture
def run_flags():
    with ModelServer(with_citing_forums(lambda asked: "Done.")) as server:
        yield [*write_tasks([TASK]), *server.flags(), "--sandbox", "local", "--generations", "1"]


def in_a_terminal(*arguments, **variables):
    """Standard output and standard error, each of which is a terminal of its own."""
    (out, out_end), (err, err_end) = pty.openpty(), pty.openpty()
    env = os.environ | {"TERM": "xterm-256color", **variables}
    with subprocess.Popen([KSI, *arguments], stdout=out_end, stderr=err_end, env=env) as process:
        os.close(out_end)
        os.close(err_end)
        errors, printed = read_to_the_end(err), read_to_the_end(out)
    assert process.returncode == 0, errors
    return printed, errors


def read_to_the_end(terminal):
    data = b""
    with suppress(OSError):
        while chunk := os.read(terminal, 4096):
            data += chunk
    os.close(terminal)
    return data


def test_results_and_progress_go_apart_and_without_colour(run_flags):
    printed, errors = in_a_terminal(*run_flags, NO_COLOR="1")

    assert b"Experiment: ksi" in printed and b"generation 1/1" not in printed
    assert b"generation 1/1" in errors and b"Experiment: ksi" not in errors
    assert not COLOUR.search(printed + errors)


def test_a_printed_command_works_when_ksi_is_not_on_the_search_path(run_flags, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    stopped = subprocess.run([KSI, *run_flags, "--max-tokens", "1"], capture_output=True, text=True)
    assert stopped.returncode == 3

    command = shlex.split(stopped.stderr.splitlines()[-1])
    assert subprocess.run([*command, "--max-tokens", "1000000"], check=False).returncode == 0


AS_ON_MACOS = """
import importlib, os, pkgutil, select, sys, urllib.request, uuid, zoneinfo

sys.platform = "darwin"
del os.O_PATH, os.sched_getaffinity, select.epoll

import ksi
from ksi.cli import main

needs_an_extra = ("ksi.llm.embedded", "ksi.memory.vectors", "ksi.attempts.ray")
for module in pkgutil.walk_packages(ksi.__path__, "ksi."):
    if not module.name.startswith(needs_an_extra) and not module.name.endswith("__main__"):
        importlib.import_module(module.name)
sys.exit(main(sys.argv[1:]))
"""


def test_as_on_macos_the_modules_import_and_the_default_sandbox_is_a_container(monkeypatch):
    docker = Path("docker").absolute()
    docker.write_text('#!/bin/sh\n[ "$1" = info ] && echo {}\n')
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", f"{docker.parent}:{os.environ['PATH']}")
    command = [sys.executable, "-c", AS_ON_MACOS, "validate", *write_tasks([TASK])]

    done = subprocess.run(command, capture_output=True, text=True)

    assert "`docker ps` failed" in done.stderr
