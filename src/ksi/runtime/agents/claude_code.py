"""The recipe for Claude Code."""

import json
import re
from shlex import join
from typing import Any

from ksi.llm.anthropic_messages import claude_effort, thinking_budget
from ksi.runtime.agents.packages import NpmPackage
from ksi.runtime.agents.recipe import Launch, Recipe
from ksi.sandbox.host import PROXY_VARIABLES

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
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)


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
        words += [f"--settings={json.dumps(_settings(launch))}"]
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
        return _REMINDER.sub("", output).strip()


def _settings(launch: Launch) -> dict[str, Any]:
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
