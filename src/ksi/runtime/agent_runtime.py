"""The runtime that attempts a task with the built-in agent."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from ksi.agent.conversation import Conversation
from ksi.agent.journal import Journal
from ksi.agent.loop import Agent, AgentConfig, output_limit
from ksi.agent.standard_tools import SandboxTools, search_tool
from ksi.agent.tool import SendBack, Tool
from ksi.agent.toolbox import Toolbox
from ksi.errors import InputError
from ksi.llm.build import model_from_env
from ksi.llm.chat import ChatModel
from ksi.models import RuntimeResult, TaskSpec
from ksi.protocols import AttemptControl
from ksi.sandbox.base import SandboxFactory
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.network import sandbox_spec_of
from ksi.tasks.registry import source_of
from ksi.text.templates import render

log = logging.getLogger(__name__)

# Few texts have longer tokens, so a prompt that fits is seldom refused.
_MOST_BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class AttemptContext:
    """What the engine gives a runtime for one attempt."""

    workspace: Path
    prompt: str
    environment: TaskEnvironment
    sandbox_factory: SandboxFactory
    seed: int
    control: AttemptControl
    memory: str

    @classmethod
    def of(cls, keywords: dict[str, Any], memory: str) -> "AttemptContext":
        given: dict[str, Any] = {**keywords, "memory": memory.strip()}
        names = [each.name for each in fields(cls)]
        if missing := [name for name in names if name not in given]:
            raise InputError(
                f"run_task lacks {missing[0]}=, which the engine supplies: pass this runtime to "
                "ksi.run, and have a runtime that wraps it pass all its keywords on"
            )
        return cls(**{name: given[name] for name in names})


class AgentRuntime:
    """Runs the agent's loop on the host, and its commands in a sandbox."""

    needs_container = False
    keeps_deadline = True

    def __init__(
        self, args: Namespace, provider_env: dict[str, str], *, model: ChatModel | None = None
    ) -> None:
        self.args = args
        self._config = AgentConfig.from_args(args)
        self._provider_env = provider_env
        self._given_model = model

    @cached_property
    def model(self) -> ChatModel:
        """Built on first use, so that a runtime can be constructed without a key."""
        return self._given_model or model_from_env(self._provider_env, self.args)

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        """Raise a `KsiError` if there is no model, or the task's sandbox cannot start here."""
        log.debug("%s will attempt %s", self.model.name, task.id)
        if not self.args.skip_task_check:
            _check_can_be_shown(task, environment, self.model)
        if not environment.answer_only:
            sandbox_factory.check(sandbox_spec_of(environment))

    def run_task(self, *, agent_seed_package: dict[str, Any], **given: Any) -> RuntimeResult:
        """Attempt a task. At a limit it ends normally, and `stop_reason` says at which."""
        context = AttemptContext.of(given, agent_seed_package.get("memory_md") or "")
        if context.environment.answer_only:
            system = render("ksi.agent", "answer_only.j2")
            return self._converse(context, system, tools=(), replay=True)
        return self._work(context, searchable=bool(agent_seed_package.get("searchable")))

    def _work(self, context: AttemptContext, *, searchable: bool) -> RuntimeResult:
        environment, factory = context.environment, context.sandbox_factory
        spec = sandbox_spec_of(environment)
        system = render(
            "ksi.agent", "system.j2", network=spec.network, max_steps=self._config.max_steps
        )
        with factory(context.workspace, spec) as sandbox:
            tools = [
                *SandboxTools(sandbox, context.control, output_limit(self.model)).all(),
                *([search_tool(context.control)] if searchable else []),
                *environment.tools(sandbox),
            ]
            return self._converse(
                context,
                system,
                tools,
                # With a network, running a command twice may have effects outside the sandbox.
                replay=not spec.network,
                on_submit=lambda answer: environment.on_submit(sandbox, answer, factory),
            )

    def _converse(
        self,
        context: AttemptContext,
        system: str,
        tools: Sequence[Tool],
        *,
        replay: bool,
        on_submit: Callable[[str], SendBack | None] = lambda answer: None,
    ) -> RuntimeResult:
        task_text = render("ksi.agent", "task.j2", memory=context.memory, prompt=context.prompt)
        opening = self._config.opening(system, task_text, context.seed)
        agent = Agent(
            Conversation(self.model, opening, Toolbox(tools), self._config.tool_protocol),
            context.control,
            Journal(context.control, replay=replay),
            self._config,
            on_submit,
        )
        stop_reason = agent.run()
        meta = {"stop_reason": stop_reason, "steps": agent.steps, "model": self.model.name}
        return RuntimeResult(agent.output, agent.transcript.entries, meta, agent.usage)


def _check_can_be_shown(task: TaskSpec, environment: TaskEnvironment, model: ChatModel) -> None:
    builder = source_of(task).task_markdown_builder
    statement = builder(task) if builder else task.prompt
    tokens = len(statement.encode(errors="replace")) // _MOST_BYTES_PER_TOKEN
    if tokens > model.context_tokens:
        raise InputError(
            f"task {task.id!r}: its prompt has about {tokens:,} tokens, and the model's context "
            f"window holds {model.context_tokens:,}. Move the long part into a starting file, "
            "or pass --context-tokens if the window is larger"
        )
    if environment.answer_only and (environment.starting_files() or environment.starting_folder()):
        raise InputError(
            f"task {task.id!r}: with answer_only the model has no tools, and never sees the "
            "starting files. Put their text in the prompt, or move them to eval.hidden_files"
        )
