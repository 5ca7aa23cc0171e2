"""What a runtime brings into a sandbox, and how it ends a command early."""

from support.sandboxes import factory_for, processes_with, unique_seconds

from ksi.sandbox import host
from ksi.sandbox.base import SandboxSpec


def test_the_mounted_python_runs_on_the_hosts_libraries_and_not_the_images(backend, workspace):
    (workspace / "repo").mkdir(exist_ok=True)
    program = "import socket, ssl; print(open('/proc/self/maps').read(), socket.__file__)"
    spec = SandboxSpec(runtime_mounts=host.python_mounts())
    with factory_for(backend)(workspace, spec) as sandbox:
        python = host.python_command(sandbox.runtime_folder)
        result = sandbox.run(f'{python} -c "{program}"', timeout_sec=60)
    used = {word for word in result.stdout.split() if ".so" in word or word.endswith(".py")}
    assert result.exit_code == 0 and used, result.output
    if backend in ("docker", "podman"):
        assert {path for path in used if not path.startswith(sandbox.runtime_folder)} == set()


def test_until_ends_a_command_and_leaves_the_sandbox_alive(sandbox, repo):
    seconds = unique_seconds()
    command = f"echo begun; touch begun; sleep {seconds}"
    result = sandbox.run(command, timeout_sec=300, until=(repo / "begun").exists)
    assert (result.timed_out, result.stdout) == (True, "begun\n")
    assert not processes_with(seconds)
    assert sandbox.run("ls", timeout_sec=60).stdout == "begun\n"
