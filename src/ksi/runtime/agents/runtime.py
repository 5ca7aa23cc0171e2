"""The runtime that attempts a task with a command-line agent, by the agent's recipe."""

import re
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.llm.build import build_model
from ksi.llm.chat import ChatModel
from ksi.llm.hosted import HostedModel
from ksi.llm.settings import ModelSettings
from ksi.models import TaskSpec
from ksi.runtime.agents.recipe import Recipe
from ksi.runtime.agents.session import CommandLineSession, InstalledAgent, open_session
from ksi.runtime.sessions import AttemptContext, ResumableRuntime
from ksi.sandbox.backends import PRIVATE_PATHS
from ksi.sandbox.base import SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment, defines
from ksi.tasks.starting import sandbox_spec_of
from ksi.text.redaction import redact
from ksi.workspace.temporary import temporary_workspace

_LARGEST_TEXT_BYTES = 2**20
_PROTOCOL_NAMES = {
    "messages": "Anthropic Messages",
    "responses": "OpenAI Responses",
    "chat": "Chat Completions",
}


class CommandLineRuntime(ResumableRuntime):
    """Runs the agent inside the sandbox, where the model proxy is its only way out."""

    def __init__(
        self,
        name: str,
        recipe: Callable[[Namespace], Recipe],
        args: Namespace,
        provider_env: dict[str, str],
        *,
        model: ChatModel | None = None,
    ) -> None:
        if args.executor != "threads":
            raise InputError(
                f"the runtime {name} cannot use --executor {args.executor}, since its model proxy "
                "must be on the same machine as the key and the ledger"
            )
        self.name = name
        self._config = GenerationConfig.from_args(args)
        self._recipe = recipe(args)
        self.own_prompt_tokens = self._recipe.own_prompt_tokens
        self._provider_env = provider_env
        self._given_model = model
        self._agent: InstalledAgent | None = None
        self._lock = threading.Lock()

    @cached_property
    def model(self) -> HostedModel:
        """The run's model, if it shares a protocol with the agent. The proxy does not translate."""
        model = self._given_model or build_model(ModelSettings.of(self._config), self._provider_env)
        spoken = model.client.host.protocols if isinstance(model, HostedModel) else ()
        if isinstance(model, HostedModel) and set(spoken) & set(self._recipe.protocols):
            return model
        raise InputError(
            f"the runtime {self.name} speaks {_named(self._recipe.protocols)}, and {model.name} "
            f"{f'speaks {_named(spoken)}' if spoken else 'has no HTTP API'}. "
            "KSI does not translate between them: choose another --model or --runtime"
        )

    def check_agent(self, sandbox_factory: SandboxFactory) -> str:
        """Install the agent and start it once, with no call. Returns a line that describes it."""
        agent = self._installed(sandbox_factory)
        return " ".join(filter(None, [self.name, agent.version, f"with {self.model.name}"]))

    def check_task(
        self, task: TaskSpec, environment: TaskEnvironment, sandbox_factory: SandboxFactory
    ) -> None:
        if defines(environment, "tools"):
            self._refuse_tools(environment, sandbox_factory)
        spec = sandbox_spec_of(environment)
        # A dry run fetches no task's image.
        self._installed(sandbox_factory, None if self._config.dry_run else spec)
        sandbox_factory.check(spec)

    def open_session(self, context: AttemptContext) -> AbstractContextManager[CommandLineSession]:
        return open_session(self._agent or self._installed(None), context, self._config)

    def _installed(
        self, sandbox_factory: SandboxFactory | None, spec: SandboxSpec | None = None
    ) -> InstalledAgent:
        with self._lock:
            if self._agent is None:
                agent = InstalledAgent(self.name, self._recipe, self.model, self._recipe.program())
                for mount in agent.own_mounts:
                    self._refuse_private(Path(mount.source))
                if sandbox_factory:
                    agent = replace(agent, version=_version(agent, sandbox_factory, spec))
                self._agent = agent
            return self._agent

    def _refuse_tools(self, environment: TaskEnvironment, factory: SandboxFactory) -> None:
        with temporary_workspace() as workspace, factory(workspace) as sandbox:
            names = [tool.name for tool in environment.tools(sandbox)]
        if names:
            raise InputError(
                f"task {environment.task.id!r} has a tool of its own ({', '.join(names)}), which "
                f"the runtime {self.name} cannot be given. Use --runtime sandbox"
            )

    def _refuse_private(self, shown: Path) -> None:
        """The agent's commands can read whatever is mounted."""
        named = [Path(path) for name in PRIVATE_PATHS if (path := getattr(self._config, name))]
        texts = [*shown.glob(".env*"), *shown.glob("*.env")] if shown.is_dir() else [shown]
        private = [Path.home(), Path.cwd(), *named, *filter(_holds_key, texts)]
        if held := [path for path in private if path.resolve().is_relative_to(shown.resolve())]:
            raise InputError(
                f"the agent would get {shown}, and could read {held[0]}. "
                "Put the agent in a folder of its own, and name that with --agent-path"
            )


def _version(
    agent: InstalledAgent, factory: SandboxFactory, task: SandboxSpec | None
) -> str | None:
    """Tried in the task's own image, since that is where a program may lack its libraries."""
    spec = replace(task or SandboxSpec(), setup=None, network=False, runtime_mounts=agent.mounts)
    with temporary_workspace() as workspace, factory(workspace, spec) as sandbox:
        printed = agent.ask_version(sandbox)
    return next(iter(re.findall(r"\d+\.\d+[\w.+-]*", printed)), None)


def _holds_key(path: Path) -> bool:
    is_small = path.is_file() and path.stat().st_size < _LARGEST_TEXT_BYTES
    text = path.read_text(errors="replace") if is_small else ""
    return redact(text) != text


def _named(protocols: tuple[str, ...]) -> str:
    return " or ".join(_PROTOCOL_NAMES.get(name, name) for name in protocols)
