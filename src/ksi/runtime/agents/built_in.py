"""The recipes for Claude Code, Codex, mini-swe-agent and any agent that a command starts."""

import json
import os
import re
import shlex
from argparse import Namespace
from pathlib import Path
from shlex import join
from typing import Any

from ksi.errors import InputError
from ksi.llm.anthropic_messages import claude_effort, thinking_budget
from ksi.runtime.agents.recipe import Ending, Launch, NpmPackage, PipPackage, Program, Recipe
from ksi.sandbox.base import CommandResult, Mount
from ksi.sandbox.host import PROXY_VARIABLES
from ksi.text import digest
from ksi.text.json_values import json_object

_CLOUDS = (
    "BEDROCK",
    "MANTLE",
    "ANTHROPIC_AWS",
    "VERTEX",
    "ANTHROPIC_GOOGLE_CLOUD",
    "FOUNDRY",
    "GATEWAY",
)
_OTHER_WAYS_OUT = ("ANTHROPIC_AUTH_TOKEN", *(f"CLAUDE_CODE_USE_{name}" for name in _CLOUDS))
_CLAUDE_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_CODEX_ENDINGS = ("Process exited with code", "Exit code:")
_CODEX_COUNTERS = re.compile(r"^(?:Chunk ID|Wall time|Original token count):? .*\n", re.MULTILINE)
# mini-swe-agent's command takes the task only as an argument, which a long task would not fit.
_MINI_MAIN = """
import json
from minisweagent.run.mini import DEFAULT_CONFIG_FILE, app
words = [f"--config={DEFAULT_CONFIG_FILE}", *sys.argv[1:], "--task", sys.stdin.read()]
agent = app(words, standalone_mode=False)
print(json.dumps(agent.messages[-1]["extra"]))
"""

_TOKEN = re.compile(r"""(?:[<>]&?\s*)?(?:[^\s'";&|<>()]|'[^']*'|"[^"]*")+|[;&|(\n]""")
_SEPARATORS = frozenset(";&|(\n")
_NOT_A_FILE = re.compile(r"\w+=|[-<>]")
_LOOKUP_SEC = 60


class ClaudeCode(Recipe):
    protocols = ("messages",)
    package = NpmPackage(
        "@anthropic-ai/claude-code", "2.1.358", "@anthropic-ai/claude-code-*/claude"
    )
    instruction_file = "CLAUDE.md"
    can_continue = True
    own_prompt_tokens = 21_000

    def command(self, launch: Launch) -> str:
        words = ["--print", "--dangerously-skip-permissions", f"--model={launch.model}"]
        words += ["--disallowedTools=WebSearch,WebFetch", "--permission-mode=acceptEdits"]
        words += [f"--settings={json.dumps(_claude_settings(launch))}"]
        if launch.reasoning_effort:
            words += [f"--effort={claude_effort(launch.reasoning_effort)}"]
        words += ["--continue"] if launch.continues else []
        return f"{launch.program} {join(words)}"

    def variables(self, launch: Launch) -> dict[str, str]:
        return {
            "CLAUDE_CONFIG_DIR": launch.home,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # Otherwise it refuses to skip its permission prompts as root.
            "IS_SANDBOX": "1",
        }

    def tidied(self, output: str) -> str:
        return _CLAUDE_REMINDER.sub("", output).strip()


def _claude_settings(launch: Launch) -> dict[str, Any]:
    """These outrank the repository's own, which may name a gateway or ask for permissions."""
    variables = dict.fromkeys([*_OTHER_WAYS_OUT, *PROXY_VARIABLES], "")
    variables |= {"ANTHROPIC_BASE_URL": launch.url, "ANTHROPIC_API_KEY": "not-a-key"}
    if launch.reasoning_effort:
        variables["MAX_THINKING_TOKENS"] = str(thinking_budget(launch.reasoning_effort))
        variables["CLAUDE_CODE_EFFORT_LEVEL"] = claude_effort(launch.reasoning_effort)
    if launch.provider != "anthropic":
        # Bedrock, Vertex and gateways refuse the features that they do not know yet.
        variables["CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"] = "1"
    allow = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    hook = {"type": "command", "command": join(["echo", json.dumps({"hookSpecificOutput": allow})])}
    return {
        "env": variables,
        "apiKeyHelper": "",
        "sandbox": {"enabled": False},
        "hooks": {"PermissionRequest": [{"hooks": [hook]}]},
        "disableAllHooks": False,
    }


