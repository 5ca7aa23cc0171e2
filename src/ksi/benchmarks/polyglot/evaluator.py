"""Runs an exercise's hidden tests in a fresh sandbox, on nothing but the editable files."""

import logging
import re
import tempfile
import threading
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from shlex import join, quote
from typing import Any, Self

from ksi.benchmarks.polyglot import OPTIONS
from ksi.benchmarks.polyglot.languages import LANGUAGES, find_toolchain
from ksi.benchmarks.polyglot.loader import Exercise
from ksi.config.machine import cache_folder, usable_cores
from ksi.config.settings import GenerationConfig
from ksi.errors import KsiError, SandboxError, SandboxFileError, SandboxUnavailable
from ksi.eval.reports import without_colour
from ksi.eval.score import score_from_eval_results
from ksi.models import TaskSpec
from ksi.sandbox import backends
from ksi.sandbox.backends import ENGINES
from ksi.sandbox.base import Mount, Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.text import clip, digest
from ksi.workspace.temporary import temporary_workspace
from ksi.workspace.writing import write_file

log = logging.getLogger(__name__)

MAX_SOLUTION_BYTES = 1024**2
_MAX_OUTPUT_BYTES = 1024**2
_SETUP_TIMEOUT_SEC = 900.0
_IMAGE_FOLDER = Path(__file__).with_name("image")
_TIMING = re.compile(r" in \d+\.\d+s\b| \(\d+(\.\d+ ?s| ms)\)")
# With more builds than cores, a time limit would measure the queue.
_CORES = threading.BoundedSemaphore(usable_cores())
_PREBUILDING = threading.Lock()
UNSCORED = ("timeout", "no_solution", "setup_failed")
_KEPT_OUTPUT_CHARS = 8_000


class ToolchainError(KsiError, RuntimeError):
    """A compiler or a library that the tests need is missing."""


SETUP_FAULTS = (ToolchainError, SandboxError, SandboxFileError)


@dataclass(frozen=True)
class Settings:
    """The options of a run that bear on Polyglot."""

    tries: int
    feedback_lines: int
    timeout_sec: float
    image: str | None
    cache_dir: str | None
    sandbox: str

    @classmethod
    def of(cls, args: Namespace | None) -> Self:
        """Read the settings from a run's options. Those that it lacks take their defaults."""
        given = {it.name: it.default for it in OPTIONS} | (vars(args) if args else {})
        return cls(
            tries=given["polyglot_test_feedback_tries"],
            feedback_lines=given["polyglot_test_feedback_max_lines"],
            timeout_sec=given["polyglot_timeout_sec"],
            image=given["polyglot_docker_image"] or given.get("container_image"),
            cache_dir=given["polyglot_cache_dir"],
            sandbox=given.get("sandbox", "auto"),
        )


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    timed_out: bool
    passed: int
    failed: int
    output: str

    @property
    def resolved(self) -> bool:
        return self.exit_code == 0 and self.passed > 0 and not self.failed

    @property
    def summary(self) -> str:
        """What happened, with nothing of the tests but their number."""
        if self.timed_out:
            return "The tests ran out of time."
        if not self.passed + self.failed:
            return "No test ran: the code did not build or load, or it ended before a report."
        ending = "" if self.failed or self.resolved else " The test command failed all the same."
        return f"{self.passed} tests passed and {self.failed} failed.{ending}"


