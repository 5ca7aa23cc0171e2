"""The back end that gives each sandbox a Docker or Podman container."""

import csv
import io
import logging
import os
import re
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from shlex import quote

from ksi.config.settings import GenerationConfig
from ksi.errors import SandboxError, SandboxUnavailable
from ksi.sandbox import host
from ksi.sandbox.base import Sandbox, SandboxSpec
from ksi.sandbox.channel import Channel, HeadAndTail, RelayedChannel
from ksi.sandbox.engines import Engine, Images, container_name, machine_label, platform_flag
from ksi.sandbox.package_settings import PackageSettings
from ksi.sandbox.setups import Installation, Setups, run_setup, spec_for_setup
from ksi.sandbox.shell import ShellSandbox, check_spec, workdir_of
from ksi.workspace.temporary import temporary_workspace

log = logging.getLogger(__name__)

# The container hands its files back as it ends, so that happens when KSI is killed too.
_ON_EXIT = """
set -- $(ls -nd {workspace})
export KSI_OWNER="$3:$4"
trap 'kill -9 -1; chown -hR "$KSI_OWNER" {workspace}; exit $?' EXIT
"""
DEFAULT_MEMORY_MB = 4096
_DEFAULT_PROCESSES = 1024
_EMPTY_MOUNT = "no-repo"
_SURVEY = 'echo "$KSI_OWNER"; echo "$(id -u):$(id -g)"; pwd'
_SURVEY_SEC = 60

_mounts_work: set[object] = set()


class ContainerFactory:
    """Starts containers with `program`, which is `docker` or `podman`."""

    def __init__(self, program: str, config: GenerationConfig) -> None:
        self._program = program
        self._config = config
        self._setups = Setups()
        self._lock = threading.Lock()
        self._mounting = threading.Lock()
        self._connection: tuple[Engine, Images] | SandboxUnavailable | None = None

    def probe(self) -> None:
        """Raise `SandboxUnavailable` unless the engine works. Pulls no image."""
        self._try_mounting(SandboxSpec(), if_held=True)

    def check(self, spec: SandboxSpec) -> None:
        """Raise `SandboxUnavailable` if such a container cannot start.

        A task's own image is fetched on first use, since a benchmark may name hundreds.
        """
        check_spec(spec)
        _, images = self._connect()
        if spec.setup or not spec.needs_container:
            try:
                images.of(spec)
                self._installation(spec)
            except SandboxError as error:
                raise SandboxUnavailable(f"Cannot prepare the image. {error}") from error
        self._try_mounting(spec, if_held=spec.needs_container)

    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Sandbox:
        spec = spec or SandboxSpec()
        check_spec(spec)
        engine, images = self._connect()
        if not workspace.is_dir():
            raise SandboxError(f"The sandbox did not start: {workspace} is not a folder")
        installation = self._installation(spec)
        image = _image_of(installation) if installation else images.of(spec)
        self._try_mounting(spec)
        return _Container(engine, image, workspace, spec).start(self._limits(spec), installation)

    def _try_mounting(self, spec: SandboxSpec, *, if_held: bool = False) -> None:
        """Once for each engine and temporary folder, see that a container finds its workspace."""
        engine, images = self._connect()
        place = (self._program, os.environ.get("DOCKER_HOST"), tempfile.gettempdir())
        with self._mounting:
            if place in _mounts_work or (if_held and not images.is_at_hand(spec)):
                return
            with temporary_workspace() as workspace:
                bare = SandboxSpec(platform=spec.platform)
                problem = _Container(engine, images.of(spec), workspace, bare).mount_problem()
            if problem:
                raise SandboxUnavailable(
                    f"{self._program} cannot show the folder {workspace} to a container. If it "
                    "runs in a virtual machine, as with Colima, set TMPDIR to a folder that is "
                    f"shared with it, such as one in your home. {problem}"
                )
            _mounts_work.add(place)

    def _installation(self, spec: SandboxSpec) -> Installation | None:
        if not spec.setup:
            return None
        _, images = self._connect()
        system = f"{self._program} {images.id_of(images.of(spec))}"
        return self._setups.get(spec, system, self._install, lambda it: images.holds(_image_of(it)))

    def _install(self, installation: Installation, spec: SandboxSpec) -> None:
        engine, images = self._connect()
        settings = PackageSettings(mounted=True)
        settings.trust_as_the_host_does()
        spec = replace(spec_for_setup(spec, settings), use_image_workdir=False)
        container = _Container(engine, images.of(spec), installation.workspace, spec)
        # The user's proxy or index may be on the host's loopback, or behind its VPN.
        with container.start(["--network=host", "--cap-drop=NET_RAW"]) as sandbox:
            run_setup(sandbox, spec, settings, installation, also_kept=["/"])
            container.save_as(_image_of(installation))

    def _limits(self, spec: SandboxSpec) -> list[str]:
        engine, _ = self._connect()
        return engine.limits(
            memory_mb=spec.memory_mb or self._config.container_memory_mb or DEFAULT_MEMORY_MB,
            cpus=spec.cpus or self._config.container_cpus,
            pids=self._config.container_pids or _DEFAULT_PROCESSES,
        )

    def _connect(self) -> tuple[Engine, Images]:
        with self._lock:
            if self._connection is None:
                try:
                    engine = Engine(self._program)
                except SandboxUnavailable as error:
                    self._connection = error
                else:
                    if missing := ", ".join(engine.unenforced_limits()):
                        log.warning("%s cannot enforce limits on %s here", self._program, missing)
                    engine.remove_orphans()
                    self._connection = engine, Images(engine, self._config.container_image)
        if isinstance(self._connection, SandboxUnavailable):
            raise SandboxUnavailable(str(self._connection))
        return self._connection


