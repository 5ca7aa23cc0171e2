"""The agent's container: the instance's image, without the history that holds the answer."""

import platform
import shlex
from argparse import Namespace
from functools import cached_property
from importlib.resources import files
from typing import Any

from ksi.benchmarks.swebench_pro.dataset import instance_of
from ksi.benchmarks.swebench_pro.instance import Instance
from ksi.benchmarks.swebench_pro.patches import without_binaries
from ksi.errors import InputError, SandboxError, SandboxFileError
from ksi.sandbox.base import Sandbox, SandboxSpec
from ksi.tasks.environment import Reference, TaskEnvironment

MAX_PATCH_BYTES = 32 * 1024**2
_GIT_TIMEOUT_SEC = 900.0
_PATCH_FILE = "/var/tmp/.ksi-start/patch.diff"


def container_spec(instance: Instance, args: Namespace, *, network: bool) -> SandboxSpec:
    return SandboxSpec(
        image=instance.image(args.swebench_pro_dockerhub_username),
        platform=args.swebench_pro_docker_platform or _platform_to_emulate(),
        workdir="/app",
        network=network,
    )


def _platform_to_emulate() -> str | None:
    """The images are built for x86-64 alone."""
    return None if platform.machine().lower() in ("x86_64", "amd64") else "linux/amd64"


class SwebenchProEnvironment(TaskEnvironment):
    """The agent changes `/app`, and its attempt is the difference, as `model_patch`."""

    @cached_property
    def instance(self) -> Instance:
        """Read on use, since a program's own runtime may need no row of the dataset."""
        return instance_of(self.task, self.args)

    def sandbox_spec(self) -> SandboxSpec:
        return container_spec(self.instance, self.args, network=False)

    def prepare(self, sandbox: Sandbox) -> None:
        seed = self.instance.test_checkout if self.args.swebench_pro_seed_tests else ""
        if fault := _run_script(sandbox, "prepare", self.instance.base_commit, seed):
            raise InputError(f"cannot prepare /app in {self.sandbox_spec().image}: {fault}")

    def capture(self, sandbox: Sandbox) -> dict[str, Any]:
        try:
            if fault := _run_script(sandbox, "capture", _PATCH_FILE):
                return {"capture_error": fault}
            patch = sandbox.read(_PATCH_FILE, max_bytes=MAX_PATCH_BYTES)
        except (SandboxError, SandboxFileError) as error:
            return {"capture_error": str(error)}
        return {"model_patch": patch.decode(errors="replace")}

    def reference(self) -> Reference | None:
        return Reference(act=self._apply_reference) if self.instance.patch else None

    def _apply_reference(self, sandbox: Sandbox) -> None:
        sandbox.write(_PATCH_FILE, without_binaries(self.instance.patch).encode())
        result = sandbox.run(f"git apply {_PATCH_FILE}", timeout_sec=_GIT_TIMEOUT_SEC)
        if result.exit_code:
            raise InputError(f"the reference patch does not apply: {result.output}")


def _run_script(sandbox: Sandbox, *call: str) -> str:
    """Call a function of `repository.sh`, and return what went wrong."""
    script = files("ksi.benchmarks.swebench_pro").joinpath("repository.sh").read_text()
    result = sandbox.run(script + shlex.join(call), timeout_sec=_GIT_TIMEOUT_SEC)
    return f"exit code {result.exit_code}: {result.output}" if result.exit_code else ""
