"""Grades a patch in a fresh container, with the instance's official run script and parser."""

import json
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ksi.benchmarks.swebench_pro.environment import Patch, Settings, patch_of
from ksi.benchmarks.swebench_pro.loader import Instance, instance_of, is_conftest
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, KsiError, SandboxError, SandboxFileError
from ksi.eval.score import score_from_eval_results
from ksi.files.inputs import read_text
from ksi.models import TAMPERED_KEY, TaskSpec
from ksi.sandbox import backends
from ksi.sandbox.base import CommandResult, Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.workspace.temporary import temporary_workspace

# With less than the official harness allows, many reference patches fail.
_OFFICIAL_CPUS, _OFFICIAL_MEMORY_MB = 4.0, 30 * 1024
MAX_REPORT_BYTES = 256 * 1024**2
_STEP_TIMEOUT_SEC = 600.0
_LOG_TAIL_BYTES = 4000
_USUAL_ROOT = "benchmarks/swebench_pro/evaluator"
# The counters of cgroup versions 2 and 1.
_OOM_FILES = "/sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"


class NoVerdict(KsiError):
    """The tests gave no result that can be trusted. `status` says why."""

    def __init__(self, status: str, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class Scripts:
    """An instance's files in the official checkout. `exports` repeats its Dockerfiles' `ENV`s."""

    run_script: str
    parser: str
    exports: str

    @classmethod
    def read(cls, root: str | None, instance_id: str) -> Self:
        if not root and not Path(_USUAL_ROOT).is_dir():
            raise InputError(
                "grading needs --swebench-pro-repo-root, a checkout of scaleapi/SWE-bench_Pro-os"
            )
        root = root or _USUAL_ROOT
        scripts = Path(root, "run_scripts", instance_id)
        if not scripts.is_dir():
            raise InputError(
                f"{scripts} is missing: --swebench-pro-repo-root must be a checkout of "
                "scaleapi/SWE-bench_Pro-os that has this instance"
            )
        dockerfiles = "\n".join(
            read_text(Path(root, "dockerfiles", folder, instance_id, "Dockerfile"))
            for folder in ("base_dockerfile", "instance_dockerfile")
        )
        lines = [line.strip() for line in dockerfiles.split("\n")]
        exports = "".join(f"export{line[3:]}\n" for line in lines if line.startswith("ENV"))
        return cls(read_text(scripts / "run_script.sh"), read_text(scripts / "parser.py"), exports)


class InstanceRunner:
    """Takes the official harness's steps for one patch, in a fresh container."""

    def __init__(self, sandbox: Sandbox, instance: Instance, scripts: Scripts) -> None:
        self.sandbox = sandbox
        self.instance = instance
        self.scripts = scripts
        self.folder = sandbox.workspace

    def apply(self, patch: str) -> bool:
        """Lay the patch, and then the hidden tests, over the base commit. Say if it applied."""
        base = self.instance.base_commit
        self._require("check out the base commit", f"git reset --hard {base}; git checkout {base}")
        path = self._put("patch.diff", patch)
        applied = not patch or self._run(f"git apply -v {path}").exit_code == 0
        self._require("check out the tests", self.instance.test_checkout)
        return applied

    def run_tests(self, timeout_sec: float) -> set[str]:
        """The names of the tests that passed."""
        # Unquoted, as officially: the shell changes some names, and the verdicts rest on that.
        selection = ",".join(self.instance.selected_test_files_to_run)
        stdout, stderr = f"{self.folder}/stdout.log", f"{self.folder}/stderr.log"
        script = self._put("run_script.sh", self.scripts.run_script)
        if self._run(f"bash {script} {selection} >{stdout} 2>{stderr}", timeout_sec).timed_out:
            raise NoVerdict("harness_timeout", f"the tests took more than {timeout_sec:g} s")
        # The parser arrives only now, and any report is removed: the patch's code has just run.
        parser, report = self._put("parser.py", self.scripts.parser), f"{self.folder}/output.json"
        parsing = self._run(f"rm -rf {report}; python {parser} {stdout} {stderr} {report}")
        try:
            tests = json.loads(self.sandbox.read(report, max_bytes=MAX_REPORT_BYTES))["tests"]
            return {test["name"] for test in tests if test["status"] == "PASSED"}
        except (SandboxFileError, ValueError, KeyError, TypeError) as error:
            cause = f"the parser wrote no valid report ({error}): {parsing.output}"
            raise NoVerdict("missing_report", cause) from error

    def ran_out_of_memory(self) -> bool:
        return self._run(f"grep -qs '^oom_kill [1-9]' {_OOM_FILES}").exit_code == 0

    def log_tail(self, stream: str) -> str:
        return self._run(f"tail -c {_LOG_TAIL_BYTES} {self.folder}/{stream}.log").stdout

    def _put(self, name: str, text: str) -> str:
        path = f"{self.folder}/{name}"
        self.sandbox.write(path, text.encode())
        return path

    def _run(self, command: str, timeout_sec: float = _STEP_TIMEOUT_SEC) -> CommandResult:
        return self.sandbox.run(self.scripts.exports + command, timeout_sec=timeout_sec)

    def _require(self, purpose: str, command: str) -> None:
        result = self._run(command)
        if result.exit_code:
            raise NoVerdict("harness_failed", f"cannot {purpose}: {result.output}")


class SwebenchProEvaluator:
    """Scores 1.0 if every fail-to-pass and pass-to-pass test passes, and otherwise 0.0.

    `ksi.build_evaluator("swebench_pro", ...)` builds one from options, given by name.

    Args:
        settings: What `build` read from the options. By default, each option's default.
        sandbox_factory: Starts the container when `evaluate` is called outside a run.
    """

    def __init__(
        self, settings: Settings | None = None, sandbox_factory: SandboxFactory | None = None
    ) -> None:
        self._settings = settings or Settings.of(None)
        self._sandbox_factory = sandbox_factory

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        """Raise a `KsiError` if the task's scripts or its container are not to be had."""
        Scripts.read(self._settings.repo_root, task.id)
        sandbox_factory.check(self.sandbox_spec(task))

    def sandbox_spec(self, task: TaskSpec) -> SandboxSpec:
        return self._spec(instance_of(task, self._settings.raw_sample_path))

    def evaluate(
        self,
        *,
        task: TaskSpec,
        model_output: str,
        runtime_meta: Mapping[str, Any] | None = None,
        sandbox_factory: SandboxFactory | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Grade `runtime_meta["model_patch"]`, or else the diff in `model_output`."""
        meta, instance = runtime_meta or {}, instance_of(task, self._settings.raw_sample_path)
        patch = patch_of(instance, model_output, meta)
        if meta.get("capture_error"):
            return _result(task, "capture_failed", error=meta["capture_error"])
        if not (patch or meta.get("validation")):
            return _result(task, "no_patch")
        scripts = Scripts.read(self._settings.repo_root, task.id)
        factory = sandbox_factory or self._sandbox_factory or backends.sandbox_factory()
        try:
            with temporary_workspace() as folder, factory(folder, self._spec(instance)) as sandbox:
                return self._grade(
                    task, InstanceRunner(sandbox, instance, scripts), patch or Patch("", [])
                )
        except (SandboxError, SandboxFileError) as error:
            return _result(task, "harness_failed", error=str(error))

    def _spec(self, instance: Instance) -> SandboxSpec:
        settings = self._settings
        return replace(
            settings.container_spec(instance, network=not settings.grades_offline),
            cpus=max(_OFFICIAL_CPUS, settings.cpus),
            memory_mb=max(_OFFICIAL_MEMORY_MB, settings.memory_mb),
        )

    def _grade(self, task: TaskSpec, runner: InstanceRunner, patch: Patch) -> dict[str, Any]:
        try:
            applied = runner.apply(patch.text)
            passed = runner.run_tests(self._settings.timeout_sec)
            result = _result(task, "ok", patch_applied=applied, **_verdict(runner.instance, passed))
        except NoVerdict as fault:
            result = _result(task, fault.status, error=str(fault))
        if not result.get("resolved") and runner.ran_out_of_memory():
            result = _result(task, "oom_killed", error="the tests ran out of memory")
        tails = {f"swebench_{name}_tail": runner.log_tail(name) for name in ("stdout", "stderr")}
        tampered = self._tampered(patch)
        return result | tails | ({TAMPERED_KEY: tampered} if tampered else {})

    def _tampered(self, patch: Patch) -> list[str]:
        """An agent that was not shown the hidden tests edits their files in good faith."""
        seeded = self._settings.seed_tests
        return [path for path in patch.protected_files if seeded or is_conftest(path)]


def build(args: Namespace) -> SwebenchProEvaluator:
    return SwebenchProEvaluator(
        Settings.of(args), backends.sandbox_factory(GenerationConfig.from_args(args))
    )


def score(eval_result: Mapping[str, Any], *, task: TaskSpec | None = None) -> float | None:
    """1.0 or 0.0 for a verdict, and None for every other status."""
    if eval_result.get("swebench_status", "ok") != "ok":
        return None
    return score_from_eval_results(eval_result)


def _result(task: TaskSpec, status: str, **details: Any) -> dict[str, Any]:
    unscored = {"status": status, "swebench_status": status, "native_score": None}
    return {"instance_id": task.id, **unscored, **details}


def _verdict(instance: Instance, passed: set[str]) -> dict[str, Any]:
    to_fix, to_keep = set(instance.fail_to_pass), set(instance.pass_to_pass)
    failing = (to_fix | to_keep) - passed
    return {
        "resolved": not failing,
        "native_score": float(not failing),
        "fail_to_pass_passed": len(to_fix & passed),
        "fail_to_pass_total": len(to_fix),
        "pass_to_pass_passed": len(to_keep & passed),
        "pass_to_pass_total": len(to_keep),
        "failing_tests": sorted(failing),
    }
