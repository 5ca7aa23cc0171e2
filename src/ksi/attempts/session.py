"""Runs a runtime inside a task's hooks: `prepare`, `on_submit`, `capture` and the time limit."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ksi.agent.tool import SendBack
from ksi.attempts.checks import blame, checked_attempt
from ksi.attempts.deadline import Deadline, TimeIsUp
from ksi.attempts.jobs import AttemptJob
from ksi.attempts.lending import SandboxLender
from ksi.errors import InputError, PluginError
from ksi.memory.attempts import Attempt
from ksi.models import RuntimeResult, TaskSpec
from ksi.plugins.calling import Proxy, call_accepting, signature_of
from ksi.protocols import AttemptControl, RuntimeExecutor
from ksi.sandbox.base import Sandbox, SandboxFactory
from ksi.tasks.environment import TaskEnvironment, defines
from ksi.tasks.inline_folders import is_inline_folder
from ksi.tasks.registry import source_of
from ksi.text import well_formed
from ksi.workspace.files import overlay, write_file

_FILES_KEY = "workspace_solution_files"


class Session:
    """One attempt, from the first hook to the last."""

    def __init__(
        self,
        job: AttemptJob,
        environment: TaskEnvironment,
        workspace: Path,
        sandboxes: SandboxFactory,
        control: AttemptControl,
    ) -> None:
        self._job = job
        self._environment = environment
        self._workspace = workspace
        self._control = Deadline(control)
        self._lender = SandboxLender(sandboxes, workspace, environment, self._control)
        self._hooks = _HooksOnce(environment, self._lender, sandboxes)

    def run(self, runtime: RuntimeExecutor) -> Attempt:
        with closing(self._lender):
            if self._hooks_apply() and not _starts_its_sandbox(runtime):
                self._lender.prepare()
            attempt = self._turn(runtime, objections="")
            if attempt.error or not self._hooks_apply():
                return attempt
            try:
                return self._captured(self._submitted(attempt, runtime))
            except InputError as error:
                return replace(attempt, error=str(error))  # Its calls are still on the bill.

    def _hooks_apply(self) -> bool:
        """Where the work lies in an image, a runtime that starts no container has done none."""
        environment = self._environment
        if environment.answer_only or not defines(environment, "prepare", "on_submit", "capture"):
            return False
        if self._lender.has_started:
            return True
        try:
            spec = environment.sandbox_spec()
        except InputError:
            return False  # A task that a program built for its own runtime may describe no sandbox.
        return not spec.use_image_workdir and not (spec.workdir or "").startswith("/")

    def _submitted(self, attempt: Attempt, runtime: RuntimeExecutor) -> Attempt:
        """Each time that `on_submit` objects, the runtime is called again with the objection."""
        objections, is_tainted = "", False
        for _ in range(self._environment.args.max_steps):
            if not self._awaits_review(attempt):
                break
            answer = attempt.result.output
            if (send_back := self._hooks.review(answer)) is None:
                break
            is_tainted |= send_back.hidden
            objections += send_back.as_addition_to_prompt(answer)
            self._control.has_journal = False  # Its steps are those of the first call.
            self._write_task_file(objections)
            attempt = _joined(attempt, send_back, self._turn(runtime, objections), is_tainted)
        return attempt

    def _awaits_review(self, attempt: Attempt) -> bool:
        finished = attempt.result.runtime_meta.get("stop_reason", "finished") == "finished"
        left = self._control.seconds_left()
        by_agent = not (attempt.error or self._job.stand_in or self._hooks.runtime_submits)
        return by_agent and finished and (left is None or left > 0)

    def _captured(self, attempt: Attempt) -> Attempt:
        captured = self._hooks.captured()
        result = replace(attempt.result, runtime_meta=captured | attempt.result.runtime_meta)
        return replace(attempt, result=result, captured=list(captured))

    def _turn(self, runtime: RuntimeExecutor, objections: str) -> Attempt:
        job, task = self._job, self._task_for_runtime()

        def call() -> object:
            return call_accepting(
                runtime.run_task,
                generation=job.generation,
                agent_id=job.agent_id,
                task=replace(task, prompt=task.prompt + objections) if objections else task,
                agent_seed_package=job.seed_package,
                experiment_name=job.experiment_name,
                workspace=self._workspace,
                prompt=self._prompt() + objections,
                environment=self._hooks,
                sandbox_factory=self._lender,
                seed=job.seed,
                control=self._control,
            )

        try:
            returned = call() if _keeps_deadline(runtime) else self._control.enforce(call)
        except TimeIsUp:
            returned = RuntimeResult("", runtime_meta={"stop_reason": "timeout"})
        name = self._environment.args.runtime
        attempt = checked_attempt(returned, runtime, name)
        try:
            _write_returned_files(attempt.result.runtime_meta, self._workspace / "repo")
        except InputError as error:
            fault = PluginError(f"runtime_meta[{_FILES_KEY!r}]: {error}")
            return replace(attempt, error=attempt.error or blame("runtime", runtime, fault, name))
        return attempt

    def _task_for_runtime(self) -> TaskSpec:
        """The user's own folder may hold the task file, ignored secrets and a later commit."""
        task = self._job.task
        if not (named := task.metadata.get("repo_path")):
            return task
        if not (
            is_inline_folder(Path(named)) or self._environment.starting_folder() == Path(named)
        ):
            return task
        return replace(task, metadata=task.metadata | {"repo_path": str(self._workspace / "repo")})

    def _prompt(self) -> str:
        job = self._job
        builder: Callable[..., str] | None = source_of(job.task).execution_prompt_builder
        if builder is None:
            return job.statement
        has_memory = bool(job.seed_package.get("memory_md"))
        return builder(job.task, has_memory=has_memory, generation=job.generation)

    def _write_task_file(self, objections: str) -> None:
        text = well_formed(self._job.statement + objections)
        write_file(self._workspace, "TASK.md", text.encode())


