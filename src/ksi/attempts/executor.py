"""Runs attempts and their grading on this machine."""

import logging
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from ksi.attempts.grading import Grading
from ksi.attempts.jobs import AttemptJob, AttemptLost, GradeJob, works_in_memory
from ksi.attempts.session import work_on
from ksi.config.machine import raise_open_file_limit
from ksi.config.settings import GenerationConfig
from ksi.errors import RunStopped, StoreError, TransientError, WorkspaceError
from ksi.eval.forgery import Baseline
from ksi.llm.build import build_model
from ksi.llm.chat import ChatModel
from ksi.llm.settings import ModelSettings
from ksi.memory.attempts import Attempt, Grade
from ksi.models import RuntimeResult, TaskSpec
from ksi.plugins.calling import blame
from ksi.protocols import AttemptControl, Evaluator, Meter, RuntimeExecutor
from ksi.runtime.registry import needs_container
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import ChecksTasks, Reference, TaskEnvironment, defines
from ksi.tasks.registry import environment_of, source_of, wrapped_for
from ksi.tasks.starting import sandbox_spec_of
from ksi.text import describe, well_formed
from ksi.text.templates import replacing_prompts
from ksi.tokens import LLMResponse
from ksi.workspace.forks import Workspace, fork
from ksi.workspace.temporary import writing_to
from ksi.workspace.trees import Blobs
from ksi.workspace.writing import overlay

log = logging.getLogger(__name__)

TRANSIENT = (TransientError, ConnectionError)
_NO_WORKSPACE = Path(os.devnull)


class LocalExecutor:
    """Runs each job on the calling thread. Without a `model`, evaluators get that of `config`."""

    def __init__(
        self,
        config: GenerationConfig,
        runtime: RuntimeExecutor,
        evaluator: Evaluator,
        model: ChatModel | None = None,
    ) -> None:
        self.config = config
        self.runtime = runtime
        self.evaluator = evaluator
        self._baselines: dict[str, Baseline] = {}
        self._model = cache(lambda: model or build_model(ModelSettings.of(config)))
        raise_open_file_limit()
        factory = sandbox_factory(config, containers_only=needs_container(config.runtime, runtime))
        self.sandboxes = _TrackedSandboxes(factory)

    def check(self, tasks: Sequence[TaskSpec]) -> None:
        checkers = [it for it in (self.runtime, self.evaluator) if isinstance(it, ChecksTasks)]
        for task in tasks:
            environment = environment_of(task, self.config)
            environment.check(self.sandboxes)
            for component in checkers:
                component.check_task(task, environment, self.sandboxes)

    def attempt(self, job: AttemptJob, control: AttemptControl, blobs: Blobs) -> Attempt:
        runtime = self._stand_in(job) if job.stand_in else self.runtime
        attempt = None
        try:
            environment = environment_of(job.task, self.config)
            if works_in_memory(runtime):
                return work_on(job, runtime, environment, _NO_WORKSPACE, self.sandboxes, control)
            with replacing_prompts(job.prompts), fork(job.files, blobs) as workspace:
                _write_task_and_memory(workspace.path, job)
                attempt = work_on(
                    job, runtime, environment, workspace.path, self.sandboxes, control
                )
                return _with_change(attempt, workspace)
        except StoreError as error:
            raise AttemptLost(str(error), attempt) from error
        except RunStopped:
            raise
        except TRANSIENT as error:
            raise TransientError(describe(error)) from error
        except Exception as error:
            log.debug("the attempt at %s failed", job.task.id, exc_info=True)
            fault = blame("runtime", runtime, error, self.config.runtime)
            return Attempt(RuntimeResult(""), error=fault)

    def grade(self, job: GradeJob, meter: AttemptControl, blobs: Blobs) -> Grade:
        try:
            offered = {
                "sandbox_factory": self.sandboxes,
                "llm": MeteredCaller(self._model, meter, self.config),
                "baseline": partial(self._baseline, job, meter, blobs),
            }
            with replacing_prompts(job.prompts):
                environment = environment_of(job.task, self.config)
                grading = Grading(job, self.evaluator, environment, self.config, blobs, offered)
                return grading.grade()
        except RunStopped:
            raise
        except TRANSIENT as error:
            raise TransientError(describe(error)) from error
        except Exception as error:
            log.debug("grading %s failed", job.task.id, exc_info=True)
            return Grade(error=blame("evaluator", self.evaluator, error, self.config.evaluator))

    def abort(self) -> None:
        self.sandboxes.close_all()

    def _baseline(self, job: GradeJob, meter: AttemptControl, blobs: Blobs) -> Baseline:
        """A task that was not checked is graded without an agent now, and only once."""
        if known := job.baseline or self._baselines.get(job.task.id):
            return known

        def graded(trial: AttemptJob) -> Grade:
            attempt = self.attempt(trial, meter, blobs)
            return self.grade(GradeJob(job.task, job.files, attempt), meter, blobs)

        untouched, passed = AttemptJob.without_agent(job.task, job.files), {}
        if environment_of(job.task, self.config).reference():
            reference = graded(replace(untouched, stand_in="reference"))
            passed = reference.result if self.config.is_solved(reference.score) else {}
        found = Baseline.of_results(graded(untouched).result, passed)
        return self._baselines.setdefault(job.task.id, found)

    def _stand_in(self, job: AttemptJob) -> RuntimeExecutor:
        runtime = stand_in(with_reference=job.stand_in == "reference")
        return wrapped_for(source_of(job.task), runtime, self.config)


