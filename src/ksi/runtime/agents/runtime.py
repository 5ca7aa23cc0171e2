"""The runtime that attempts a task with a command-line agent, in a sandbox and behind the proxy."""

import logging
import re
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from shlex import quote
from typing import Any

from ksi.agent.tool import SendBack
from ksi.config.settings import GenerationConfig
from ksi.errors import ContextOverflow, InputError, RunStopped, SandboxError, TransientError
from ksi.llm.build import build_model
from ksi.llm.chat import ChatModel
from ksi.llm.hosted import HostedModel
from ksi.llm.proxy.gateway import Gateway, LimitReached
from ksi.llm.proxy.server import serving
from ksi.llm.proxy.transcript import CallLog
from ksi.llm.settings import ModelSettings
from ksi.models import RuntimeResult, TaskSpec
from ksi.runtime.agents.recipe import Ending, Launch, Program, Recipe
from ksi.runtime.sessions import AttemptContext, ResumableRuntime
from ksi.sandbox import host
from ksi.sandbox.backends import PRIVATE_PATHS
from ksi.sandbox.base import CommandResult, Mount, Sandbox, SandboxFactory, SandboxSpec
from ksi.tasks.environment import TaskEnvironment, defines
from ksi.tasks.starting import sandbox_spec_of
from ksi.text.redaction import redact, scrub
from ksi.text.templates import render
from ksi.tokens import TokenUsage
from ksi.transcripts.transcript import Step
from ksi.workspace.temporary import temporary_folder, temporary_workspace

log = logging.getLogger(__name__)

SOCKET_FOLDER, SOCKET_NAME = "proxy", "model.sock"
_DUMMY_KEY = "not-a-key"
# A sandbox with a network may have a company's proxy, which cannot reach the forwarder.
_AROUND_PROXIES = " ".join(f'{it}="127.0.0.1,${{{it}-}}"' for it in ("NO_PROXY", "no_proxy"))
_START_SEC = 120
_MAX_OUTPUT_BYTES = 2_000_000
_LAST_WORDS_CHARS = 1500


_CALLS_AT_ONCE = 8

_LARGEST_TEXT_BYTES = 2**20
_PROTOCOL_NAMES = {
    "messages": "Anthropic Messages",
    "responses": "OpenAI Responses",
    "chat": "Chat Completions",
}


