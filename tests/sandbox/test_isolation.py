"""What the isolating back ends keep from a command."""

import socket
import sys
from pathlib import Path

import pytest
from support.sandboxes import ISOLATED_BACKENDS, factory_for

from ksi.sandbox.base import Mount, SandboxSpec


@pytest.fixture(params=ISOLATED_BACKENDS)
def backend(request):
    return request.param


def succeeds(sandbox, command):
    return sandbox.run(command, timeout_sec=30).exit_code == 0


def test_the_hosts_files_are_out_of_sight(sandbox, workspace, tmp_path):
    hidden = [tmp_path, workspace, Path(__file__), Path("/etc/shadow"), Path("/etc/machine-id")]
    assert [path for path in hidden if succeeds(sandbox, f"test -e '{path}'")] == []
    assert sandbox.workdir == "/workspace/repo"


@pytest.mark.parametrize("role", ["current folder", "home"])
def test_a_private_folder_among_the_programs_is_covered(backend, workspace, monkeypatch, role):
    folder = next(Path("/usr/share").glob("*/*")).parent
    with factory_for(backend)(workspace) as sandbox:
        assert sandbox.run(f"ls -A {folder}", timeout_sec=30).stdout
    if role == "home":
        monkeypatch.setenv("HOME", str(folder))
    else:
        monkeypatch.chdir(folder)
    with factory_for(backend)(workspace) as sandbox:
        assert sandbox.run(f"ls -A {folder}", timeout_sec=30).output == ""


def test_commands_have_no_capabilities_and_cannot_change_the_system(sandbox):
    assert succeeds(sandbox, "grep -q '^CapEff:.0*$' /proc/self/status")
    for path in ("/usr/bin", f"{Path(sys.base_prefix).resolve()}/lib", "/proc/sys/vm/swappiness"):
        assert succeeds(sandbox, f"test -e {path} && ! test -w {path}"), path


@pytest.mark.parametrize("network", [False, True])
def test_loopback_services_are_reachable_only_with_the_network(backend, workspace, network):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        factory_for(backend)(workspace, SandboxSpec(network=network)) as sandbox,
    ):
        assert succeeds(sandbox, f": >/dev/tcp/localhost/{server.getsockname()[1]}") == network


def test_the_network_comes_with_name_servers_and_certificates(backend, workspace):
    count = "import ssl; print(len(ssl.create_default_context().get_ca_certs()))"
    with factory_for(backend)(workspace, SandboxSpec(network=True)) as sandbox:
        assert int(sandbox.run(f"python -c '{count}'", timeout_sec=30).stdout) > 0
        resolver = Path("/etc/resolv.conf")
        assert sandbox.read(str(resolver), max_bytes=10**5) == resolver.read_bytes()


def test_a_mount_is_read_only(backend, workspace, tmp_path):
    (tmp_path / "data.txt").write_text("given")
    spec = SandboxSpec(mounts=(Mount(str(tmp_path), "/data"),))
    with factory_for(backend)(workspace, spec) as sandbox:
        assert not succeeds(sandbox, "echo changed >/data/data.txt")
        assert sandbox.read("/data/data.txt", max_bytes=9) == b"given"


def test_a_link_is_followed_as_the_sandbox_sees_it(sandbox, tmp_path):
    (tmp_path / "secret").write_text("host")
    sandbox.run(f"mkdir -p {tmp_path}; ln -s {tmp_path}/secret link", timeout_sec=30)
    sandbox.write("link", b"sandbox")
    assert sandbox.read("link", max_bytes=9) == b"sandbox"
    assert (tmp_path / "secret").read_text() == "host"


def test_the_sandbox_survives_a_command_that_kills_all_it_can_see(sandbox):
    sandbox.run("[ $(uname -n) = sandbox ] && kill -9 -1 1", timeout_sec=30)
    assert sandbox.run("echo fine", timeout_sec=30).output == "fine"
