"""What the isolating back ends keep from a command."""

import socket
import sys
from pathlib import Path

import pytest
from support.sandboxes import ISOLATED_BACKENDS, factory_for, needs_bubblewrap

from ksi.config.settings import GenerationConfig
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import Mount, SandboxSpec


@pytest.fixture(params=ISOLATED_BACKENDS)
def backend(request):
    return request.param


def succeeds(sandbox, command):
    return sandbox.run(command, timeout_sec=30).exit_code == 0


def test_the_hosts_files_are_out_of_sight(sandbox, repo, workspace, tmp_path):
    hidden = [tmp_path, repo, workspace, Path(__file__)]
    assert [path for path in hidden if succeeds(sandbox, f"test -e '{path}'")] == []
    assert sandbox.workdir == "/workspace/repo"


def test_the_network_is_off(sandbox):
    assert sandbox.run("tail -n +2 /proc/net/route", timeout_sec=30).output == ""
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert not succeeds(sandbox, f": >/dev/tcp/127.0.0.1/{server.getsockname()[1]}")


def test_a_mount_is_read_only(backend, workspace, tmp_path):
    # Podman's imitation of the Docker daemon, which CI uses, trips over quotes and commas.
    data = tmp_path / ("a b" if backend == "docker" else 'a "b", c')
    data.mkdir()
    (data / "data.txt").write_text("given")
    with factory_for(backend)(workspace, SandboxSpec(mounts=(Mount(str(data), "/data"),))) as box:
        assert not succeeds(box, "mount -o remount,rw /data; echo changed >/data/data.txt")
        assert box.read("/data/data.txt", max_bytes=9) == b"given"


def test_a_link_is_followed_as_the_sandbox_sees_it(sandbox, tmp_path):
    (tmp_path / "secret").write_text("host")
    sandbox.run(f"mkdir -p {tmp_path}; ln -s {tmp_path}/secret link", timeout_sec=30)
    sandbox.write("link", b"sandbox")
    assert sandbox.read("link", max_bytes=9) == b"sandbox"
    assert (tmp_path / "secret").read_text() == "host"


def test_the_sandbox_survives_a_command_that_kills_all_it_can_see(sandbox):
    sandbox.run("[ $(uname -n) = sandbox ] && kill -9 -1 1", timeout_sec=30)
    assert sandbox.run("echo fine", timeout_sec=30).output == "fine"


@needs_bubblewrap
class TestBubblewrap:
    @pytest.fixture
    def backend(self):
        return "bubblewrap"

    @pytest.mark.parametrize("role", ["current folder", "home", "task file's folder"])
    def test_a_private_folder_among_the_programs_is_covered(
        self, sandbox, workspace, monkeypatch, role
    ):
        file = next(Path("/usr/share").glob("*/*"))
        assert sandbox.run(f"ls -A {file.parent}", timeout_sec=30).stdout
        config = GenerationConfig(sandbox="bubblewrap")
        if role == "home":
            monkeypatch.setenv("HOME", str(file.parent))
        elif role == "current folder":
            monkeypatch.chdir(file.parent)
        else:
            config.tasks_path = str(file)
        with sandbox_factory(config)(workspace) as covered:
            assert covered.run(f"ls -A {file.parent}", timeout_sec=30).output == ""

    def test_commands_have_no_capabilities_and_cannot_change_the_system(self, sandbox):
        assert succeeds(sandbox, "grep -q '^CapEff:.0*$' /proc/self/status")
        assert succeeds(sandbox, "! test -e /etc/shadow && ! test -e /etc/machine-id")
        library = f"{Path(sys.base_prefix).resolve()}/lib"
        for path in ("/usr/bin", library, "/proc/sys/vm/swappiness"):
            assert succeeds(sandbox, f"test -e {path} && ! test -w {path}"), path

    def test_the_network_comes_with_loopback_name_servers_and_certificates(self, workspace):
        count = "import ssl; print(len(ssl.create_default_context().get_ca_certs()))"
        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            factory_for("bubblewrap")(workspace, SandboxSpec(network=True)) as online,
        ):
            assert succeeds(online, f": >/dev/tcp/localhost/{server.getsockname()[1]}")
            assert int(online.run(f"python -c '{count}'", timeout_sec=30).stdout) > 0
            resolver = Path("/etc/resolv.conf")
            assert online.read(str(resolver), max_bytes=10**5) == resolver.read_bytes()