@dataclass(frozen=True)
class InstalledAgent:
    name: str
    recipe: Recipe
    model: HostedModel
    program: Program | None
    version: str | None = None

    @property
    def own_mounts(self) -> tuple[Mount, ...]:
        program = [Mount(str(self.program.folder), self._target)] if self.program else []
        return (*program, *self.recipe.mounts())

    @property
    def mounts(self) -> tuple[Mount, ...]:
        forwarder = Mount(str(Path(__file__).with_name("forwarder.py")), "forwarder.py")
        return (*self.own_mounts, forwarder, *host.python_mounts())

    def launch(self, sandbox: Sandbox, url: str) -> Launch:
        program = ""
        if self.program:
            inside = self.program.path.relative_to(self.program.folder)
            program = quote(str(Path(sandbox.runtime_folder, self._target, inside)))
        client, spoken = self.model.client, self.recipe.protocols
        protocols = [
            client.host.agents_protocol,
            *(it for it in spoken if it in client.host.protocols),
        ]
        return Launch(
            sandbox=sandbox,
            program=program,
            python=host.python_command(sandbox.runtime_folder),
            home=f"{sandbox.workspace}/.agent",
            url=url,
            model=client.model,
            protocol=next(it for it in protocols if it and it in spoken),
            reasoning_effort=self.model.reasoning_effort,
            continues=False,
            provider=client.host.name,
        )

    def ask_version(self, sandbox: Sandbox) -> str:
        launch = self.launch(sandbox, url="http://127.0.0.1:1")
        if not (command := self.recipe.version_command(launch)):
            return ""
        result = sandbox.run(self._script(launch, command), timeout_sec=_START_SEC)
        if result.exit_code:
            raise InputError(f"{self.name} cannot start in the sandbox: {last_words(result)}")
        return result.stdout

    def start_forwarder(self, sandbox: Sandbox) -> str:
        """Returns the address at which the sandbox reaches the proxy."""
        folder = quote(sandbox.runtime_folder)
        python = host.python_command(sandbox.runtime_folder)
        command = f"{python} {folder}/forwarder.py {folder}/{SOCKET_FOLDER}/{SOCKET_NAME}"
        # With `until`, the attempt's deadline does not cut this short.
        result = sandbox.run(command, timeout_sec=_START_SEC, until=lambda: False)
        if result.exit_code:
            raise SandboxError(f"the way to the model proxy did not open: {last_words(result)}")
        return f"http://127.0.0.1:{result.stdout.strip()}"

    def run(self, launch: Launch, prompt: str, until: Callable[[], bool]) -> CommandResult:
        path = f"{launch.home}/prompt.md"
        launch.sandbox.write(path, prompt.encode(errors="replace"))
        command = f"exec <{quote(path)}\n{self.recipe.command(launch)}"
        return launch.sandbox.run(
            self._script(launch, command),
            timeout_sec=float("inf"),
            max_output_bytes=_MAX_OUTPUT_BYTES,
            until=until,
        )

    @property
    def _target(self) -> str:
        return f"agent/{self.program.folder.name}" if self.program else ""

    def _script(self, launch: Launch, command: str) -> str:
        variables = {
            "OPENAI_BASE_URL": f"{launch.url}/v1",
            "OPENAI_API_KEY": _DUMMY_KEY,
            "ANTHROPIC_BASE_URL": launch.url,
            "ANTHROPIC_API_KEY": _DUMMY_KEY,
            "KSI_MODEL": launch.model,
            **self.recipe.variables(launch),
        }
        exports = " ".join(f"{name}={quote(value)}" for name, value in variables.items())
        return f"export {exports} {_AROUND_PROXIES}\n{command}"


def last_words(result: CommandResult) -> str:
    """The end of each stream, since agents differ in where they complain."""
    ends = [scrub(text.strip()[-_LAST_WORDS_CHARS:]) for text in (result.stdout, result.stderr)]
    return "\n".join(filter(None, ends)) or "(it printed nothing)"


@contextmanager
def open_session(
    agent: InstalledAgent, context: AttemptContext, config: GenerationConfig
) -> Iterator["CommandLineSession"]:
    """Start the model proxy, and a sandbox in which the agent can reach it."""
    spec = sandbox_spec_of(context.environment)
    gateway = Gateway(
        agent.model.client, context.control, max_calls=config.max_steps, replay=not spec.network
    )
    # Calls that start together would all pass a cap that only one of them fits under.
    caps = (config.max_cost_usd, config.max_attempt_cost_usd, config.max_tokens)
    at_once = 1 if any(cap is not None for cap in caps) else _CALLS_AT_ONCE
    with ExitStack() as stack:
        folder = stack.enter_context(temporary_folder()) / SOCKET_FOLDER
        folder.mkdir()
        folder.chmod(0o755)
        stack.enter_context(serving(folder / SOCKET_NAME, gateway.handle, at_once=at_once))
        stack.enter_context(closing(gateway))
        spec = replace(spec, runtime_mounts=(*agent.mounts, Mount(str(folder), SOCKET_FOLDER)))
        sandbox = stack.enter_context(context.sandbox_factory(context.workspace, spec))
        started = time.monotonic()
        url = agent.start_forwarder(sandbox) + gateway.prefix
        context.control.extend_deadline(time.monotonic() - started)
        yield CommandLineSession(agent, context, gateway, agent.launch(sandbox, url))


