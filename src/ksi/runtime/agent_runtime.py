"""The runtime that attempts a task with the built-in agent."""

import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from ksi.agent.conversation import Conversation, Journal
from ksi.agent.loop import Agent, opening_request, output_limit
from ksi.agent.standard_tools import SandboxTools, search_tool
from ksi.agent.tool import Tool, Toolbox
from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.llm.build import build_model
from ksi.llm.chat import ChatModel
from ksi.llm.settings import ModelSettings
from ksi.models import CONVERSATION_KEY, MEMORY_LAST, SHARED_CHARS, TaskSpec
from ksi.runtime.sessions import AttemptContext, ResumableRuntime
from ksi.sandbox.base import SandboxFactory
from ksi.tasks.environment import TaskEnvironment
from ksi.tasks.registry import source_of
from ksi.tasks.starting import sandbox_spec_of
from ksi.text.templates import render

log = logging.getLogger(__name__)

# Few texts have longer tokens, so a prompt that fits is seldom refused.
_MOST_BYTES_PER_TOKEN = 4


class AgentRuntime(ResumableRuntime):
    """Runs the agent's loop on the host, and its commands in a sandbox."""

    needs_container = False

    def __init__(
        self, args: Namespace, provider_env: dict[str, str], *, model: ChatModel | None = None
    ) -> None:
        self._config = GenerationConfig.from_args(args)
        self._provider_env = provider_env
        self._given_model = model

    @cached_property
    def model(self) -> ChatModel:
        """Built on first use, so that a runtime can be constructed without a key."""
        return self._given_model or build_model(ModelSettings.of(self._config), self._provider_env)

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        """Raise a `KsiError` if there is no model, or the task's sandbox cannot start here."""
        log.debug("%s will attempt %s", self.model.name, task.id)
        # The tasks of a resumed experiment can no longer be mended.
        is_stored = self._config.resume and not self._config.add_tasks
        if not (self._config.skip_task_check or is_stored):
            _check_can_be_shown(task, environment, self.model)
        if not environment.answer_only:
            sandbox_factory.check(sandbox_spec_of(environment))

    @contextmanager
    def open_session(self, context: AttemptContext) -> Iterator[Agent]:
        environment = context.environment
        if environment.answer_only:
            yield self._agent(context, render("ksi.agent", "answer_only.j2"), (), replay=True)
            return
        spec = sandbox_spec_of(environment)
        system = render(
            "ksi.agent", "system.j2", network=spec.network, max_steps=self._config.max_steps
        )
        with context.sandbox_factory(context.workspace, spec) as sandbox:
            tools = [
                *SandboxTools(sandbox, context.control, output_limit(self.model)).all(),
                *([search_tool(context.control)] if context.seed_package.get("searchable") else []),
                *environment.tools(sandbox),
            ]
            # With a network, running a command twice may have effects outside the sandbox.
            yield self._agent(context, system, tools, replay=not spec.network)

    def _agent(
        self, context: AttemptContext, system: str, tools: Sequence[Tool], *, replay: bool
    ) -> Agent:
        task, turns = context.environment.task, [context.prompt]
        chat = task.metadata.get(CONVERSATION_KEY)
        if chat and context.prompt.startswith(task.prompt):
            system = f"{chat['system']}\n\n{system}".lstrip()
            *earlier, last = chat["turns"]
            turns = [*earlier, last + context.prompt.removeprefix(task.prompt)]
        if context.seed_package.get(MEMORY_LAST):
            turns[-1] += f"\n\n{context.memory}"
        else:
            turns[0] = render("ksi.agent", "task.j2", memory=context.memory, prompt=turns[0])
        opening = opening_request(self._config, system, turns, context.seed)
        opening = replace(opening, shared_chars=context.seed_package.get(SHARED_CHARS, 0))
        return Agent(
            Conversation(self.model, opening, Toolbox(tools), self._config.tool_protocol),
            context.control,
            Journal(context.control, replay=replay),
            self._config,
        )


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
