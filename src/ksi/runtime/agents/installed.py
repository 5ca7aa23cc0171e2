"""An agent that is ready to start in a sandbox."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from ksi.errors import InputError, SandboxError
from ksi.llm.hosted import HostedModel
from ksi.runtime.agents.packages import Program
from ksi.runtime.agents.recipe import Launch, Recipe
from ksi.sandbox import portable_python
from ksi.sandbox.base import CommandResult, Mount, Sandbox
from ksi.text.redaction import scrub

SOCKET_FOLDER, SOCKET_NAME = "proxy", "model.sock"
_DUMMY_KEY = "not-a-key"
# A sandbox with a network may have a company's proxy, which cannot reach the forwarder.
_AROUND_PROXIES = " ".join(f'{it}="127.0.0.1,${{{it}-}}"' for it in ("NO_PROXY", "no_proxy"))
_START_SEC = 120
_MAX_OUTPUT_BYTES = 2_000_000
_LAST_WORDS_CHARS = 1500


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
        return (*self.own_mounts, forwarder, *portable_python.mounts())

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
            python=portable_python.command(sandbox.runtime_folder),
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
        python = portable_python.command(sandbox.runtime_folder)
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
