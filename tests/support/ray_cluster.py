"""A Ray cluster in network namespaces of the test's own, which have no route out."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or not (shutil.which("ip") and find_spec("ray")),
    reason="needs Ray, iproute2, and root to make network namespaces",
)

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_prestart_worker_first_driver": "0",
    "PYTHONPATH": str(Path(__file__).parents[1]),
}
_SMALL = ("--object-store-memory", str(80 * 2**20), "--disable-usage-stats")
# Hides folders from one node, so that nothing can be shared through them.
_WITHOUT = 'for folder in $0; do mount -t tmpfs none "$folder" || exit; done; exec "$@"'


class Machine:
    def __init__(self, address):
        self.address = address
        self.name = f"ksi{secrets.token_hex(4)}"

    def __enter__(self):
        _ip("netns", "add", self.name)
        _ip("-n", self.name, "link", "set", "lo", "up")
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))  # Short, since it holds sockets.
        self.environment = os.environ | ENVIRONMENT | {"RAY_TMPDIR": str(self.folder)}
        return self

    def __exit__(self, *error):
        self.pull_the_plug()
        _ip("netns", "delete", self.name)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, *command, environment=None, **options):
        command = ["ip", "netns", "exec", self.name, *map(str, command)]
        return subprocess.Popen(command, env=self.environment | (environment or {}), **options)

    def start_ray(self, *flags, hiding):
        ray = [Path(sys.executable).with_name("ray"), "start", "--node-ip-address", self.address]
        hidden = " ".join(map(str, hiding))
        return self.start("sh", "-c", _WITHOUT, hidden, *ray, *_SMALL, *flags, cwd="/")

    def pull_the_plug(self):
        """Every process in this namespace descends from one that the test started."""
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in _ip("netns", "pids", self.name).split():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), number)


@contextmanager
def cluster(hiding):
    """Yields the head, where the driver runs, a second node, and the cluster's address."""
    with ExitStack() as stack:
        head, other = (stack.enter_context(Machine(f"10.77.0.{n}")) for n in (1, 2))
        link = ("type", "veth", "peer", "eth0", "netns", other.name)
        _ip("link", "add", "eth0", "netns", head.name, *link)
        for machine in (head, other):
            _ip("-n", machine.name, "address", "add", f"{machine.address}/24", "dev", "eth0")
            _ip("-n", machine.name, "link", "set", "eth0", "up")
        address = f"{head.address}:6379"
        flags = ("--num-cpus", "1", "--memory", str(2**32))
        first = ("--head", "--include-dashboard", "false", "--temp-dir", head.folder)
        # One after the other, since Ray gives a node only 30 seconds to start.
        assert head.start_ray(*flags, *first, hiding=[hiding]).wait() == 0
        joining = other.start_ray(*flags, "--address", address, hiding=[hiding, head.folder])
        assert joining.wait() == 0
        yield head, other, address


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout
