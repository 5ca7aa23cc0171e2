"""The recipe for any agent that a shell command starts."""

import os
import re
import shlex
from argparse import Namespace
from pathlib import Path

from ksi.errors import InputError
from ksi.runtime.agents.packages import Program
from ksi.runtime.agents.recipe import Ending, Launch, Recipe
from ksi.sandbox.base import CommandResult, Mount
from ksi.text import digest

_TOKEN = re.compile(r"""(?:[<>]&?\s*)?(?:[^\s'";&|<>()]|'[^']*'|"[^"]*")+|[;&|(\n]""")
_SEPARATORS = frozenset(";&|(\n")
_NOT_A_FILE = re.compile(r"\w+=|[-<>]")
_LOOKUP_SEC = 60


class Command(Recipe):
    """The command's program and script come from the host, unless the sandbox has such a file."""

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        self._command = (args.runtime_command or "").strip()
        if not self._command:
            raise InputError(
                'the runtime "command" needs --runtime-command, as in "python agent.py"'
            )
        if args.agent_version:
            raise InputError("--agent-version cannot choose the version of a --runtime-command")
        self._folder = Path(args.agent_path) if args.agent_path else None
        if self._folder and not self._folder.is_dir():
            raise InputError(f"--agent-path {self._folder} is not a folder")
        self._files = self._named_files()

    def program(self) -> Program | None:
        return Program(self._folder, self._folder) if self._folder else None

    def mounts(self) -> tuple[Mount, ...]:
        outside = sorted({path for path in self._files.values() if not self._is_in_folder(path)})
        return tuple(Mount(str(path), _target(path)) for path in outside)

    def command(self, launch: Launch) -> str:
        return _TOKEN.sub(lambda token: self._placed(token, launch), self._command)

    def variables(self, launch: Launch) -> dict[str, str]:
        return {"KSI_AGENT_PATH": shlex.split(launch.program)[0]} if self._folder else {}

    def ending(self, result: CommandResult, last_reply: str) -> Ending:
        """The last line, or the model's whole last reply if that is what was printed last."""
        printed = result.stdout.strip()
        if last_reply and f"\n{printed}".endswith(f"\n{last_reply}"):
            return Ending(last_reply)
        return Ending(printed.rpartition("\n")[2].strip())

    def _named_files(self) -> dict[int, Path]:
        """The host's files among the first two words of each command, by where the word starts."""
        found, position = {}, 0
        for token in _TOKEN.finditer(self._command):
            if token[0] in _SEPARATORS:
                position = 0
            elif not _NOT_A_FILE.match(token[0]):
                position += 1
                may_be_file = position == 2 or (position == 1 and "/" in token[0])
                if may_be_file and (path := self._on_host(token[0])):
                    found[token.start()] = path
        return found

    def _on_host(self, word: str) -> Path | None:
        # The functions of `os.path` do not raise on a word that cannot be a path.
        name = os.path.expanduser(re.sub(r"""['"]""", "", word))  # noqa: PTH111
        paths = (os.path.normpath(place / name) for place in (self._folder, Path.cwd()) if place)
        return next((Path(path) for path in paths if os.path.isfile(path)), None)  # noqa: PTH113

    def _placed(self, token: re.Match[str], launch: Launch) -> str:
        path, sandbox = self._files.get(token.start()), launch.sandbox
        if not path or sandbox.run(f"[ -e {token[0]} ]", timeout_sec=_LOOKUP_SEC).exit_code == 0:
            return token[0]
        if self._folder and self._is_in_folder(path):
            return f"{launch.program}/{shlex.quote(str(path.relative_to(self._folder)))}"
        return shlex.quote(f"{sandbox.runtime_folder}/{_target(path)}")

    def _is_in_folder(self, path: Path) -> bool:
        return self._folder is not None and path.is_relative_to(self._folder)


def _target(path: Path) -> str:
    return f"files/{digest(path.parent)[:8]}/{path.name}"