class _Container:
    """One container, whose first process is the channel's shell."""

    def __init__(self, engine: Engine, image: str, workspace: Path, spec: SandboxSpec) -> None:
        self._engine = engine
        self._image = image
        self._workspace = workspace.resolve()
        self._spec = spec
        self._name = container_name()
        self._channel: Channel | None = None
        self._owner: str | None = None
        self._user = ""

    def start(self, flags: list[str], installation: Installation | None = None) -> Sandbox:
        spec = self._spec
        words = self._run(self._name, "--interactive", *flags, *_surroundings(spec))
        on_exit = _ON_EXIT.format(workspace=spec.workspace_target)
        with ExitStack() as stack:
            if installation:
                stack.enter_context(installation.lent_to(self._workspace))
            stack.callback(self._clean_up)
            self._channel = RelayedChannel(self._engine.argv(*words), dict(os.environ), on_exit)
            stack.callback(self._channel.close)
            self._owner, self._user, image_workdir = _ask(self._channel, _SURVEY).split("\n", 2)
            if not self._is_root and self._user != self._owner:
                self._give_workspace_to(self._user)
            if spec.workdir:
                workdir = workdir_of(spec.workspace_target, spec)
                _ask(self._channel, f"mkdir -p {quote(workdir)} || :")
            elif spec.use_image_workdir:
                spec = replace(spec, workdir=image_workdir)
            return _ContainerSandbox(self, self._channel, spec, stack.pop_all().close)

    def save_as(self, image: str) -> None:
        """Make an image of the running container. Its mounts are no part of that."""
        self._engine.commit(self._name, image, self._spec.build_timeout_sec)

    def mount_problem(self) -> str | None:
        """Why a container cannot see the workspace, if so. Other faults show when a task runs."""
        script = f"[ -d {self._spec.workspace_target}/repo ] || echo {_EMPTY_MOUNT}"
        try:
            words = self._run(self._name, "--user=0:0", "--network=none")
            said = self._engine.call(*words, "-c", script)
        except SandboxError as error:
            return str(error) if re.search("mount|bind|statfs", str(error), re.I) else None
        return "The container found it empty." if _EMPTY_MOUNT in said else None

    def enter(self, user: str | None) -> Channel:
        """Another shell in the running container."""
        user = self._engine.user_of(self._image) if user is None else user
        words = ("exec", "--interactive", f"--user={user}", self._name, "/bin/sh")
        return RelayedChannel(self._engine.argv(*words), dict(os.environ))

    @property
    def _is_root(self) -> bool:
        return self._user.startswith("0:")

    def _run(self, name: str, *flags: str) -> list[str]:
        return [
            *("run", "--rm", "--pull=never", f"--name={name}", f"--label={machine_label()}"),
            *("--entrypoint=/bin/sh", "--init=false", "--no-healthcheck", "--log-driver=none"),
            # SELinux would refuse the mounts, unless the user's folders were relabelled.
            *("--cap-drop=MKNOD", "--security-opt=label=disable", *platform_flag(self._spec)),
            *(_bind(self._workspace, self._spec.workspace_target), *flags, "--", self._image),
        ]

    def _give_workspace_to(self, owner: str) -> None:
        words = self._run(container_name(), "--user=0:0", "--network=none")
        self._engine.call(*words, "-c", f"chown -hR {quote(owner)} {self._spec.workspace_target}")

    def _clean_up(self) -> None:
        # Only root can hand the files back, and an engine may lose the exit code of one who fails.
        if self._is_root and self._channel and self._channel.exit_code == 0:
            return
        self._engine.remove(self._name)
        if self._owner:
            try:
                self._give_workspace_to(self._owner)
            except SandboxError as error:
                log.warning("Could not take back the files in %s: %s", self._workspace, error)


class _ContainerSandbox(ShellSandbox):
    def __init__(
        self,
        container: _Container,
        channel: Channel,
        spec: SandboxSpec,
        cleanup: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(channel, spec.workspace_target, spec, cleanup)
        self._container = container
        self._spec = spec

    def as_user(self, user: str | None) -> Sandbox:
        return _ContainerSandbox(self._container, self._container.enter(user), self._spec)


def _image_of(installation: Installation) -> str:
    return f"localhost/ksi-setup:{installation.folder.name}"


def _surroundings(spec: SandboxSpec) -> list[str]:
    flags = ["--hostname=sandbox", *([f"--user={spec.user}"] if spec.user else [])]
    flags += [_bind(Path(it.source).resolve(), it.target) + ",readonly" for it in spec.all_mounts]
    # Where the container's user does not own the workspace, git would refuse to read it.
    trusted = {"COUNT": "1", "KEY_0": "safe.directory", "VALUE_0": f"{spec.workspace_target}/repo"}
    flags += [f"--env=GIT_CONFIG_{name}={value}" for name, value in trusted.items()]
    if not spec.network:
        flags.append("--network=none")
    # Both engines would pass the host's proxy settings in, passwords included.
    if not spec.network or any("@" in os.environ.get(name, "") for name in host.PROXY_VARIABLES):
        flags += [f"--env={name}=" for name in host.PROXY_VARIABLES]
    return flags


def _bind(source: Path, target: str) -> str:
    """The value is a line of CSV. Podman before 4.1 refuses quotes, so few fields get them."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={source}", f"target={target}"])
    return "--mount=" + line.getvalue().removesuffix("\r\n")


def _ask(channel: Channel, script: str) -> str:
    out, err = HeadAndTail(8000), HeadAndTail(2000)
    if channel.run(script, out.write, err.write, timeout_sec=_SURVEY_SEC) != 0:
        raise SandboxError(f"The container's shell does not work: {err.text()}")
    return out.text().removesuffix("\n")