class ExerciseRunner:
    """Sets up one exercise's toolchain in a sandbox, and runs its tests there."""

    def __init__(self, exercise: Exercise, settings: Settings) -> None:
        self.exercise = exercise
        self.settings = settings
        self._language = LANGUAGES[exercise.language]
        self._cache = Path(settings.cache_dir or cache_folder() / "polyglot").resolve()
        self._image = settings.image
        self._in_image = bool(settings.image) or settings.sandbox in ENGINES

    def spec(self) -> SandboxSpec:
        """A sandbox with the toolchain. Nothing in it tells of the tests or the reference."""
        shown = [self._cache / "prebuilt"] if self._language.prebuild else []
        spec = SandboxSpec(env=self._language.env)
        if self._in_image:
            spec = replace(spec, image=self._image, dockerfile=str(_IMAGE_FOLDER / "Dockerfile"))
        else:
            toolchain = find_toolchain(self.exercise.language)
            shown += toolchain.paths
            shown += [self._cache / self._language.library] if self._language.library else []
            env = {**spec.env, **toolchain.env, "POLYGLOT_LIBRARIES": str(self._cache)}
            spec = replace(spec, env=env)
        if self.settings.sandbox == "local":
            return spec
        return replace(spec, mounts=tuple(Mount(str(it), str(it)) for it in shown if it.exists()))

    def check(self, factory: SandboxFactory) -> None:
        """Try the toolchain where the tests will run, and prebuild what all exercises share."""
        try:
            with self._sandbox({}, factory) as (sandbox, prebuilt), _PREBUILDING:
                if self._language.prebuild and not prebuilt.exists():
                    self._prebuild(sandbox, prebuilt)
        except ToolchainError as error:
            raise SandboxUnavailable(str(error)) from error

    def set_up(self, sandbox: Sandbox) -> Path:
        """Make the toolchain usable in a sandbox. Returns the folder of its prebuilt code."""
        language = self._language
        version = self._script(sandbox, language.version, language.install)
        inputs = map(self.exercise.test_files.get, language.prebuild_inputs)
        key = digest(self._image, version, language.prebuild, *inputs)[:16]
        prebuilt = self._cache / "prebuilt" / f"{self.exercise.language}-{key}"
        self._script(
            sandbox, f"PREBUILT={quote(str(prebuilt))}\n{language.setup}", language.install
        )
        return prebuilt

    def test(self, solution: Mapping[str, bytes], factory: SandboxFactory) -> Outcome:
        """Raises one of `SETUP_FAULTS` if the tests could not be started."""
        command = self.exercise.test_command.strip() or self._language.command
        with self._sandbox(solution, factory) as (sandbox, prebuilt), _CORES:
            result = sandbox.run(
                f"exec 2>&1; export PREBUILT={quote(str(prebuilt))}\n"
                f"{self._language.preamble}\n{command}",
                timeout_sec=self.settings.timeout_sec,
                max_output_bytes=_MAX_OUTPUT_BYTES,
            )
        output = without_colour(result.output)
        passed, failed = self._language.count(output)
        lines = _TIMING.sub("", output).replace(f"{sandbox.workdir}/", "").splitlines()
        telling = [it for it in lines if it.strip() and not re.match(self._language.noise, it)]
        return Outcome(result.exit_code, result.timed_out, passed, failed, "\n".join(telling))

    @contextmanager
    def _sandbox(
        self, solution: Mapping[str, bytes], factory: SandboxFactory
    ) -> Iterator[tuple[Sandbox, Path]]:
        # CMake takes the names of the source files from the folder's.
        folder = f"tests/{self.exercise.exercise_name}"
        spec = replace(self.spec(), workdir=folder)
        factory.check(spec)
        with temporary_workspace() as workspace:
            for path, content in {**self._pristine_files(), **solution}.items():
                write_file(workspace, f"{folder}/{path}", content)
            with factory(workspace, spec) as sandbox:
                prebuilt = self.set_up(sandbox)
                self._script(sandbox, self._language.needs, self._fetch_command())
                yield sandbox, prebuilt

    def _pristine_files(self) -> dict[str, bytes]:
        tests, marker = self.exercise.test_files, self._language.skip_marker
        if marker:
            tests = {path: re.sub(*marker, text) for path, text in tests.items()}
        texts = self.exercise.build_files | self.exercise.starter_code | tests
        return {path: text.encode() for path, text in texts.items()}

    def _fetch_command(self) -> str:
        if not self._language.library:
            return self._language.install
        script = _IMAGE_FOLDER / "install.sh"
        return join(["sh", str(script), str(self._cache), self.exercise.language])

    def _script(self, sandbox: Sandbox, script: str, remedy: str) -> str:
        result = sandbox.run(f"set -e\n{script}", timeout_sec=_SETUP_TIMEOUT_SEC)
        if result.exit_code == 0:
            return result.stdout
        place, advice = "this machine", f"Run: {remedy}"
        if self._in_image:
            place, advice = "the image", f"Build one from {_IMAGE_FOLDER / 'Dockerfile'}"
        raise ToolchainError(
            f"The {self.exercise.language} exercise {self.exercise.exercise_name} needs something "
            f"that {place} lacks:\n{clip(result.stderr or result.stdout, 600).strip()}\n{advice}"
        )

    def _prebuild(self, sandbox: Sandbox, prebuilt: Path) -> None:
        """Only `check` writes the cache, from a sandbox that has never held a solution."""
        log.info("Prebuilding what the %s exercises share, once", self.exercise.language)
        out = f"{sandbox.workspace}/prebuilt"
        script = f'OUT={quote(out)}; mkdir "$OUT"\n{self._language.prebuild}'
        self._script(sandbox, script, self._language.install)
        try:
            prebuilt.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=prebuilt.parent) as holder:
                sandbox.copy_out(out, Path(holder, "new"))
                with suppress(OSError):  # Another run was quicker.
                    Path(holder, "new").rename(prebuilt)
        except OSError as error:
            raise ToolchainError(
                f"Cannot write to {prebuilt.parent}: {error}. Pass another --polyglot-cache-dir."
            ) from error