@dataclass(frozen=True)
class MeteredCaller:
    """The `llm` that an evaluator or a strategy receives. Its model is built on first use."""

    model: Callable[[], ChatModel]
    meter: Meter
    config: GenerationConfig
    supports_json_schema = True

    def call(self, system: str, user: str, **options: Any) -> LLMResponse:
        usual = {"temperature": self.config.llm_temperature, "seed": self.config.seed}
        options = {**usual, **options, "meter": self.meter}
        return self.model().call(system, user, **options)


class _TrackedSandboxes:
    """A sandbox factory that can close everything it has started."""

    def __init__(self, factory: SandboxFactory) -> None:
        self._factory = factory
        self._started = weakref.WeakValueDictionary[int, Sandbox]()

    def __call__(self, workspace: Path, spec: SandboxSpec | None = None) -> Sandbox:
        sandbox = self._factory(workspace, spec)
        self._started[id(sandbox)] = sandbox
        return sandbox

    def check(self, spec: SandboxSpec) -> None:
        self._factory.check(spec)

    def close_all(self) -> None:
        for reference in self._started.valuerefs():
            if sandbox := reference():
                sandbox.close()


def _write_task_and_memory(workspace: Path, job: AttemptJob) -> None:
    with writing_to(workspace):
        (workspace / "TASK.md").write_bytes(well_formed(job.statement).encode())
        (workspace / "MEMORY.md").write_bytes(job.seed_package.get("memory_md", "").encode())


def _with_change(attempt: Attempt, workspace: Workspace) -> Attempt:
    """Add what the agent changed. A runtime that worked in a folder of its own names it."""
    meta = dict(attempt.result.runtime_meta)
    own_folder = meta.pop("host_workspace_repo_dir", None)
    attempt = replace(attempt, result=replace(attempt.result, runtime_meta=meta))
    try:
        change, dropped = workspace.changes(Path(own_folder) if own_folder else None)
    except WorkspaceError as error:
        return replace(attempt, error=str(error))
    if dropped:
        meta["dropped_files"] = dropped
    return replace(attempt, change=change)


def stand_in(*, with_reference: bool) -> RuntimeExecutor:
    """A runtime that leaves the task untouched, or does what its reference says."""
    return cast(RuntimeExecutor, _StandIn(with_reference))


@dataclass(frozen=True)
class _StandIn:
    with_reference: bool
    keeps_deadline = True

    def check_task(
        self, task: object, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        if _needs_sandbox(environment, environment.reference() or Reference()):
            sandbox_factory.check(sandbox_spec_of(environment))

    def run_task(
        self,
        *,
        workspace: Path,
        environment: TaskEnvironment,
        sandbox_factory: SandboxFactory,
        **unused: Any,
    ) -> RuntimeResult:
        reference = (environment.reference() if self.with_reference else None) or Reference()
        overlay(reference.files, workspace / "repo")
        if _needs_sandbox(environment, reference):
            with sandbox_factory(workspace, sandbox_spec_of(environment)) as sandbox:
                if reference.act:
                    reference.act(sandbox)
        return RuntimeResult(reference.output, runtime_meta={"validation": True})


def _needs_sandbox(environment: TaskEnvironment, reference: Reference) -> bool:
    has_hooks = defines(environment, "prepare", "capture") and not environment.answer_only
    return has_hooks or bool(reference.act)
