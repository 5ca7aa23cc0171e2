"""How the engine drives an agent: it starts it, and resumes it each time that it is sent back."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Protocol

from ksi.agent.tool import SendBack
from ksi.errors import InputError
from ksi.models import RuntimeResult
from ksi.protocols import AttemptControl
from ksi.sandbox.base import SandboxFactory
from ksi.tasks.environment import TaskEnvironment


@dataclass(frozen=True)
class AttemptContext:
    """What the engine gives a runtime for one attempt."""

    workspace: Path
    prompt: str
    environment: TaskEnvironment
    sandbox_factory: SandboxFactory
    seed: int
    control: AttemptControl
    seed_package: dict[str, Any]

    @property
    def memory(self) -> str:
        return str(self.seed_package.get("memory_md") or "").strip()


class AgentSession(Protocol):
    """An agent at work on one task. Each result holds only the steps and usage of that turn."""

    def start(self) -> RuntimeResult | str:
        """Work until the final message or a limit."""

    def resume(self, send_back: SendBack, answer: str) -> RuntimeResult | str:
        """Work on, after the task has sent back the final message `answer`."""


class ResumableRuntime(ABC):
    """A built-in runtime, whose agent remembers its work when it is sent back."""

    keeps_deadline = True

    @abstractmethod
    def open_session(self, context: AttemptContext) -> AbstractContextManager[AgentSession]:
        """Set up the agent and its sandbox, which last until the block ends."""

    def run_task(
        self,
        *,
        agent_seed_package: dict[str, Any],
        sandbox_factory: SandboxFactory | None = None,
        **given: Any,
    ) -> RuntimeResult | str:
        """Work until the first final message or a limit, for a runtime that wraps this one."""
        given |= {"seed_package": agent_seed_package, "sandbox_factory": sandbox_factory}
        names = [each.name for each in fields(AttemptContext)]
        if missing := [name for name in names if given.get(name) is None]:
            raise InputError(
                f"run_task lacks {missing[0]}=, which the engine supplies: pass this runtime to "
                "ksi.run, and have a runtime that wraps it pass all its keywords on"
            )
        context = AttemptContext(**{name: given[name] for name in names})
        with self.open_session(context) as session:
            return session.start()
