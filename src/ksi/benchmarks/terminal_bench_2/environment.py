"""A Harbor task's container: its limits, its users, its oracle and its verifier."""

import logging
import os
import re
import time
from argparse import Namespace
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ksi.benchmarks.terminal_bench_2.evaluator import (
    OUTCOME_KEY,
    Verification,
    run_checked,
    run_script,
    upload,
)
from ksi.benchmarks.terminal_bench_2.loader import Healthcheck, Settings, entrypoint_command
from ksi.config.options import parse_csv
from ksi.errors import InputError, SandboxError, SandboxFileError
from ksi.models import TaskSpec
from ksi.protocols import RuntimeExecutor
from ksi.sandbox.base import Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import Reference, TaskEnvironment
from ksi.text.redaction import register_secret
from ksi.text.templates import render

log = logging.getLogger(__name__)

_ROOT = "0"
_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_ORACLE_SEC_WITHOUT_LIMIT = 24 * 3600


def execution_prompt(task: TaskSpec, *, has_memory: bool, generation: int) -> str:
    return render("ksi.benchmarks.terminal_bench_2", "solve.j2", instruction=task.prompt)


def advise_on_time_limit(runtime: RuntimeExecutor, args: Namespace) -> RuntimeExecutor:
    """The source's `wrap_runtime`. The engine keeps the container alive, so it wraps nothing."""
    if args.runtime_timeout_sec >= 0:
        _advise_once()
    return runtime


@cache
def _advise_once() -> None:
    log.info("for each task's own time limit, as in Harbor, add --runtime-timeout-sec -1")


class TerminalEnvironment(TaskEnvironment):
    def __init__(self, task: TaskSpec, args: Namespace) -> None:
        super().__init__(task, args)
        self._folder = Path(task.metadata["task_dir"])
        self._dockerfile = self._folder / "environment/Dockerfile"
        self._settings = Settings.model_validate(task.metadata["settings"])
        self._passed_variables = parse_csv(getattr(args, "terminal_bench_pass_env", ""))
        self._image_has_tests = False
        self._agent_uid = _ROOT

    def time_limit_sec(self) -> float | None:
        return self._settings.agent.timeout_sec

    def host_paths(self) -> Sequence[Path]:
        return [self._folder]

    def sandbox_spec(self) -> SandboxSpec:
        if unsupported := self.task.metadata["unsupported"]:
            raise InputError(
                f"the task {self.task.id!r} uses parts of Harbor's format that KSI lacks: "
                f"{', '.join(unsupported)}. Leave it out with --task-ids or a task map"
            )
        container = self._settings.environment
        return SandboxSpec(
            network=container.network == "public",
            env=self._resolved(container.env),
            # Some images keep the task's files in /workspace, which the mount would hide.
            workspace_target="/ksi",
            workdir=container.workdir,
            use_image_workdir=True,
            image=container.docker_image,
            dockerfile=None if container.docker_image else str(self._dockerfile),
            build_timeout_sec=container.build_timeout_sec,
            user=self._settings.agent.user,
            cpus=container.cpus,
            memory_mb=container.memory_mb or container.memory,
        )

    def check(self, sandbox_factory: SandboxFactory) -> None:
        self._resolved(self._settings.verifier.env)
        sandbox_factory.check(self.sandbox_spec())

    def prepare(self, sandbox: Sandbox) -> None:
        logs = "/logs/agent /logs/artifacts /logs/verifier"
        with sandbox.as_user(_ROOT) as root:
            survey = f"mkdir -p {logs} && chmod 777 {logs} && if [ -e /tests ]; then echo yes; fi"
            self._image_has_tests = bool(run_checked(root, survey))
        self._agent_uid = run_checked(sandbox, "id -u")
        if entrypoint := entrypoint_command(self._dockerfile):
            run_checked(sandbox, f"{entrypoint} >/dev/null 2>&1 &")
        if healthcheck := self._settings.environment.healthcheck:
            _await_health(sandbox, healthcheck)

    def capture(self, sandbox: Sandbox) -> dict[str, Any]:
        try:
            return {OUTCOME_KEY: self._verify(sandbox)}
        except (SandboxError, SandboxFileError) as error:
            return {OUTCOME_KEY: {"error": f"the verifier could not run: {error}"}}

    def reference(self) -> Reference | None:
        has_oracle = (self._folder / "solution/solve.sh").is_file()
        return Reference(act=self._run_oracle) if has_oracle else None

    def _verify(self, sandbox: Sandbox) -> dict[str, Any]:
        settings = self._settings.verifier
        with sandbox.as_user(_ROOT) as root, sandbox.as_user(settings.user) as verifier:
            return Verification(
                root,
                verifier,
                self._folder / "tests/test.sh",
                self._resolved(settings.env),
                settings.timeout_sec,
                self._image_has_tests,
                self._agent_uid,
            ).run()

    def _run_oracle(self, sandbox: Sandbox) -> None:
        with sandbox.as_user(_ROOT) as root:
            path = upload(root, self._folder / "solution/solve.sh", "/solution")
        env = {"DEBIAN_FRONTEND": "noninteractive", **self._resolved(self._settings.solution.env)}
        run_script(sandbox, path, env, self.time_limit_sec() or _ORACLE_SEC_WITHOUT_LIMIT)

    def _resolved(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: self._value_of(text) for name, text in env.items()}

    def _value_of(self, text: str) -> str:
        """A task is a stranger's code, so it reads only the variables that the user names."""
        if not (match := _VARIABLE.fullmatch(text)):
            return text
        name, default = match.groups()
        if name in self._passed_variables and name in os.environ:
            register_secret(os.environ[name])
            return os.environ[name]
        if default is None:
            raise InputError(
                f"the task {self.task.id!r} wants your environment variable {name}. "
                f"To hand it over, set it and add --terminal-bench-pass-env {name}"
            )
        return default


def _await_health(sandbox: Sandbox, check: Healthcheck) -> None:
    grace_ends = time.monotonic() + check.start_period_sec
    failures = 0
    while True:
        in_grace = time.monotonic() < grace_ends
        if sandbox.run(check.command, timeout_sec=check.timeout_sec).exit_code == 0:
            return
        failures += not in_grace
        if not in_grace and failures >= check.retries:
            raise SandboxError(f"the container's healthcheck kept failing: {check.command}")
        time.sleep(check.start_interval_sec if in_grace else check.interval_sec)
