"""One attempt of a command-line agent, from the proxy's start to the result."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from ksi.agent.transcript import Transcript as Steps
from ksi.errors import ContextOverflow, RunStopped, TransientError
from ksi.llm.proxy.gateway import Gateway, LimitReached
from ksi.llm.proxy.server import serving
from ksi.llm.proxy.transcript import Transcript
from ksi.models import RuntimeResult
from ksi.runtime.agent_runtime import AttemptContext
from ksi.runtime.agents.installed import SOCKET_FOLDER, SOCKET_NAME, InstalledAgent, last_words
from ksi.runtime.agents.recipe import Ending, Launch
from ksi.sandbox.base import CommandResult, Mount, Sandbox
from ksi.tasks.network import sandbox_spec_of
from ksi.text.templates import render
from ksi.workspace.temporary import temporary_folder

log = logging.getLogger(__name__)

_CALLS_AT_ONCE = 8


class AgentAttempt:
    def __init__(self, agent: InstalledAgent, context: AttemptContext) -> None:
        self._agent = agent
        self._context = context
        self._args = context.environment.args
        self._spec = sandbox_spec_of(context.environment)
        self._gateway = Gateway(
            agent.model.client,
            context.control,
            max_calls=self._args.max_steps,
            replay=not self._spec.network,
        )
        self._steps = Steps()
        self._main_calls = 0
        self._meta: dict[str, Any] = {}
        self._error: str | None = None

    def run(self) -> RuntimeResult:
        with self._sandbox() as sandbox:
            started = time.monotonic()
            url = self._agent.start_forwarder(sandbox) + self._gateway.prefix
            self._context.control.extend_deadline(time.monotonic() - started)
            ending = self._work(self._agent.launch(sandbox, url))
        gateway = self._gateway
        meta = {
            "stop_reason": ending.stop_reason,
            "steps": self._main_calls,
            "other_calls": gateway.calls - self._main_calls,
            "model": self._agent.model.name,
            "agent": self._agent.name,
            "agent_version": self._agent.version,
            **self._meta,
        }
        if gateway.dropped_fields:
            meta["dropped_fields"] = sorted(gateway.dropped_fields)
            _warn_once_of_dropped(self._agent.name, ", ".join(meta["dropped_fields"]))
        steps = self._steps.entries
        return RuntimeResult(ending.answer, steps, meta, gateway.usage, error=self._error)

    @contextmanager
    def _sandbox(self) -> Iterator[Sandbox]:
        context, args = self._context, self._args
        # Calls that start together would all pass a cap that only one of them fits under.
        caps = (args.max_cost_usd, args.max_attempt_cost_usd, args.max_tokens)
        at_once = 1 if any(cap is not None for cap in caps) else _CALLS_AT_ONCE
        with ExitStack() as stack:
            folder = stack.enter_context(temporary_folder()) / SOCKET_FOLDER
            folder.mkdir()
            folder.chmod(0o755)
            stack.enter_context(
                serving(folder / SOCKET_NAME, self._gateway.handle, at_once=at_once)
            )
            stack.enter_context(closing(self._gateway))
            mounts = (*self._agent.mounts, Mount(str(folder), SOCKET_FOLDER))
            spec = replace(self._spec, runtime_mounts=mounts)
            yield stack.enter_context(context.sandbox_factory(context.workspace, spec))

    def _work(self, launch: Launch) -> Ending:
        context, recipe = self._context, self._agent.recipe
        prompt = context.prompt
        if context.memory and recipe.instruction_file:
            path = f"{launch.home}/{recipe.instruction_file}"
            launch.sandbox.write(path, f"{context.memory}\n".encode(errors="replace"))
        else:
            prompt = render("ksi.agent", "task.j2", memory=context.memory, prompt=prompt)
        ending = self._start(launch, prompt)
        self._look_for_lessons()
        for _ in range(self._args.max_steps):
            if ending.stop_reason != "finished":
                break
            factory = context.sandbox_factory
            send_back = context.environment.on_submit(launch.sandbox, ending.answer, factory)
            if send_back is None:
                break
            self._steps.send_back(send_back)
            prompt += send_back.as_addition_to_prompt(ending.answer)
            launch = replace(launch, continues=recipe.can_continue)
            ending = self._start(launch, send_back.message if launch.continues else prompt)
        return ending

    def _start(self, launch: Launch, prompt: str) -> Ending:
        gateway = self._gateway
        gateway.transcript = transcript = Transcript(self._context.prompt)
        result = self._agent.run(launch, prompt, until=gateway.must_stop)
        gateway.settle()
        conversation = transcript.conversation()
        self._steps.extend(list(self._tidied(conversation.steps)))
        self._main_calls += transcript.main_calls
        if stop_reason := self._early_end(result):
            return Ending(conversation.answer, stop_reason)
        return self._agent.recipe.ending(result, conversation.answer)

    def _tidied(self, steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        tidied = self._agent.recipe.tidied
        for step in steps:
            if step["type"] == "tool_call":
                yield step | {"tool_output": tidied(step["tool_output"])}
            elif step["type"] == "message":
                yield step
            elif text := tidied(step["text"]):
                yield step | {"text": text}

    def _early_end(self, result: CommandResult) -> str | None:
        """Why the agent did not finish. What is no fault of the agent's is raised."""
        stop = self._gateway.stop or (LimitReached("timeout") if result.timed_out else None)
        if stop and not isinstance(stop, LimitReached):
            raise stop
        fault = self._gateway.provider_error(agent_failed=not stop and result.exit_code != 0)
        if isinstance(fault, TransientError | RunStopped):
            raise fault
        if not (stop or fault or result.exit_code):
            return None
        name, task = self._agent.name, self._context.environment.task.id
        self._meta["last_words"] = said = last_words(result)
        if str(stop) == "timeout":
            log.warning("%s ran out of time on %s. Its last words: %s", name, task, said)
        if isinstance(fault, ContextOverflow):
            return "context_overflow"
        if stop and not fault:
            return str(stop)
        cause = fault or f"{name} exited with {result.exit_code}"
        self._error = f"{cause}. The last words of {name}: {said}"
        return "error"

    def _look_for_lessons(self) -> None:
        """An agent says nothing when it fails to load its instructions, or cuts them short."""
        transcript = self._gateway.transcript
        lines = self._context.memory.splitlines()
        if not (lines and transcript.calls):
            return
        arrived = all(map(transcript.opening_holds, (max(lines, key=len), lines[-1])))
        self._meta["lessons_arrived"] = arrived
        if not arrived:
            log.warning(
                "the lessons are missing from the first request of %s on %s, so this attempt "
                "says nothing of their worth",
                self._agent.name,
                self._context.environment.task.id,
            )


@cache
def _warn_once_of_dropped(agent: str, fields: str) -> None:
    log.warning(
        "the model proxy left these fields out of the requests of %s: %.200s", agent, fields
    )
