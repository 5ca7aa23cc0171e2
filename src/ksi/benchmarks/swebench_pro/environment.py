"""The agent's container, without the history that holds the answer, and the patch from it."""

import platform
import re
import shlex
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, Self

from ksi.benchmarks.swebench_pro import OPTIONS
from ksi.benchmarks.swebench_pro.loader import Instance, instance_of
from ksi.errors import InputError, SandboxError, SandboxFileError
from ksi.models import TaskSpec, TaskTrace
from ksi.sandbox.base import Sandbox, SandboxSpec
from ksi.tasks.environment import Reference, TaskEnvironment
from ksi.text import well_formed

MAX_PATCH_BYTES = 32 * 1024**2
_GIT_TIMEOUT_SEC = 900.0
_PATCH_FILE = "/var/tmp/.ksi-start/patch.diff"
_GIT_HEADER, _PLAIN_HEADER = r"diff --git ", r"--- .*\n\+\+\+ "
_DIFF_IN_PROSE = re.compile(rf"(?m)^(?:{_GIT_HEADER}|{_PLAIN_HEADER})(?s:.*?)(?=^```|^</patch>|\Z)")
_BINARY = re.compile(r"(?m)^(?:Binary files .* differ|GIT binary patch)$")
_PATH = re.compile(
    r'(?m)^(?:diff --git "?a/(.*)"? "?b/\1|(?:rename to |\+\+\+ "?b/)(.*?))"?(?:\t.*)?$'
)


@dataclass(frozen=True)
class Settings:
    """The options of a run that bear on SWE-bench Pro."""

    repo_root: str | None
    raw_sample_path: str | None
    dockerhub_username: str
    platform: str | None
    timeout_sec: float
    grades_offline: bool
    seed_tests: bool
    cpus: float
    memory_mb: int

    @classmethod
    def of(cls, args: Namespace | None) -> Self:
        """Read the settings from a run's options. Those that it lacks take their defaults."""
        given = {it.name: it.default for it in OPTIONS} | (vars(args) if args else {})
        has_no_network = given["swebench_docker_network_mode"] == "none"
        return cls(
            repo_root=given["swebench_pro_repo_root"],
            raw_sample_path=given["swebench_pro_raw_sample_path"],
            dockerhub_username=given["swebench_pro_dockerhub_username"],
            platform=given["swebench_pro_docker_platform"],
            timeout_sec=given["swebench_timeout_sec"],
            grades_offline=given["swebench_pro_block_network"] or has_no_network,
            seed_tests=given["swebench_pro_seed_tests"],
            cpus=given.get("container_cpus") or 0,
            memory_mb=given.get("container_memory_mb") or 0,
        )

    def container_spec(self, instance: Instance, *, network: bool) -> SandboxSpec:
        return SandboxSpec(
            image=instance.image(self.dockerhub_username),
            platform=self.platform or _platform_to_emulate(),
            workdir="/app",
            network=network,
        )


def _platform_to_emulate() -> str | None:
    """The images are built for x86-64 alone."""
    return None if platform.machine().lower() in ("x86_64", "amd64") else "linux/amd64"


class SwebenchProEnvironment(TaskEnvironment):
    """The agent changes `/app`, and its attempt is the difference, as `model_patch`."""

    def __init__(self, task: TaskSpec, args: Namespace) -> None:
        super().__init__(task, args)
        self._settings = Settings.of(args)

    @cached_property
    def instance(self) -> Instance:
        """Read on use, since a program's own runtime may need no row of the dataset."""
        return instance_of(self.task, self._settings.raw_sample_path)

    def sandbox_spec(self) -> SandboxSpec:
        return self._settings.container_spec(self.instance, network=False)

    def prepare(self, sandbox: Sandbox) -> None:
        seed = self.instance.test_checkout if self._settings.seed_tests else ""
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


@dataclass(frozen=True)
class Patch:
    """A diff without binary files, and without the `protected_files` that the attempt changed."""

    text: str
    protected_files: list[str]


def patch_of(instance: Instance, output: str | None, meta: Mapping[str, Any]) -> Patch | None:
    """What was captured in the container, or else the diffs in the final message."""
    text = meta.get("model_patch") or "".join(_DIFF_IN_PROSE.findall(output or ""))
    if not text.strip():
        return None
    kept, protected = [], []
    for section in _sections(without_binaries(well_formed(text))):
        named = _PATH.search(section)
        if named and instance.is_protected(path := named[1] or named[2]):
            protected.append(path)
        else:
            kept.append(section)
    return Patch("".join(kept), protected)


def without_binaries(patch: str) -> str:
    """The official harness drops binary files too. Git needs the last line to be ended."""
    kept = "".join(section for section in _sections(patch) if not _BINARY.search(section))
    return kept.removesuffix("\n") + "\n" if kept else ""


def submission(attempts: list[tuple[TaskSpec, TaskTrace | None]]) -> list[dict[str, str]]:
    """The official predictions. Its harness divides by their number, so every task has one."""
    predictions = []
    for task, trace in attempts:
        patch = trace and patch_of(instance_of(task), trace.model_output, trace.runtime_meta)
        text = patch.text if patch else ""
        predictions.append({"instance_id": task.id, "patch": text, "prefix": "ksi"})
    return predictions


def _sections(patch: str) -> list[str]:
    header = _GIT_HEADER if re.search(f"(?m)^{_GIT_HEADER}", patch) else _PLAIN_HEADER
    return re.split(f"(?m)^(?={header})", patch)