class CommandLineSession:
    """Runs the agent's program once for each turn, and rebuilds its steps from the traffic."""

    def __init__(
        self, agent: InstalledAgent, context: AttemptContext, gateway: Gateway, launch: Launch
    ) -> None:
        self._agent = agent
        self._context = context
        self._gateway = gateway
        self._launch = launch
        self._prompt = context.prompt
        self._main_calls = 0
        self._meta: dict[str, Any] = {}
        self._error: str | None = None

    def start(self) -> RuntimeResult:
        memory, launch = self._context.memory, self._launch
        if memory and (file := self._agent.recipe.instruction_file):
            launch.sandbox.write(f"{launch.home}/{file}", f"{memory}\n".encode(errors="replace"))
        else:
            self._prompt = render("ksi.agent", "task.j2", memory=memory, prompt=self._prompt)
        result = self._run(launch, self._prompt)
        result.runtime_meta |= self._look_for_lessons()
        return result

    def resume(self, send_back: SendBack, answer: str) -> RuntimeResult:
        self._prompt += send_back.as_addition_to_prompt(answer)
        launch = replace(self._launch, continues=self._agent.recipe.can_continue)
        return self._run(launch, send_back.message if launch.continues else self._prompt)

    def _run(self, launch: Launch, prompt: str) -> RuntimeResult:
        gateway = self._gateway
        gateway.call_log, gateway.usage = CallLog(self._context.prompt), TokenUsage()
        result = self._agent.run(launch, prompt, until=gateway.must_stop)
        gateway.settle()
        transcript = gateway.call_log.transcript()
        self._main_calls += gateway.call_log.main_calls
        if stop_reason := self._early_end(result):
            ending = Ending(transcript.answer, stop_reason)
        else:
            ending = self._agent.recipe.ending(result, transcript.answer)
        steps, meta = list(self._tidied(transcript.steps)), self._described(ending)
        return RuntimeResult(ending.answer, steps, meta, gateway.usage, error=self._error)

    def _described(self, ending: Ending) -> dict[str, Any]:
        meta = {
            "stop_reason": ending.stop_reason,
            "steps": self._main_calls,
            "other_calls": self._gateway.calls - self._main_calls,
            "model": self._agent.model.name,
            "agent": self._agent.name,
            "agent_version": self._agent.version,
            **self._meta,
        }
        if self._gateway.dropped_fields:
            meta["dropped_fields"] = sorted(self._gateway.dropped_fields)
            _warn_once_of_dropped(self._agent.name, ", ".join(meta["dropped_fields"]))
        return meta

    def _tidied(self, steps: list[Step]) -> Iterator[Step]:
        tidied = self._agent.recipe.tidied
        for step in steps:
            if step["type"] == "tool_call":
                failed = step.get("is_error") or self._agent.recipe.failed(step["tool_output"])
                yield step | {"tool_output": tidied(step["tool_output"]), "is_error": failed}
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
        was_answered = self._gateway.calls > 0
        if was_answered and not (stop or fault or result.exit_code):
            return None
        name, task = self._agent.name, self._context.environment.task.id
        self._meta["last_words"] = said = last_words(result)
        if str(stop) == "timeout":
            log.warning("%s ran out of time on %s. Its last words: %s", name, task, said)
        # Where the model never saw the task, a score would say nothing of it.
        if was_answered and isinstance(fault, ContextOverflow):
            return "context_overflow"
        if was_answered and stop and not fault:
            return str(stop)
        ended = f"was stopped ({stop})" if stop else f"exited with {result.exit_code}"
        cause = fault or f"{name} {ended}{'' if was_answered else ' before any model call'}"
        self._error = f"{cause}. The last words of {name}: {said}"
        return "error"

    def _look_for_lessons(self) -> dict[str, bool]:
        """An agent says nothing when it fails to load its instructions, or cuts them short."""
        call_log = self._gateway.call_log
        lines = self._context.memory.splitlines()
        if not (lines and call_log.calls):
            return {}
        arrived = all(map(call_log.opening_holds, (max(lines, key=len), lines[-1])))
        if not arrived:
            log.warning(
                "the lessons are missing from the first request of %s on %s, so this attempt "
                "says nothing of their worth",
                self._agent.name,
                self._context.environment.task.id,
            )
        return {"lessons_arrived": arrived}


@cache
def _warn_once_of_dropped(agent: str, fields: str) -> None:
    log.warning(
        "the model proxy left these fields out of the requests of %s: %.200s", agent, fields
    )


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
