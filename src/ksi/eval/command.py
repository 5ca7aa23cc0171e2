"""Grades an attempt by running its task's shell command in a sandbox."""

import logging
import math
import os
import shlex
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ksi.config.machine import awake_time
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, SandboxError, SandboxFileError
from ksi.eval.diagnosis import obstacle_to_starting
from ksi.eval.forgery import OBSERVED_KEY, SCORE_FILE, Baseline, Observation, Suspects
from ksi.eval.reports import Report, failed_tests, fails_only, feedback_from, read_report
from ksi.eval.score import without_rounding_error
from ksi.files.inputs import decode_text, normalize_keys, parse_json
from ksi.models import RETRY_KEY, TAMPERED_KEY, TaskSpec
from ksi.sandbox import backends
from ksi.sandbox.base import CommandResult, Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.starting import sandbox_spec_of
from ksi.text import well_formed
from ksi.text.redaction import without_values
from ksi.workspace.temporary import temporary_workspace
from ksi.workspace.writing import copy_folder, overlay, write_file

__all__ = ["CommandEvaluator"]

log = logging.getLogger(__name__)

MAX_SCORE_BYTES = 1024**2
MAX_SHOWN_CHARS = 4000
_ANSWER_FILE = "answer.txt"
_HOUSEKEEPING_SEC = 60.0
_VARIABLES_FILE = "variables.sh"
_MAX_READ_BYTES = 2 * 1024**2
_WELL_IN_TIME = 2 / 3
_REASON_KEY, _WARNING_KEY = "reason", "warning"
_NOT_THE_GRADERS = f"Its grader is not known to write the {SCORE_FILE}, which was ignored."


