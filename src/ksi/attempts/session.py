"""Runs a runtime inside a task's hooks: `prepare`, `on_submit`, `capture` and the time limit.

Of what the runtime returns, the sound parts are kept, and its mistakes are named.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from ksi.agent.loop import MAX_TOOL_OUTPUT_CHARS
from ksi.agent.tool import SendBack
from ksi.attempts.jobs import AttemptJob
from ksi.attempts.lending import Deadline, SandboxLender, TimeIsUp
from ksi.errors import InputError, PluginError
from ksi.memory.attempts import Attempt
from ksi.models import PROMPTS_KEY, RuntimeResult, TaskSpec
from ksi.plugins.calling import as_json, blame, call_accepting, signature_of
from ksi.protocols import AttemptControl, RuntimeExecutor
from ksi.runtime.sessions import AgentSession, AttemptContext, ResumableRuntime
from ksi.sandbox.base import Sandbox, SandboxFactory
from ksi.tasks.environment import TaskEnvironment, defines
from ksi.tasks.registry import source_of
from ksi.tasks.starting import is_inline_folder
from ksi.text import clip, well_formed, without_attachments, without_lines_of
from ksi.tokens import TokenUsage
from ksi.transcripts.messages import are_messages, read_messages, read_usage
from ksi.transcripts.transcript import Transcript
from ksi.workspace.writing import overlay, write_file

_FILES_KEY = "workspace_solution_files"


def work_on(
    job: AttemptJob,
    runtime: RuntimeExecutor,
    environment: TaskEnvironment,
    workspace: Path,
    sandboxes: SandboxFactory,
    control: AttemptControl,
) -> Attempt:
    """Prepare the task, let the agent work until `on_submit` accepts, and capture the outcome.

    `runtime` works in `workspace` under `control`, with sandboxes that `sandboxes` starts.
    """
    deadline = Deadline(control)
    with closing(SandboxLender(sandboxes, workspace, environment, deadline)) as lender:
        context = AttemptContext(
            workspace, _prompt(job), environment, lender, job.seed, deadline, job.seed_package
        )
        if _hooks_apply(environment, lender) and not _starts_its_sandbox(runtime):
            lender.prepare()
        with _open_session(runtime, job, context, deadline) as session:
            attempt = _checked(session.start(), runtime, context)
            if attempt.error or not _hooks_apply(environment, lender):
                return attempt
            for _ in range(0 if job.stand_in else environment.args.max_steps):
                if not _is_submitted(attempt, control):
                    break
                answer = attempt.result.output
                try:
                    send_back = environment.on_submit(lender.sandbox, answer, sandboxes)
                    if send_back is None:
                        break
                    turn = _checked(session.resume(send_back, answer), runtime, context)
                except InputError as error:
                    return replace(attempt, error=str(error))  # Its calls are still on the bill.
                attempt = _joined(attempt, send_back, turn)
        return _with_capture(attempt, environment, lender.sandbox)


class _PluginSession:
    """Adapts `run_task`, which cannot resume: it is called anew, with the objections so far."""

    def __init__(
        self, runtime: RuntimeExecutor, job: AttemptJob, context: AttemptContext, deadline: Deadline
    ) -> None:
        self._runtime = runtime
        self._job = job
        self._context = context
        self._deadline = deadline
        self._objections = ""

    def start(self) -> RuntimeResult | str:
        if getattr(self._runtime, "keeps_deadline", False) is True:
            return self._run_task()
        try:
            return self._deadline.enforce(self._run_task)
        except TimeIsUp:
            return RuntimeResult("", runtime_meta={"stop_reason": "timeout"})

    def resume(self, send_back: SendBack, answer: str) -> RuntimeResult | str:
        self._objections += send_back.as_addition_to_prompt(answer)
        self._deadline.has_journal = False  # Its steps are those of the first call.
        statement = well_formed(self._job.statement + self._objections)
        write_file(self._context.workspace, "TASK.md", statement.encode())
        return self.start()

    def _run_task(self) -> RuntimeResult | str:
        job, context, objections = self._job, self._context, self._objections
        task = _with_own_folder(job.task, context)
        return call_accepting(
            self._runtime.run_task,
            generation=job.generation,
            agent_id=job.agent_id,
            task=replace(task, prompt=task.prompt + objections) if objections else task,
            agent_seed_package=job.seed_package,
            experiment_name=job.experiment_name,
            workspace=context.workspace,
            prompt=context.prompt + objections,
            environment=context.environment,
            sandbox_factory=context.sandbox_factory,
            seed=job.seed,
            control=context.control,
        )


def _open_session(
    runtime: RuntimeExecutor, job: AttemptJob, context: AttemptContext, deadline: Deadline
) -> AbstractContextManager[AgentSession]:
    """A subclass of a built-in runtime that has its own `run_task` counts as a plugin."""
    run_task = getattr(runtime.run_task, "__func__", None)
    if isinstance(runtime, ResumableRuntime) and run_task is ResumableRuntime.run_task:
        return runtime.open_session(context)
    return nullcontext(_PluginSession(runtime, job, context, deadline))


def _prompt(job: AttemptJob) -> str:
    builder: Callable[..., str] | None = source_of(job.task).execution_prompt_builder
    if builder is None:
        return job.statement
    has_memory = bool(job.seed_package.get("memory_md"))
    return builder(job.task, has_memory=has_memory, generation=job.generation)


def _with_own_folder(task: TaskSpec, context: AttemptContext) -> TaskSpec:
    """Point `repo_path` at the attempt's copy of the starting files.

    The user's own folder may hold the task file, ignored secrets and a later commit.
    """
    if not (named := task.metadata.get("repo_path")):
        return task
    if not (is_inline_folder(Path(named)) or context.environment.starting_folder() == Path(named)):
        return task
    return replace(task, metadata=task.metadata | {"repo_path": str(context.workspace / "repo")})


def _hooks_apply(environment: TaskEnvironment, lender: SandboxLender) -> bool:
    """Where the work lies in an image, a runtime that starts no container has done none."""
    if environment.answer_only or not defines(environment, "prepare", "on_submit", "capture"):
        return False
    if lender.has_started:
        return True
    try:
        spec = environment.sandbox_spec()
    except InputError:
        return False  # A task that a program built for its own runtime may describe no sandbox.
    return not spec.use_image_workdir and not (spec.workdir or "").startswith("/")


def _starts_its_sandbox(runtime: RuntimeExecutor) -> bool:
    """Such a runtime may want mounts of its own, so `prepare` waits for its sandbox."""
    named = signature_of(runtime.run_task).parameters
    return "sandbox_factory" in named or "environment" in named


def _is_submitted(attempt: Attempt, control: AttemptControl) -> bool:
    """Whether the agent gave a final message, with time left to be sent back."""
    finished = attempt.result.runtime_meta.get("stop_reason", "finished") == "finished"
    left = control.seconds_left()
    return finished and not attempt.error and (left is None or left > 0)


def _checked(returned: object, runtime: RuntimeExecutor, context: AttemptContext) -> Attempt:
    name = context.environment.args.runtime
    attempt = checked_attempt(returned, runtime, name, memory=context.memory)
    try:
        _write_returned_files(attempt.result.runtime_meta, context.workspace / "repo")
    except InputError as error:
        fault = PluginError(f"runtime_meta[{_FILES_KEY!r}]: {error}")
        return replace(attempt, error=attempt.error or blame("runtime", runtime, fault, name))
    return attempt


def _write_returned_files(meta: dict[str, Any], repo: Path) -> None:
    """A runtime may return the agent's files as text. A folder that it names comes first."""
    files, own_folder = meta.get(_FILES_KEY), meta.get("host_workspace_repo_dir")
    if not files or (own_folder and Path(own_folder).is_dir()):
        return
    if not isinstance(files, dict) or not all(isinstance(it, str) for it in files.values()):
        raise InputError("it must be {relative path: text}")
    overlay(files, repo)
    meta.pop("host_workspace_repo_dir", None)


