"""Under bubblewrap, a runaway command is ended and told why, and the sandbox lives on."""

import pytest
from support.model_server import Call, ModelServer
from support.sandboxes import needs_bubblewrap
from support.served_loop import results, write_tasks

from ksi.cli import main
from ksi.config.settings import GenerationConfig
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.limits import Limits

pytestmark = needs_bubblewrap
HOLD = "python -c 'import time; held = b\"x\" * 30_000_000; time.sleep(60)'"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (f"for n in 1 2 3; do {HOLD} & done; wait", "64 MB of memory (--container-memory-mb)"),
        ("for n in $(seq 40); do sleep 60 & done; wait", "32 processes and threads"),
    ],
)
def test_the_flags_limit_all_the_commands_together(command, reason, workspace):
    options = GenerationConfig(sandbox="bubblewrap", container_memory_mb=64, container_pids=32)
    with sandbox_factory(options)(workspace) as sandbox:
        result = sandbox.run(command, timeout_sec=50)
        assert (result.exit_code, reason in result.stderr) == (137, True)
        assert sandbox.run("echo alive", timeout_sec=60).output == "alive"


def test_memory_that_is_shared_or_only_reserved_does_not_count_twice(workspace):
    script = (
        "import mmap, os, time; reserved = mmap.mmap(-1, 2**30); held = b'x' * 30_000_000; "
        "os.fork(); os.fork(); time.sleep(0.7)"
    )
    options = GenerationConfig(sandbox="bubblewrap", container_memory_mb=64)
    with sandbox_factory(options)(workspace) as sandbox:
        assert sandbox.run(f'python -c "{script}"', timeout_sec=60).exit_code == 0


def test_disk_space_is_limited_for_one_file_and_for_all(workspace, monkeypatch):
    monkeypatch.setattr(Limits, "of", lambda *_: Limits(4096, 4096, disk_mb=4))
    with sandbox_factory(GenerationConfig(sandbox="bubblewrap"))(workspace) as sandbox:
        one = sandbox.run("truncate -s 5M big; rm big", timeout_sec=60)
        assert "File size limit exceeded" in one.stderr
        fill = "for n in $(seq 200); do head -c 2M /dev/zero >/tmp/$n; sleep 0.05; done"
        assert "more than 4 MB of disk space" in sandbox.run(fill, timeout_sec=60).stderr


def test_a_runaway_attempt_fails_by_itself_and_says_why():
    def script(asked):
        command = f"{HOLD} & {HOLD} & {HOLD}" if "Runaway" in asked.text else "true"
        return "Done." if asked.step else Call("bash", {"command": f"{command} && touch done"})

    grader = {"command": "test -f done"}
    flags = write_tasks({"task_id": it, "prompt": it, "eval": grader} for it in ("Runaway", "Calm"))
    flags += ["--container-memory-mb=64", "--container-pids=64", "--sandbox=bubblewrap"]
    flags += ["--no-memory", "--generations=1", "--output-json=results.json"]
    with ModelServer(script) as server:
        assert main([*flags, *server.flags()]) == 0
    runaway, calm = sorted(results()["traces"], key=lambda trace: trace["native_score"])
    assert (runaway["native_score"], calm["native_score"]) == (0.0, 1.0)
    assert "64 MB of memory" in runaway["tool_trace"][0]["tool_output"]
