"""Grades an attempt's patch in a fresh container of the instance's image."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ksi.benchmarks.swebench_pro import OPTIONS
from ksi.benchmarks.swebench_pro.dataset import instance_of
from ksi.benchmarks.swebench_pro.environment import container_spec
from ksi.benchmarks.swebench_pro.harness import Harness, NoVerdict, Scripts
from ksi.benchmarks.swebench_pro.instance import Instance, is_conftest
from ksi.benchmarks.swebench_pro.patches import Patch, patch_of
from ksi.config.settings import GenerationConfig
from ksi.errors import SandboxError, SandboxFileError
from ksi.eval.score import score_from_eval_results
from ksi.models import TAMPERED_KEY, TaskSpec
from ksi.sandbox import backends
from ksi.sandbox.base import SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.workspace.temporary import temporary_workspace

# With less than the official harness allows, many reference patches fail.
_OFFICIAL_CPUS, _OFFICIAL_MEMORY_MB = 4.0, 30 * 1024


class SwebenchProEvaluator:
    """Scores 1.0 if every fail-to-pass and pass-to-pass test passes, and otherwise 0.0.

    `args` holds the run's options. `ksi.build_evaluator("swebench_pro", ...)` sets them by name.
    """

    def __init__(self, args: Namespace | None = None) -> None:
        defaults = {option.name: option.default for option in OPTIONS}
        self.args = args or GenerationConfig(options=defaults).to_args()

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        """Raise a `KsiError` if the task's scripts or its container are not to be had."""
        Scripts.read(self.args.swebench_pro_repo_root, task.id)
        sandbox_factory.check(self.sandbox_spec(task))

    def sandbox_spec(self, task: TaskSpec) -> SandboxSpec:
        return self._spec(instance_of(task, self.args))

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
        meta, instance = runtime_meta or {}, instance_of(task, self.args)
        patch = patch_of(instance, model_output, meta)
        if meta.get("capture_error"):
            return _result(task, "capture_failed", error=meta["capture_error"])
        if not (patch or meta.get("validation")):
            return _result(task, "no_patch")
        scripts = Scripts.read(self.args.swebench_pro_repo_root, task.id)
        factory = sandbox_factory or backends.sandbox_factory(self.args)
        try:
            with temporary_workspace() as folder, factory(folder, self._spec(instance)) as sandbox:
                return self._grade(
                    task, Harness(sandbox, instance, scripts), patch or Patch("", [])
                )
        except (SandboxError, SandboxFileError) as error:
            return _result(task, "harness_failed", error=str(error))

    def _spec(self, instance: Instance) -> SandboxSpec:
        args = self.args
        blocked = args.swebench_pro_block_network or args.swebench_docker_network_mode == "none"
        return replace(
            container_spec(instance, args, network=not blocked),
            cpus=max(_OFFICIAL_CPUS, args.container_cpus),
            memory_mb=max(_OFFICIAL_MEMORY_MB, args.container_memory_mb or 0),
        )

    def _grade(self, task: TaskSpec, harness: Harness, patch: Patch) -> dict[str, Any]:
        try:
            applied = harness.apply(patch.text)
            passed = harness.run_tests(self.args.swebench_timeout_sec)
            result = _result(
                task, "ok", patch_applied=applied, **_verdict(harness.instance, passed)
            )
        except NoVerdict as fault:
            result = _result(task, fault.status, error=str(fault))
        if not result.get("resolved") and harness.ran_out_of_memory():
            result = _result(task, "oom_killed", error="the tests ran out of memory")
        tails = {f"swebench_{name}_tail": harness.log_tail(name) for name in ("stdout", "stderr")}
        tampered = self._tampered(patch)
        return result | tails | ({TAMPERED_KEY: tampered} if tampered else {})

    def _tampered(self, patch: Patch) -> list[str]:
        """An agent that was not shown the hidden tests edits their files in good faith."""
        seeded = self.args.swebench_pro_seed_tests
        return [path for path in patch.protected_files if seeded or is_conftest(path)]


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