class CommandEvaluator:
    """Runs `metadata["eval_command"]` in a copy of the agent's files: exit 0 scores 1.0, else 0.0.

    A `score.json` that the command writes overrides that. The file named by `$KSI_ANSWER_FILE`
    holds the agent's final message. `config` chooses the sandbox when a call brings no factory.
    """

    def __init__(
        self, default_timeout_sec: float = 300.0, *, config: GenerationConfig | None = None
    ) -> None:
        self.default_timeout_sec = default_timeout_sec
        self._config = config or GenerationConfig()

    def has_command(self, task: TaskSpec) -> bool:
        return bool(_command_of(task))

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        """Raise a `KsiError` if the task's command could not be run here."""
        if _command_of(task):
            self._timeout_of(task)
            _host_variables(task)
            sandbox_factory.check(sandbox_spec_of(environment))
        elif task.metadata.get("rubric") or self._config.options.get("judge_rubric"):
            raise InputError(
                f"task {task.id!r} has a rubric and no command: pass --evaluator judge"
            )

    def evaluate(
        self,
        *,
        task: TaskSpec,
        model_output: str,
        runtime_meta: Mapping[str, Any] | None = None,
        sandbox_factory: SandboxFactory | None = None,
        environment: TaskEnvironment | None = None,
        changed_files: Collection[str] = (),
        baseline: Callable[[], Baseline] = Baseline,
        fresh_copy: Callable[[Collection[str]], AbstractContextManager[Path]] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Grade the folder `runtime_meta["host_workspace_repo_dir"]`.

        With a `sandbox_factory`, a folder `WORKSPACE/repo` is taken to be disposable, and the
        command runs in it. Any other folder is copied first. `changed_files` are the agent's,
        `baseline()` tells what the command does without an agent, and `fresh_copy(paths)` gives
        another such folder, with the agent's changes to these paths undone.
        """
        if not _command_of(task):
            return {"instance_id": task.id, "status": "no_eval_command", "native_score": None}
        folder = (runtime_meta or {}).get("host_workspace_repo_dir")
        if not folder or not Path(folder).is_dir():
            return _unscored(task, "no_workspace", "there is no folder of the agent's files")
        spec = sandbox_spec_of(environment) if environment else SandboxSpec()
        hidden = task.metadata.get("eval_hidden_files") or {}
        factory = sandbox_factory or backends.sandbox_factory(self._config)

        @contextmanager
        def ready(repo: Path) -> Iterator[tuple[_Grading, Sandbox]]:
            overlay(hidden, repo)
            _write_inputs(repo.parent, task, model_output or "")
            with factory(repo.parent, spec) as sandbox:
                yield _Grading(task, repo, self._timeout_of(task)), sandbox

        @contextmanager
        def rerun(
            *, without: Collection[str] = (), rewritten: Mapping[str, str] | None = None
        ) -> Iterator[tuple[CommandResult, Path]]:
            copy = (
                fresh_copy(without) if fresh_copy else _disposable(Path(folder), is_already=False)
            )
            with copy as repo:
                overlay(rewritten or {}, repo)
                with ready(repo) as (grading, sandbox):
                    result = grading.run(sandbox)
                yield result, repo

        try:
            with (
                _disposable(Path(folder), is_already=bool(sandbox_factory)) as repo,
                ready(repo) as (grading, sandbox),
            ):
                command, changed = _command_of(task), set(changed_files) - hidden.keys()
                if (runtime_meta or {}).get("validation") is True:
                    suspects = Suspects(command, repo, (), Baseline, rerun)
                    return grading.observe(sandbox, suspects, is_untouched=not changed)
                has_reference = bool(environment and environment.reference())
                suspects = Suspects(
                    command, repo, changed, baseline, rerun, has_reference=has_reference
                )
                return grading.judge(sandbox, suspects, baseline)
        except (SandboxError, OSError) as error:
            return _unscored(task, "eval_spawn_failed", str(error)) | {RETRY_KEY: True}

    def _timeout_of(self, task: TaskSpec) -> float:
        given = task.metadata.get("eval_timeout_sec")
        timeout = self.default_timeout_sec if given is None else given
        if not (_is_number(timeout) and 0 < timeout < math.inf):
            raise InputError(
                f"task {task.id!r}: eval_timeout_sec must be a positive number, got {timeout!r}"
            )
        return float(timeout)


def build(args: Namespace) -> CommandEvaluator:
    """Build the evaluator from a run's options."""
    return CommandEvaluator(config=GenerationConfig.from_args(args))


@contextmanager
def _disposable(folder: Path, *, is_already: bool) -> Iterator[Path]:
    if is_already and folder.name == "repo":
        yield folder
        return
    with temporary_workspace() as workspace:
        copy_folder(folder.resolve(), workspace / "repo")
        yield workspace / "repo"


@dataclass(frozen=True)
class _Grading:
    task: TaskSpec
    repo: Path
    timeout_sec: float

    def judge(
        self, sandbox: Sandbox, suspects: Suspects, baseline: Callable[[], Baseline]
    ) -> dict[str, Any]:
        """Grade an agent's work, and compare a doubtful pass with what the task's check saw."""
        result = self.run(sandbox)
        details = _details(self.task, result)
        result, report = self._without_known_failures(result)
        if result.timed_out:
            return self._after_timeout(baseline().seconds, details)
        try:
            written = _read_score(sandbox, self.repo)
        except (InputError, SandboxFileError) as error:
            if suspects.score_forgers(raises_score=True) is None:
                return _unscored(self.task, "invalid_score", str(error)) | details
            written = None
        return _scored(self.task, details | _verdict(result, report, written, suspects))

    def observe(
        self, sandbox: Sandbox, suspects: Suspects, *, is_untouched: bool
    ) -> dict[str, Any]:
        """Grade a task untouched or with its reference, and note how its command behaves."""
        names_score = is_untouched and suspects.grader_names_score_file()
        started = awake_time()
        result = self.run(sandbox)
        seconds = None if result.timed_out else awake_time() - started
        details = _details(self.task, result)
        result, report = self._without_known_failures(result)
        writes_score = names_score or _has_score(sandbox, self.repo)
        failed = failed_tests(result.output) if result.exit_code else []
        seen = asdict(Observation(seconds, report, writes_score, failed))
        if result.exit_code or writes_score:
            seen["obstacle"] = obstacle_to_starting(
                self.task, result.output, partial(_succeeds, sandbox)
            )
        details[OBSERVED_KEY] = seen
        if result.timed_out:
            return self._after_timeout(None, details)
        try:
            written = _read_score(sandbox, self.repo)
        except (InputError, SandboxFileError) as error:
            return _unscored(self.task, "invalid_score", str(error)) | details
        if written is None and names_score and not result.exit_code:
            seen["stray_score_file"] = self._stray_score_file()
        runs_no_test = report and not report.failed and not report.passed
        if runs_no_test and not result.exit_code:
            return _scored(self.task, details | _verdict(result, report, written, suspects))
        score = float(not result.exit_code) if written is None else written
        return _scored(self.task, details | {"native_score": score})

    def run(self, sandbox: Sandbox) -> CommandResult:
        """Run the task's command, and remove the host's variables from its output."""
        if _may_have_score(sandbox, self.repo):
            _remove_score(sandbox)
        # Fixed hash seeds, so that the order of a set cannot change the score of the same files.
        answer_file = shlex.quote(f"{sandbox.workspace}/{_ANSWER_FILE}")
        prelude = f"export KSI_ANSWER_FILE={answer_file} PYTHONHASHSEED=0 PERL_HASH_SEED=0; "
        variables = _host_variables(self.task)
        if variables:
            file = shlex.quote(f"{sandbox.workspace}/{_VARIABLES_FILE}")
            prelude += f". {file}; rm {file}; "
        result = sandbox.run(
            prelude + _command_of(self.task),
            timeout_sec=self.timeout_sec,
            max_output_bytes=_MAX_READ_BYTES,
        )
        clean = partial(without_values, values=variables.values())
        return replace(result, stdout=clean(result.stdout), stderr=clean(result.stderr))

    def _without_known_failures(self, result: CommandResult) -> tuple[CommandResult, Report | None]:
        """A command whose only failures are those that the task expects counts as having passed."""
        metadata, report = self.task.metadata, read_report(result.output)
        known, least = metadata.get("eval_known_failures"), metadata.get("eval_min_passed", 1)
        if known and report and fails_only(known, least, report, failed_tests(result.output)):
            return replace(result, exit_code=0), replace(report, failed=0)
        return result, report

    def _after_timeout(self, usual_sec: float | None, details: dict[str, Any]) -> dict[str, Any]:
        """Only a grader that is known to end well in time can blame the agent's code."""
        limit = f"{self.timeout_sec:g} s"
        if usual_sec is None or usual_sec > _WELL_IN_TIME * self.timeout_sec:
            return _unscored(self.task, "eval_timeout", f"no verdict after {limit}") | details
        reason = (
            f"The grading timed out after {limit}, although it usually takes {usual_sec:.1f} s. "
            "The code may loop for ever, wait for input, or be too slow."
        )
        return _scored(self.task, details | {"timed_out": True} | _failed(reason))

    def _stray_score_file(self) -> str | None:
        """A new score file in another folder, whose score an exit code of 0 would overrule."""
        started_ns = (self.repo.parent / _ANSWER_FILE).lstat().st_mtime_ns
        found = (it for it in self.repo.rglob(SCORE_FILE) if it.lstat().st_mtime_ns > started_ns)
        return next((it.relative_to(self.repo).as_posix() for it in found), None)


def _verdict(
    result: CommandResult, report: Report | None, written: float | None, suspects: Suspects
) -> dict[str, Any]:
    """Score a command that ended. `written` is the score in the score file, if there is one."""
    by_exit_code = float(result.exit_code == 0)
    if (by_exit_code or written) and (
        exiting := suspects.modules_exiting_on_import(report, result.exit_code)
    ):
        return {"native_score": 0.0, TAMPERED_KEY: exiting}
    verdict: dict[str, Any] = {"native_score": by_exit_code if written is None else written}
    if written is not None:
        forgers = suspects.score_forgers(raises_score=written > by_exit_code)
        if forgers is not None:
            verdict["native_score"] = min(written, by_exit_code)
            verdict |= {TAMPERED_KEY: forgers} if forgers else {_WARNING_KEY: _NOT_THE_GRADERS}
    claims_pass = by_exit_code and verdict["native_score"] == 1
    if claims_pass and (objection := suspects.objection_to(report, result.output)):
        verdict |= (
            _failed(objection.reason) if objection.is_sure else {_WARNING_KEY: objection.reason}
        )
    return verdict


def _failed(reason: str) -> dict[str, Any]:
    return {"native_score": 0.0, _REASON_KEY: reason}


def _scored(task: TaskSpec, verdict: dict[str, Any]) -> dict[str, Any]:
    if reason := verdict.pop(_REASON_KEY, None):
        output = feedback_from(verdict.get("feedback", ""), MAX_SHOWN_CHARS - len(reason) - 1)
        verdict["feedback"] = f"{reason}\n{output}".strip()
    if warning := verdict.get(_WARNING_KEY):
        log.warning("read the attempt at %s before you trust its score. %s", task.id, warning)
    resolved = verdict["native_score"] == 1.0
    return {"instance_id": task.id, "status": "evaluated", "resolved": resolved, **verdict}


def _write_inputs(workspace: Path, task: TaskSpec, answer: str) -> None:
    """Variables go in a file, since anyone on the host can read a command line."""
    write_file(workspace, _ANSWER_FILE, well_formed(answer).encode())
    if variables := _host_variables(task):
        lines = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        write_file(workspace, _VARIABLES_FILE, os.fsencode("".join(lines)))


def _host_variables(task: TaskSpec) -> dict[str, str]:
    names = task.metadata.get("eval_env") or ()
    for name in names:
        if not (name.isascii() and name.isidentifier() and name in os.environ):
            raise InputError(f"task {task.id!r}: its grader needs ${name}, which is not set")
    return {name: os.environ[name] for name in names}


def _command_of(task: TaskSpec) -> str:
    command = task.metadata.get("eval_command") or ""
    if not isinstance(command, str):
        raise InputError(f"task {task.id!r}: eval_command must be text, got {command!r}")
    return command if command.strip() else ""


def _unscored(task: TaskSpec, status: str, error: str) -> dict[str, Any]:
    return {"instance_id": task.id, "status": status, "native_score": None, "error": error}


def _details(task: TaskSpec, result: CommandResult) -> dict[str, Any]:
    details = {
        "exit_code": result.exit_code,
        "stdout_tail": result.stdout[-MAX_SHOWN_CHARS:],
        "stderr_tail": result.stderr[-MAX_SHOWN_CHARS:],
    }
    usual = "none" if task.metadata.get("eval_hidden_files") else "output"
    if (task.metadata.get("eval_feedback") or usual) == "output":
        details["feedback"] = feedback_from(result.output, MAX_SHOWN_CHARS)
    return details


def _may_have_score(sandbox: Sandbox, repo: Path) -> bool:
    """Looks from the host, which spares most gradings two commands."""
    if sandbox.workdir != f"{sandbox.workspace}/repo":
        return True
    try:
        (repo / SCORE_FILE).lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _has_score(sandbox: Sandbox, repo: Path) -> bool:
    return _may_have_score(sandbox, repo) and _succeeds(sandbox, f"test -e {SCORE_FILE}")


def _succeeds(sandbox: Sandbox, command: str) -> bool:
    return sandbox.run(command, timeout_sec=_HOUSEKEEPING_SEC).exit_code == 0


def _remove_score(sandbox: Sandbox) -> None:
    removal = sandbox.run(f"rm -rf {SCORE_FILE}", timeout_sec=_HOUSEKEEPING_SEC)
    if removal.exit_code:
        raise SandboxFileError(f"cannot remove an earlier {SCORE_FILE}: {removal.output}")


def _read_score(sandbox: Sandbox, repo: Path) -> float | None:
    if not _has_score(sandbox, repo):
        return None
    text = decode_text(sandbox.read(SCORE_FILE, max_bytes=MAX_SCORE_BYTES), SCORE_FILE)
    data = parse_json(text, SCORE_FILE)
    score: Any = normalize_keys(data, SCORE_FILE).get("score") if isinstance(data, dict) else None
    if not (_is_number(score) and -1 < score < 2 and 0 <= without_rounding_error(score) <= 1):
        raise InputError(f'{SCORE_FILE} must be {{"score": N}} with N from 0 to 1: {text!r:.200}')
    return without_rounding_error(float(score))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
