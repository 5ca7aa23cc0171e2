"""What KSI must know of a command-line agent in order to run it."""

from abc import ABC, abstractmethod
from argparse import Namespace
from dataclasses import dataclass
from typing import ClassVar

from ksi.runtime.agents.packages import Package, Program
from ksi.sandbox.base import CommandResult, Mount, Sandbox


@dataclass(frozen=True)
class Launch:
    """The surroundings of one start of an agent. Paths are those that the sandbox sees."""

    sandbox: Sandbox
    program: str
    """Where the recipe's package lies: an executable, or a folder of Python packages."""
    python: str
    """A command that starts KSI's own Python, which works in any image."""
    home: str
    """A folder for the agent's settings and logs. It is no part of the graded change."""
    url: str
    """The proxy's address, without `/v1`."""
    model: str
    protocol: str
    """The one of the recipe's protocols that suits the model best."""
    reasoning_effort: str
    continues: bool
    """The task sent the agent back, and its standard input holds only the objection."""
    provider: str = ""


@dataclass(frozen=True)
class Ending:
    answer: str
    stop_reason: str = "finished"


class Recipe(ABC):
    """Subclass it, and register `RuntimeSpec.for_agent(name, YourRecipe)`."""

    protocols: ClassVar[tuple[str, ...]] = ("chat", "responses", "messages")
    """Those of Chat Completions, OpenAI Responses and Anthropic Messages that the agent speaks."""
    package: ClassVar[Package | None] = None
    instruction_file: ClassVar[str | None] = None
    """The file in `Launch.home` that gets the lessons. Without one, they precede the prompt."""
    can_continue: ClassVar[bool] = False
    """Whether `command` heeds `Launch.continues`. If not, a sent-back agent starts anew."""
    own_prompt_tokens: ClassVar[int] = 0
    """About how long its instructions and tools are, for the forecast of a run's cost."""

    def __init__(self, args: Namespace) -> None:
        self.args = args

    def program(self) -> Program | None:
        """Install the agent if need be."""
        chosen = self.args.agent_version, self.args.agent_path
        return self.package.get(*chosen) if self.package else None

    def mounts(self) -> tuple[Mount, ...]:
        """Further files that the agent needs, with targets under `sandbox.runtime_folder`."""
        return ()

    @abstractmethod
    def command(self, launch: Launch) -> str:
        """The shell command that does the task. It gets the prompt on its standard input."""

    def version_command(self, launch: Launch) -> str | None:
        """A command that prints the version, and so shows that the agent can start."""
        return f"{launch.program} --version" if self.package else None

    def variables(self, launch: Launch) -> dict[str, str]:
        """Set beside the base URLs and dummy keys of both providers."""
        return {}

    def tidied(self, output: str) -> str:
        """A tool's output, or a later message to the model, without the agent's bookkeeping."""
        return output

    def failed(self, output: str) -> bool:
        """Whether a tool's output tells of a failed command. Only Messages has a field for that."""
        return False

    def ending(self, result: CommandResult, last_reply: str) -> Ending:
        """Read how a command that exited with 0 ended. `last_reply` is the model's last text."""
        return Ending(result.stdout.strip())