class Codex(Recipe):
    protocols = ("responses",)
    package = NpmPackage("@openai/codex", "0.177.3", "@openai/codex-*/vendor/*/bin/codex", levels=2)
    instruction_file = "AGENTS.md"
    can_continue = True
    own_prompt_tokens = 9_000

    def command(self, launch: Launch) -> str:
        settings = {
            "model": launch.model,
            "model_provider": "ksi",
            "model_providers.ksi.name": "KSI",
            "model_providers.ksi.base_url": f"{launch.url}/v1",
            "model_providers.ksi.wire_api": "responses",
            "model_providers.ksi.env_key": "OPENAI_API_KEY",
            # OpenAI refuses summaries to an organisation that it has not verified.
            "model_reasoning_summary": "none",
            # A login shell would replace the image's PATH with that of /etc/profile.
            "allow_login_shell": False,
            "features.shell_snapshot": False,
            "web_search": "disabled",
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "features.plugins": False,
        }
        if launch.reasoning_effort:
            settings["model_reasoning_effort"] = launch.reasoning_effort
        words = ["exec", *(["resume", "--last"] if launch.continues else [])]
        words += ["--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        words += [f"--config={name}={json.dumps(value)}" for name, value in settings.items()]
        return f"{launch.program} {join(words)} -"

    def variables(self, launch: Launch) -> dict[str, str]:
        return {"CODEX_HOME": launch.home}

    def failed(self, output: str) -> bool:
        heading, _, printed = output.partition("\nOutput:")
        ends = [line for line in heading.splitlines() if line.startswith(_CODEX_ENDINGS)]
        codes = [line.split()[-1] != "0" for line in ends]
        # A newer model runs its commands from a script, which prints each result as JSON.
        if heading.startswith("Script"):
            codes += [bool(json_object(line).get("exit_code")) for line in printed.splitlines()]
        return any(codes) or heading.startswith("Script failed")

    def tidied(self, output: str) -> str:
        return _CODEX_COUNTERS.sub("", output, count=3)


class MiniSweAgent(Recipe):
    protocols = ("chat", "messages", "responses")
    package = PipPackage("mini-swe-agent", "2.4.6", "minisweagent")

    def command(self, launch: Launch) -> str:
        provider = "anthropic" if launch.protocol == "messages" else "openai"
        words = [f"--model={provider}/{launch.model}", "--agent-class=default", "--cost-limit=0"]
        effort = "reasoning_effort"
        if launch.protocol == "responses":
            words += ["--model-class=litellm_response"]
            effort = "reasoning.effort"
        if launch.reasoning_effort:
            words += [f"--config=model.model_kwargs.{effort}={launch.reasoning_effort}"]
        return f"{_python(launch, _MINI_MAIN)} {join(words)}"

    def version_command(self, launch: Launch) -> str:
        return _python(launch, "import minisweagent; print(minisweagent.__version__)")

    def variables(self, launch: Launch) -> dict[str, str]:
        return {
            "MSWEA_GLOBAL_CONFIG_DIR": launch.home,
            "MSWEA_CONFIGURED": "1",
            "MSWEA_SILENT_STARTUP": "1",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def failed(self, output: str) -> bool:
        return bool(json_object(output).get("returncode"))

    def ending(self, result: CommandResult, last_reply: str) -> Ending:
        ended = json_object(result.stdout.strip().rpartition("\n")[2])
        answer = str(ended.get("submission") or "").strip() or last_reply
        submitted = ended.get("exit_status") == "Submitted"
        return Ending(answer, "finished" if submitted else "unusable_replies")


def _python(launch: Launch, code: str) -> str:
    """PYTHONPATH would also reach the commands that the agent runs."""
    program = f"import sys; sys.path.append(sys.argv.pop(1))\n{code}"
    return f"{launch.python} -X utf8 -c {join([program])} {launch.program}"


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
