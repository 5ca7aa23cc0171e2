"""Grades an attempt by running its task's shell command in a sandbox."""

import math
import shlex
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ksi.config import GenerationConfig
from ksi.errors import InputError, SandboxError, SandboxFileError
from ksi.eval.forgery import SCORE_FILE, Suspects
from ksi.inputs import decode_text, normalize_keys, parse_json
from ksi.models import TAMPERED_KEY, TaskSpec
from ksi.sandbox import backends
from ksi.sandbox.base import CommandResult, Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.network import sandbox_spec_of
from ksi.text import clip, well_formed
from ksi.workspace.files import copy_folder, overlay, write_file
from ksi.workspace.temporary import temporary_workspace

__all__ = ["CommandEvaluator"]

MAX_SCORE_BYTES = 1024**2
MAX_SHOWN_CHARS = 4000
_ANSWER_FILE = "answer.txt"
_HOUSEKEEPING_SEC = 60.0
_NO_REPORT = "The command exited with 0, but its test runner did not report that tests passed."


class CommandEvaluator:
    """Runs `metadata["eval_command"]` in a copy of the agent's files: exit 0 scores 1.0, else 0.0.

    A `score.json` that the command writes overrides that. The file named by `$KSI_ANSWER_FILE`
    holds the agent's final message. `args` chooses the sandbox when a call brings no factory.
    """

    def __init__(
        self, default_timeout_sec: float = 300.0, *, args: Namespace | None = None
    ) -> None:
        self.default_timeout_sec = default_timeout_sec
        self._args = args or GenerationConfig().to_args()

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        """Raise a `KsiError` if the task's command could not be run here."""
        if _command_of(task):
            self._timeout_of(task)
            sandbox_factory.check(sandbox_spec_of(environment))

    def evaluate(
        self,
        *,
        task: TaskSpec,
        model_output: str,
        runtime_meta: Mapping[str, Any] | None = None,
        sandbox_factory: SandboxFactory | None = None,
        environment: TaskEnvironment | None = None,
        changed_files: Collection[str] = (),
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Grade the folder `runtime_meta["host_workspace_repo_dir"]`.

        With a `sandbox_factory`, a folder `WORKSPACE/repo` is taken to be disposable, and the
        command runs in it. Any other folder is copied first. `changed_files` are the agent's.
        """
        if not _command_of(task):
            return {"instance_id": task.id, "status": "no_eval_command", "native_score": None}
        folder = (runtime_meta or {}).get("host_workspace_repo_dir")
        if not folder or not Path(folder).is_dir():
            return _unscored(task, "no_workspace", "there is no folder of the agent's files")
        spec = sandbox_spec_of(environment) if environment else SandboxSpec()
        hidden = task.metadata.get("eval_hidden_files") or {}
        factory = sandbox_factory or backends.sandbox_factory(self._args)
        try:
            with _disposable(Path(folder), is_already=bool(sandbox_factory)) as repo:
                overlay(hidden, repo)
                suspects = Suspects(_command_of(task), repo, set(changed_files) - hidden.keys())
                answer = well_formed(model_output or "").encode()
                write_file(repo.parent, _ANSWER_FILE, answer)
                with factory(repo.parent, spec) as sandbox:
                    return self._grade(task, repo, sandbox, suspects)
        except (SandboxError, OSError) as error:
            return _unscored(task, "eval_spawn_failed", str(error))

    def _grade(
        self, task: TaskSpec, repo: Path, sandbox: Sandbox, suspects: Suspects
    ) -> dict[str, Any]:
        if _may_have_score(sandbox, repo):
            _remove_score(sandbox)
        timeout = self._timeout_of(task)
        answer_file = shlex.quote(f"{sandbox.workspace}/{_ANSWER_FILE}")
        command = f"export KSI_ANSWER_FILE={answer_file}; {_command_of(task)}"
        result = sandbox.run(command, timeout_sec=timeout)
        details = _details(task, result)
        if result.timed_out:
            return _unscored(task, "eval_timeout", f"no verdict after {timeout:g} s") | details
        try:
            written = _read_score(sandbox) if _has_score(sandbox, repo) else None
        except (InputError, SandboxFileError) as error:
            return _unscored(task, "invalid_score", str(error)) | details
        verdict = details | _verdict(result, written, suspects)
        resolved = verdict["native_score"] == 1.0
        return {"instance_id": task.id, "status": "evaluated", "resolved": resolved, **verdict}

    def _timeout_of(self, task: TaskSpec) -> float:
        given = task.metadata.get("eval_timeout_sec")
        timeout = self.default_timeout_sec if given is None else given
        if not (_is_number(timeout) and 0 < timeout < math.inf):
            raise InputError(
                f"task {task.id!r}: eval_timeout_sec must be a positive number, got {timeout!r}"
            )
        return float(timeout)


def build(args: Namespace) -> CommandEvaluator:
    """The factory that the registry calls."""
    return CommandEvaluator(args=args)


@contextmanager
def _disposable(folder: Path, *, is_already: bool) -> Iterator[Path]:
    if is_already and folder.name == "repo":
        yield folder
        return
    with temporary_workspace() as workspace:
        copy_folder(folder.resolve(), workspace / "repo")
        yield workspace / "repo"


def _verdict(result: CommandResult, written: float | None, suspects: Suspects) -> dict[str, Any]:
    """`written` is the score in the score file, if there is one."""
    passed = result.exit_code == 0
    if quitters := suspects.quitters(result.output):
        return {"native_score": 0.0, TAMPERED_KEY: quitters}
    if passed and suspects.lacks_report(result.output):
        return {"native_score": 0.0, "feedback": _NO_REPORT}
    if written is None:
        return {"native_score": float(passed)}
    if suspects.score_writers:
        return {"native_score": min(written, float(passed)), TAMPERED_KEY: suspects.score_writers}
    return {"native_score": written}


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
        details["feedback"] = clip(result.output, MAX_SHOWN_CHARS)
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
    if not _may_have_score(sandbox, repo):
        return False
    return sandbox.run(f"test -e {SCORE_FILE}", timeout_sec=_HOUSEKEEPING_SEC).exit_code == 0


def _remove_score(sandbox: Sandbox) -> None:
    removal = sandbox.run(f"rm -rf {SCORE_FILE}", timeout_sec=_HOUSEKEEPING_SEC)
    if removal.exit_code:
        raise SandboxFileError(f"cannot remove an earlier {SCORE_FILE}: {removal.output}")


def _read_score(sandbox: Sandbox) -> float:
    text = decode_text(sandbox.read(SCORE_FILE, max_bytes=MAX_SCORE_BYTES), SCORE_FILE)
    data = parse_json(text, SCORE_FILE)
    score: Any = normalize_keys(data, SCORE_FILE).get("score") if isinstance(data, dict) else None
    if not (_is_number(score) and 0 <= score <= 1):
        raise InputError(f'{SCORE_FILE} must be {{"score": N}} with N from 0 to 1: {text!r:.200}')
    return float(score)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