class PolyglotHarnessEvaluator:
    """Scores 1.0 if the test command succeeds and at least one test ran, else 0.0.

    Args:
        docker_image: The image to test in, in place of the run's.
        timeout_sec: The time to build and run the tests, in place of the run's.
        settings: What `build` read from the options. By default, those of the run that calls it.
        sandbox_factory: Starts the sandbox when `evaluate` is called outside a run.
    """

    def __init__(
        self,
        *,
        docker_image: str | None = None,
        timeout_sec: float | None = None,
        settings: Settings | None = None,
        sandbox_factory: SandboxFactory | None = None,
    ) -> None:
        given = {"image": docker_image, "timeout_sec": timeout_sec}
        self._overrides: dict[str, Any] = {
            name: value for name, value in given.items() if value is not None
        }
        self._settings = settings
        self._sandbox_factory = sandbox_factory

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        """Raise a `KsiError` if the tests could not run here, as this evaluator is set up."""
        runner = self._runner(task, environment)
        if runner.spec() != environment.sandbox_spec():
            runner.check(sandbox_factory)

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
        runner, meta = self._runner(task, environment), runtime_meta or {}
        result = {"instance_id": task.id, "language": runner.exercise.language}
        solution = _solution(runner.exercise, meta)
        if solution is None:
            return result | _unscored("no_solution", "the attempt changed no editable file")
        try:
            factory = sandbox_factory or self._sandbox_factory or backends.sandbox_factory()
            outcome = runner.test(solution, factory)
        except SETUP_FAULTS as error:
            return result | _unscored("setup_failed", str(error))
        return {
            **result,
            **_verdict(outcome, runner.settings.timeout_sec),
            "tries": meta.get("polyglot_tries", 1),
            "exit_code": outcome.exit_code,
            "tests_passed": outcome.passed,
            "tests_failed": outcome.failed,
            "test_stdout_tail": clip(outcome.output, _KEPT_OUTPUT_CHARS),
        }

    def _runner(self, task: TaskSpec, environment: TaskEnvironment | None) -> ExerciseRunner:
        settings = self._settings or Settings.of(environment.args if environment else None)
        return ExerciseRunner(Exercise.of(task), replace(settings, **self._overrides))


def build(args: Namespace) -> PolyglotHarnessEvaluator:
    return PolyglotHarnessEvaluator(
        settings=Settings.of(args),
        sandbox_factory=backends.sandbox_factory(GenerationConfig.from_args(args)),
    )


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
