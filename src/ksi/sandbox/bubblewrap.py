"""The back end that isolates commands in Linux namespaces, through bubblewrap."""

import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any

from ksi.errors import SandboxError, SandboxUnavailable
from ksi.sandbox import host
from ksi.sandbox.base import WORKSPACE, CommandResult, Sandbox, SandboxSpec
from ksi.sandbox.channel import Channel, DirectChannel
from ksi.sandbox.limits import Limits, Watch
from ksi.sandbox.package_settings import PackageSettings
from ksi.sandbox.setups import Installation, Setups, run_setup, spec_for_setup
from ksi.sandbox.shell import ShellSandbox, check_spec, refuse_image
from ksi.workspace.temporary import temporary_folder, temporary_workspace, writing_to

_HOME = "/home/agent"
_PIPES = "/dev/ksi"
_PYTHON_LINKS = "/opt/ksi/bin"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
_SYSTEM_PARTS = ("", "bin", "include", "lib", "lib64", "libexec", "sbin", "share")
# Not the whole prefix, which may be the home or ~/.local.
_PYTHON_PARTS = ("bin", "include", "lib", "lib64", "ssl")
# What the system's toolchains read. The rest of /etc may hold secrets, or tell of the host.
_ETC = (
    *("alternatives", "crypto-policies", "fonts", "ld.so.cache", "ld.so.conf*", "mime.types"),
    *("os-release", "protocols", "services", "ssl/openssl.cnf", "terminfo", "magic", "xml"),
    *("java*", "maven/logging", "maven/m2.conf", "groovy", "mono", "dotnet", "clang*"),
    *("php/*/cli", "php/*/mods-available", "php.ini", "php.d", "php/php.ini", "php/conf.d"),
    *("perl", "python3*", "R", "octave*", "julia", "ocamlfind.conf*", "luarocks", "texmf"),
    "ImageMagick*",
)
_VAR_LIB = ("gems", "ghc", "texmf")
_NETWORK_ETC = (
    "ca-certificates",
    "hosts",
    "pki/ca-trust",
    "pki/java",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "resolv.conf",
    "ssl/cert.pem",
    "ssl/certs",
)
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class BubblewrapFactory:
    """Starts sandboxes that see only their workspace, the system's programs and a Python.

    The folders of the `private` paths stay out of sight, even among the system's programs.
    `memory_mb` and `processes` limit each sandbox, unless its spec says otherwise.
    """

    def __init__(
        self,
        private: Sequence[str | Path] = (),
        memory_mb: int | None = None,
        processes: int | None = None,
    ) -> None:
        self._private = private
        self._memory_mb = memory_mb
        self._processes = processes
        self._setups = Setups()
        self._lock = threading.Lock()
        self._probed = False
        self._problem: str | None = None

    def check(self, spec: SandboxSpec) -> None:
        check_spec(spec)
        refuse_image(spec, "bubblewrap")
        self.probe()
        if spec.setup:
            self._installation(spec)

    def probe(self) -> None:
        """Raise `SandboxUnavailable` unless bubblewrap works."""
        with self._lock:
            if not self._probed:
                self._problem, self._probed = _probe(), True
        if self._problem:
            raise SandboxUnavailable(self._problem)

    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Sandbox:
        spec = spec or SandboxSpec()
        self.check(spec)
        with ExitStack() as stack:
            root = stack.enter_context(temporary_folder()) / "root"
            if spec.setup:
                home = root / _HOME.lstrip("/")
                stack.enter_context(self._installation(spec).lent_to(workspace, home))
            channel = _start(root, workspace, spec, self._private)
            stack.callback(channel.close)
            limits = Limits.of(root, spec.memory_mb or self._memory_mb, self._processes)
            try:
                pid = json.loads(_info_file(root).read_text())["child-pid"]
                watch = Watch(pid, limits, [root, workspace])
            except (OSError, ValueError) as error:
                raise SandboxError(f"Cannot set the sandbox's limits: {error}") from error
            stack.callback(watch.close)
            return _WatchedSandbox(channel, spec, watch, stack.pop_all().close)

    def _installation(self, spec: SandboxSpec) -> Installation:
        return self._setups.get(spec, f"bubblewrap {host.identity()}", self._install)

    def _install(self, installation: Installation, spec: SandboxSpec) -> None:
        settings = PackageSettings(mounted=True)
        spec = spec_for_setup(spec, settings)
        with temporary_folder() as private:
            root = private / "root"
            channel = _start(root, installation.workspace, spec, self._private, installation.home)
            with ShellSandbox(channel, WORKSPACE, spec) as sandbox:
                run_setup(sandbox, spec, settings, installation)


