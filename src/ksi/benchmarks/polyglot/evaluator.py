"""Grades the editable files of an attempt with the exercise's hidden tests."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ksi.benchmarks.polyglot.exercise import Exercise
from ksi.benchmarks.polyglot.harness import MAX_SOLUTION_BYTES, SETUP_FAULTS, Harness, Outcome
from ksi.config.settings import GenerationConfig
from ksi.eval.score import score_from_eval_results
from ksi.models import TaskSpec
from ksi.sandbox import backends
from ksi.sandbox.base import SandboxFactory
from ksi.tasks.environment import TaskEnvironment
from ksi.text import clip

UNSCORED = ("timeout", "no_solution", "setup_failed")
_KEPT_OUTPUT_CHARS = 8_000


class PolyglotHarnessEvaluator:
    """Scores 1.0 if the test command succeeds and at least one test ran, else 0.0.

    `docker_image` and `timeout_sec` override the run's options, or those in `args`.
    """

    def __init__(
        self,
        *,
        docker_image: str | None = None,
        timeout_sec: float | None = None,
        args: Namespace | None = None,
    ) -> None:
        given = {"polyglot_docker_image": docker_image, "polyglot_timeout_sec": timeout_sec}
        self._overrides = {name: value for name, value in given.items() if value is not None}
        self._args = args

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        """Raise a `KsiError` if the tests could not run here, as this evaluator is set up."""
        harness = self._harness(task, environment)
        if harness.spec() != environment.sandbox_spec():
            harness.check(sandbox_factory)

    def evaluate(
        self,
        *,
        task: TaskSpec,
        model_output: str,
        runtime_meta: Mapping[str, Any] | None = None,
        sandbox_factory: SandboxFactory | None = None,
        environment: TaskEnvironment | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Grade the editable files in the folder `runtime_meta["host_workspace_repo_dir"]`."""
        harness, meta = self._harness(task, environment), runtime_meta or {}
        result = {"instance_id": task.id, "language": harness.exercise.language}
        solution = _solution(harness.exercise, meta)
        if solution is None:
            return result | _unscored("no_solution", "the attempt changed no editable file")
        try:
            factory = sandbox_factory or backends.sandbox_factory(harness.args)
            outcome = harness.test(solution, factory)
        except SETUP_FAULTS as error:
            return result | _unscored("setup_failed", str(error))
        return {
            **result,
            **_verdict(outcome, harness.args.polyglot_timeout_sec),
            "tries": meta.get("polyglot_tries", 1),
            "exit_code": outcome.exit_code,
            "tests_passed": outcome.passed,
            "tests_failed": outcome.failed,
            "test_stdout_tail": clip(outcome.output, _KEPT_OUTPUT_CHARS),
        }

    def _harness(self, task: TaskSpec, environment: TaskEnvironment | None) -> Harness:
        args = self._args or (environment.args if environment else GenerationConfig().to_args())
        return Harness(Exercise.of(task), Namespace(**vars(args) | self._overrides))


def build(args: Namespace) -> PolyglotHarnessEvaluator:
    return PolyglotHarnessEvaluator(args=args)


def score(eval_result: Mapping[str, Any], *, task: TaskSpec) -> float | None:
    return None if eval_result.get("status") in UNSCORED else score_from_eval_results(eval_result)


def _solution(exercise: Exercise, meta: Mapping[str, Any]) -> dict[str, bytes] | None:
    if not meta.get("host_workspace_repo_dir"):
        return None
    repo = Path(meta["host_workspace_repo_dir"]).resolve()
    solution = {path: _read(repo, path) for path in exercise.starter_code}
    if meta.get("validation"):
        # Some references add a class or a dependency, which an agent may not.
        extra = (path for path in exercise.reference_solution if (repo / path).exists())
        return solution | {path: _read(repo, path) for path in extra}
    return None if exercise.is_untouched(solution) or not repo.is_dir() else solution


def _read(repo: Path, path: str) -> bytes:
    """A file that is gone, too large or outside `repo` counts as empty."""
    file = repo / path
    usable = file.is_file() and file.resolve().is_relative_to(repo)
    return file.read_bytes() if usable and file.stat().st_size <= MAX_SOLUTION_BYTES else b""


def _verdict(outcome: Outcome, timeout_sec: float) -> dict[str, Any]:
    if outcome.timed_out:
        return _unscored("timeout", f"the tests gave no verdict in {timeout_sec:g} s")
    return {
        "status": "ok",
        "resolved": outcome.resolved,
        "native_score": float(outcome.resolved),
        "feedback": outcome.summary,
    }


def _unscored(status: str, error: str) -> dict[str, Any]:
    return {"status": status, "native_score": None, "error": error}
