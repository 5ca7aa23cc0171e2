"""The first release's example runtime. Users copied it, and their copies must keep working."""

import os
import shlex
from dataclasses import replace

import ksi
from ksi.errors import InputError
from ksi.runtime import RuntimeResult
from ksi.sandbox.base import Mount

_A_DAY_SEC = 86_400


class CliAgent:
    def __init__(self, args, provider_env):
        if not args.agent_command:
            raise InputError("the runtime cli_agent needs --agent-command")
        available = {**os.environ, **provider_env}
        if missing := [name for name in args.agent_env if name not in available]:
            raise InputError(f"--agent-env names {missing[0]}, which is not set")
        self.command = args.agent_command
        self.env = {name: available[name] for name in args.agent_env}
        self.mounts = tuple(Mount(folder, folder) for folder in args.agent_mounts)

    def check_task(self, task, environment, sandbox_factory):
        sandbox_factory.check(self._spec(environment))

    def run_task(self, *, workspace, prompt, agent_seed_package, environment, control, **kwargs):
        memory = agent_seed_package.get("memory_md", "")
        (workspace / "PROMPT.md").write_text(f"{memory}\n\n{prompt}".strip(), encoding="utf-8")
        seconds = control.seconds_left()
        with kwargs["sandbox_factory"](workspace, self._spec(environment)) as sandbox:
            environment.prepare(sandbox)
            command = f"exec <{shlex.quote(sandbox.workspace)}/PROMPT.md\n{self.command}"
            result = sandbox.run(command, timeout_sec=_A_DAY_SEC if seconds is None else seconds)
            if result.exit_code and not result.timed_out:
                # An agent that crashed has not answered wrongly. Raising leaves it unscored.
                raise RuntimeError(f"the agent exited with {result.exit_code}: {result.stderr}")
            meta = {**environment.capture(sandbox), "timed_out": result.timed_out}
        return RuntimeResult(result.stdout, runtime_meta=meta)

    def _spec(self, environment):
        """The task's sandbox, plus what the agent needs to reach its model."""
        spec = environment.sandbox_spec()
        mounts = spec.mounts + self.mounts
        return replace(spec, network=True, env={**spec.env, **self.env}, mounts=mounts)


OPTIONS = (ksi.Option("agent_command"), ksi.Option("agent_env", ()), ksi.Option("agent_mounts", ()))
ksi.register_runtime(ksi.RuntimeSpec("cli_agent", CliAgent, options=OPTIONS))