class _WatchedSandbox(ShellSandbox):
    """Tells the command that was ended by a limit, or else the next one, why that happened."""

    def __init__(
        self, channel: Channel, spec: SandboxSpec, watch: Watch, cleanup: Callable[[], object]
    ) -> None:
        super().__init__(channel, WORKSPACE, spec, cleanup)
        self._watch = watch

    def run(self, command: str, **options: Any) -> CommandResult:
        result = super().run(command, **options)
        if breach := self._watch.take_breach():
            return replace(result, stderr=f"{result.stderr}\n{breach}\n".lstrip("\n"))
        return result


def _info_file(root: Path) -> Path:
    """Where bubblewrap writes the id of the sandbox's first process."""
    return root.with_name("info.json")


def _probe() -> str | None:
    if not sys.platform.startswith("linux") or not shutil.which("bwrap"):
        return _how_to_install(sys.platform)
    try:
        with temporary_workspace() as workspace, temporary_folder() as private:
            _start(private / "root", workspace, SandboxSpec()).close()
    except SandboxError as error:
        return f"bubblewrap is installed, but does not work here. {error}\n{_how_to_permit()}"
    return None


def _how_to_install(platform: str) -> str:
    if platform != "linux":
        return (
            "bubblewrap runs only on Linux. Use Docker or Podman, or run KSI in a Linux virtual "
            "machine (Lima on macOS, WSL 2 on Windows)."
        )
    return (
        "bubblewrap is not installed. Run `sudo apt install bubblewrap` "
        "(or dnf, or pacman -S), or without root: `conda install -c conda-forge bubblewrap`."
    )


def _how_to_permit() -> str:
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        return (
            "AppArmor restricts user namespaces, as on Ubuntu 24.04. Load Ubuntu's own profile "
            "for /usr/bin/bwrap, which keeps the restriction for all that bwrap starts: "
            "`sudo apt install apparmor-profiles && sudo cp "
            "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
            "sudo systemctl reload apparmor`. As a last resort, lift the restriction for all "
            f"programs: `sudo sysctl kernel.{_APPARMOR_SWITCH.name}=0`."
        )
    return (
        "It needs user namespaces: see the sysctls user.max_user_namespaces and "
        "kernel.unprivileged_userns_clone. A container must allow them too (for Docker, "
        "--security-opt with seccomp=unconfined, apparmor=unconfined and systempaths=unconfined)."
    )


