"""What every back end promises of commands."""

import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.sandboxes import eventually, factory_for, options_for, processes_with, unique_seconds

from ksi.errors import InputError, SandboxError
from ksi.sandbox.base import CommandResult, SandboxSpec


def run(sandbox, command, **options):
    return sandbox.run(command, timeout_sec=30, **options)


def start_on_another_thread(backend, workspace, spec):
    """That thread has ended on return, and the sandbox must outlive it."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(factory_for(backend), workspace, spec).result()


def test_a_command_gives_its_exit_code_and_both_streams(sandbox):
    result = run(sandbox, "[[ a ]] && printf 'é %%s'; echo oops >/dev/stderr; exit 3")
    assert result == CommandResult(3, "é %s", "oops\n")


def test_each_command_starts_afresh_but_files_last(sandbox):
    run(sandbox, "echo kept >note; export LEFT=over; cd /")
    assert run(sandbox, "pwd; echo $LEFT; cat note").stdout == f"{sandbox.workdir}\n\nkept\n"


def test_accidents_leave_the_next_command_unharmed(sandbox):
    accidents = {
        "exit 7": 7,
        "if": 2,
        "echo 'open": 2,
        "cat <<END": 0,
        "kill 0": 143,
        "kill -9 0": 137,
        "kill $PPID": 0,
        "exec 0<&- 1>&- 2>&-": 0,
        "echo a >&3 || echo a >&4 || echo a >&5 || read <&6 || read <&7": 1,
        'rm -rf "${TMPDIR:?}"/*': 0,
        "echo a\0b": 2,
        "true \ud800": 0,
        "--version": 127,
        "": 0,
    }
    for command, code in accidents.items():
        assert run(sandbox, command).exit_code == code, command
        assert run(sandbox, "echo fine") == CommandResult(0, "fine\n", ""), command


@pytest.mark.parametrize("count", [3_000, 100_000])
def test_a_very_long_command_runs(sandbox, count):
    text = "'%\\é" * count
    assert run(sandbox, f"cat >long <<'END'\n{text}\nEND\ncat").exit_code == 0
    assert sandbox.read("long", max_bytes=10**6).decode() == text + "\n"


def test_a_timeout_ends_all_children_and_spares_earlier_servers(sandbox):
    server, child = unique_seconds(), unique_seconds()
    detached = f"$(command -v setsid) sleep {child}"
    run(sandbox, f"sleep {server} &")
    command = f"echo begun; trap '' TERM; ({detached} &); (env -i sleep {child} &); sleep {child}"
    result = sandbox.run(command, timeout_sec=0.7)
    assert result == CommandResult(124, "begun\n", "", timed_out=True)
    eventually(lambda: not processes_with(child))
    assert processes_with(server)


def test_a_timeout_of_zero_leaves_the_sandbox_usable(sandbox):
    assert sandbox.run("sleep 300", timeout_sec=0).timed_out
    assert run(sandbox, "echo fine") == CommandResult(0, "fine\n", "")


def test_a_server_that_holds_the_output_open_lives_until_the_sandbox_closes(own_sandbox):
    sandbox = own_sandbox
    server = unique_seconds()
    noise = "head -c 300000 /dev/zero"
    serve = f"until [ -e go ]; do sleep 0.01; done; {noise} && {noise} >&2 && touch done"
    assert run(sandbox, f"({serve}; sleep {server}) & echo up") == CommandResult(0, "up\n", "")
    later = run(sandbox, "touch go; until [ -e done ]; do sleep 0.01; done; echo quiet")
    assert later == CommandResult(0, "quiet\n", "")
    eventually(lambda: processes_with(server))
    sandbox.close()
    eventually(lambda: not processes_with(server))


def test_a_flood_keeps_its_head_and_tail_in_constant_memory(sandbox):
    tracemalloc.start()
    try:
        flood = "printf head; head -c 100000000 /dev/zero; printf tail"
        result = run(sandbox, flood, max_output_bytes=8)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.stdout == "head\n[... 100,000,000 bytes cut ...]\ntail"
    assert peak < 5_000_000


def test_an_endless_flood_times_out_within_bounds(sandbox):
    result = sandbox.run("yes >&2 & yes", timeout_sec=0.4, max_output_bytes=100)
    assert result.timed_out
    assert all("bytes cut" in text and len(text) < 200 for text in (result.stdout, result.stderr))
    assert run(sandbox, "echo fine") == CommandResult(0, "fine\n", "")


def test_output_that_is_not_text_is_replaced(sandbox):
    assert run(sandbox, r"printf 'a\377b\0c'").stdout == "a\ufffdb\ufffdc"


def test_standard_input_is_empty(sandbox):
    assert run(sandbox, "cat; read line") == CommandResult(1, "", "")


def test_python_works_under_both_names_and_can_be_interrupted(sandbox):
    script = "import sqlite3, ssl, signal; signal.raise_signal(signal.SIGINT)"
    assert "KeyboardInterrupt" in run(sandbox, f"python3 -V && python -c '{script}'").stderr


def test_the_environment_holds_the_spec_and_no_keys(backend, workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "host-secret")
    spec = SandboxSpec(env={"GREETING": "it's $HOME"}, workdir="/workspace")
    with start_on_another_thread(backend, workspace, spec) as sandbox:
        assert "host-secret" not in run(sandbox, "env").stdout
        assert run(sandbox, 'echo "$GREETING"; ls; ls -A ~').stdout == "it's $HOME\nrepo\n"


def test_a_bad_variable_name_is_refused(backend):
    with pytest.raises(InputError, match="A;B"):
        factory_for(backend).check(SandboxSpec(env={"A;B": ""}))


@pytest.mark.parametrize("damage", ["rm -r repo", "rm -r repo; touch repo"])
def test_a_lost_repo_is_reported_and_can_be_put_back(sandbox, damage):
    run(sandbox, f"cd ..; {damage}")
    assert "is missing" in run(sandbox, "rm -f repo; mkdir repo").stderr
    assert run(sandbox, "pwd") == CommandResult(0, f"{sandbox.workdir}\n", "")


def test_closing_from_another_thread_ends_a_running_command(own_sandbox):
    sandbox, child = own_sandbox, unique_seconds()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, sandbox, f"sleep {child}")
        eventually(lambda: processes_with(child))
        sandbox.close()
        assert isinstance(running.exception(), SandboxError)
    eventually(lambda: not processes_with(child))
    with pytest.raises(SandboxError, match="closed"):
        run(sandbox, "true")


def test_a_missing_workspace_is_a_sandbox_error(backend, tmp_path):
    with pytest.raises(SandboxError, match="nowhere"):
        factory_for(backend)(tmp_path / "nowhere")


OWNER = """
import json, pathlib, sys
from ksi.config.settings import GenerationConfig
from ksi.sandbox.backends import sandbox_factory
factory = sandbox_factory(GenerationConfig(**json.loads(sys.argv[1])))
sandbox = factory(pathlib.Path(sys.argv[2]))
sandbox.run(f"nohup sleep {input()} >/dev/null 2>&1 &", timeout_sec=30)
sandbox.run(f"sleep {input()}", timeout_sec=300)
"""


def test_no_local_process_outlives_a_killed_owner(workspace, monkeypatch):
    """For the back ends that isolate, tests/grading kills a whole run."""
    monkeypatch.setenv("TMPDIR", str(workspace))
    sleeps = [unique_seconds(), unique_seconds()]
    argv = [sys.executable, "-c", OWNER, json.dumps(options_for("local")), workspace]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, text=True) as owner:
        try:
            print(*sleeps, sep="\n", file=owner.stdin, flush=True)
            eventually(lambda: all(map(processes_with, sleeps)))
        finally:
            owner.kill()
    eventually(lambda: not any(map(processes_with, sleeps)))