def _joined(first: Attempt, send_back: SendBack, second: Attempt) -> Attempt:
    before, after = first.result, second.result
    transcript = Transcript(steps=list(before.tool_trace))
    message = well_formed(clip(send_back.message, MAX_TOOL_OUTPUT_CHARS))
    transcript.add_send_back(message, after.tool_trace, hidden=send_back.hidden)
    result = replace(
        after,
        tool_trace=transcript.steps,
        runtime_meta=before.runtime_meta | after.runtime_meta,
        token_usage=before.token_usage + after.token_usage,
        usage=[*before.usage, *after.usage],
    )
    return replace(second, result=result)


def _with_capture(attempt: Attempt, environment: TaskEnvironment, sandbox: Sandbox) -> Attempt:
    try:
        captured = dict(environment.capture(sandbox))
    except InputError as error:
        return replace(attempt, error=str(error))
    result = replace(attempt.result, runtime_meta=captured | attempt.result.runtime_meta)
    return replace(attempt, result=result, captured=list(captured))


def checked_attempt(
    returned: object, runtime: RuntimeExecutor, name: str = "", *, memory: str = ""
) -> Attempt:
    """Keep what is sound of a runtime's result, since it was paid for, and name what is not.

    The kept result's `usage` is a list of charges, one for each model call that it reported.
    Its prompts are kept without the `memory` that the runtime was given.
    """
    result = RuntimeResult(returned) if isinstance(returned, str) else returned
    if not isinstance(result, RuntimeResult):
        raise PluginError(f"it returned {type(result).__name__}; expected str or RuntimeResult")
    kept = RuntimeResult(str(result.output or ""))
    try:
        kept.usage = read_usage(result.token_usage if result.usage is None else result.usage)
        kept.token_usage = sum((charge.usage for charge in kept.usage), TokenUsage())
        transcripts = _transcripts(result)
        steps = as_json(_steps_of(transcripts), "tool_trace")
        kept.tool_trace = [_of_type(step, dict, "a step") for step in steps]
        meta = _of_type(result.runtime_meta, dict, "runtime_meta")
        kept.runtime_meta = as_json(meta, "runtime_meta")
        prompts = [it for key, each in transcripts.items() for it in _prompts(each, memory, key)]
        if prompts:
            kept.runtime_meta[PROMPTS_KEY] = prompts
    except InputError as error:
        return Attempt(kept, error=blame("runtime", runtime, PluginError(error), name))
    return Attempt(kept, error=str(result.error) if result.error else None)