def _start(
    root: Path,
    workspace: Path,
    spec: SandboxSpec,
    private: Sequence[str | Path] = (),
    home: Path | None = None,
) -> Channel:
    """`root` becomes `/`. By default, all that commands write there would be held in memory."""
    pipes = root.with_name("pipes")
    with writing_to(root):
        (root / "tmp").mkdir(parents=True)
        pipes.mkdir(mode=0o300)  # A command that reads every file must not find these.
    argv = ["/bin/sh", "-c", 'exec "$@" 9>"$0"', str(_info_file(root))]
    argv += [shutil.which("bwrap") or "bwrap", "--info-fd", "9"]
    argv += ["--unshare-all", "--hostname", "sandbox"]
    argv += ["--share-net"] if spec.network else []
    # As process 1 the shell is deaf to the commands' signals, and its end is theirs.
    argv += ["--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    argv += ["--bind", str(root), "/"]
    # Root may write the kernel's settings in /proc even without capabilities.
    argv += ["--proc", "/proc", "--remount-ro", "/proc"]
    argv += ["--dev", "/dev", "--bind", str(root / "tmp"), "/dev/shm"]
    argv += ["--ro-bind", str(pipes), _PIPES, "--remount-ro", "/dev"]
    argv += ["--dir", "/var/tmp"]
    argv += ["--bind", str(home), _HOME] if home else ["--dir", _HOME]
    argv += [*_programs(_private_folders(private)), *_configuration(spec.network)]
    argv += ["--bind", str(workspace.resolve()), WORKSPACE]
    for mount in spec.all_mounts:
        argv += ["--ro-bind", str(Path(mount.source).resolve()), mount.target]
    argv += ["--chdir", "/", "/bin/sh", "-c", f"{_write_etc()}exec /bin/sh"]
    path = [_PYTHON_LINKS, *host.with_python(host.system_path())]
    env = host.clean_environment(path=path, home=_HOME, temporary="/tmp")
    return DirectChannel(argv, env, pipes, _PIPES)


def _programs(private: set[Path]) -> list[str]:
    """Show the system and Python, and cover the private folders that lie inside them."""
    python = host.base_python()
    prefix = Path(sys.base_prefix).resolve()
    system = [Path(name) for name in _SYSTEM]
    shown = {path for path in [*system, *(prefix / it for it in _PYTHON_PARTS)] if path.exists()}
    needed = {Path(top, it) for top in ("/usr", "/usr/local") for it in _SYSTEM_PARTS}
    private = private - needed - shown
    argv = []
    visible: dict[Path, bool] = {}
    for path in sorted(shown | private | {python}):
        seen = next((visible[parent] for parent in path.parents if parent in visible), False)
        visible[path] = path not in private
        if path in system and path.is_symlink():
            argv += ["--symlink", str(path.readlink()), str(path)]
        elif visible[path] and not seen:
            argv += ["--ro-bind", str(path), str(path)]
        elif seen and not visible[path]:
            argv += ["--tmpfs", str(path)]
    for name in host.PYTHON_NAMES:
        argv += ["--symlink", str(python), f"{_PYTHON_LINKS}/{name}"]
    return argv


def _private_folders(more: Sequence[str | Path]) -> set[Path]:
    names = ["~", ".", "/usr/src", "/usr/local/src", "/usr/local/etc", tempfile.gettempdir()]
    names += [str(folder) for path in more for folder in (path, Path(path).parent)]
    if sys.prefix != sys.base_prefix:
        names.append(sys.prefix)
    names += [str(it) for it in Path(__file__).parents if (it / "pyproject.toml").exists()]
    found = set()
    for name in names:
        # There may be no home, and the current folder may be gone.
        with suppress(OSError, RuntimeError):
            if (path := Path(name).expanduser().resolve()).is_dir():
                found.add(path)
    return found


def _configuration(network: bool) -> list[str]:
    patterns = _ETC + _NETWORK_ETC if network else _ETC
    paths = [str(path) for pattern in patterns for path in Path("/etc").glob(pattern)]
    paths += [f"/var/lib/{name}" for name in _VAR_LIB if Path("/var/lib", name).is_dir()]
    return ["--dir", "/etc", *(word for path in paths for word in ("--ro-bind-try", path, path))]


def _write_etc() -> str:
    """A script that writes the files whose host versions would tell of the host."""
    contents = {
        "passwd": f"agent:x:{os.getuid()}:{os.getgid()}::{_HOME}:/bin/sh",
        "group": f"agent:x:{os.getgid()}:",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost",
        "nsswitch.conf": "hosts: files dns",
    }
    return "".join(
        f"[ -e /etc/{name} ] || echo {quote(text)} >/etc/{name}\n"
        for name, text in contents.items()
    )