class _HooksOnce(Proxy):
    """The `environment` that a runtime receives. A hook that it calls itself still runs once."""

    _target: TaskEnvironment

    def __init__(
        self, environment: TaskEnvironment, lender: SandboxLender, sandboxes: SandboxFactory
    ) -> None:
        super().__init__(
            environment, _lender=lender, _sandboxes=sandboxes, _captured=None, runtime_submits=False
        )

    def prepare(self, sandbox: Sandbox) -> None:
        if not self._lender.has_started:
            self._target.prepare(sandbox)

    def on_submit(
        self, sandbox: Sandbox, answer: str, sandbox_factory: SandboxFactory
    ) -> SendBack | None:
        self.runtime_submits = True
        return self.review(answer)

    def capture(self, sandbox: Sandbox) -> dict[str, Any]:
        if not self._lender.has_started:
            self._captured = self._target.capture(sandbox)
        may_be_sent_back = defines(self._target, "on_submit") and not self.runtime_submits
        return {} if may_be_sent_back else self.captured()

    def review(self, answer: str) -> SendBack | None:
        return self._target.on_submit(self._lender.sandbox, answer, self._sandboxes)

    def captured(self) -> dict[str, Any]:
        if self._captured is None:
            self._captured = self._target.capture(self._lender.sandbox)
        return dict(self._captured)


def _write_returned_files(meta: dict[str, Any], repo: Path) -> None:
    """A runtime may return the agent's files as text. A folder that it names comes first."""
    files, own_folder = meta.get(_FILES_KEY), meta.get("host_workspace_repo_dir")
    if not files or (own_folder and Path(own_folder).is_dir()):
        return
    if not isinstance(files, dict) or not all(isinstance(it, str) for it in files.values()):
        raise InputError("it must be {relative path: text}")
    overlay(files, repo)
    meta.pop("host_workspace_repo_dir", None)


def _starts_its_sandbox(runtime: RuntimeExecutor) -> bool:
    """Such a runtime may want mounts of its own, so `prepare` waits for its sandbox."""
    named = signature_of(runtime.run_task).parameters
    return "sandbox_factory" in named or "environment" in named


def _keeps_deadline(runtime: RuntimeExecutor) -> bool:
    return getattr(runtime, "keeps_deadline", False) is True


def _joined(first: Attempt, send_back: SendBack, second: Attempt, is_tainted: bool) -> Attempt:
    before, after = first.result, second.result
    later = [{"type": "send_back", "text": send_back.message}, *after.tool_trace]
    steps = [*before.tool_trace, *({**it, "tainted": True} if is_tainted else it for it in later)]
    result = replace(
        after,
        tool_trace=steps,
        runtime_meta=before.runtime_meta | after.runtime_meta,
        token_usage=before.token_usage + after.token_usage,
        usage=[*before.usage, *after.usage],
    )
    return replace(second, result=result)