def _prompts(transcript: Transcript, memory: str, step: str) -> list[dict[str, str]]:
    """Return what the model was told before its first reply, less the memory that KSI served."""
    texts = {"system": transcript.system, "user": transcript.prompt}
    return [
        {"role": role, "text": text, "step": step}
        for role, parts in texts.items()
        if parts and (text := without_lines_of(memory, without_attachments("\n\n".join(parts))))
    ]


def _transcripts(result: RuntimeResult) -> dict[str, Transcript]:
    """Return the transcript of each named step of an application, after that of the rest as "".

    Chat messages become steps, also where they were given as the `tool_trace`.
    """
    given = _of_type(result.tool_trace, list, "tool_trace")
    traced = read_messages(given) if are_messages(given) else Transcript(steps=given)
    messages = result.messages or ()
    if isinstance(messages, Mapping) and "role" not in messages:
        named = {str(name): _read_step(each) for name, each in messages.items()}
        return {"": traced} | named
    said = read_messages(messages)
    parts = traced.system + said.system, traced.prompt + said.prompt, traced.steps + said.steps
    return {"": Transcript(*parts)}


def _read_step(given: Any) -> Transcript:
    """A text alone is what the step replied."""
    is_reply = isinstance(given, str)
    return read_messages([{"role": "assistant", "content": given}] if is_reply else given)


def _steps_of(transcripts: Mapping[str, Transcript]) -> list[Any]:
    return [
        entry | {"step": name} if name else entry
        for name, transcript in transcripts.items()
        for entry in transcript.steps
    ]


def _of_type(value: Any, expected: type, what: str) -> Any:
    if not isinstance(value, expected):
        raise PluginError(f"{what} is {type(value).__name__}; expected {expected.__name__}")
    return value
