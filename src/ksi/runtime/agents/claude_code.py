"""The recipe for Claude Code."""

import re
from shlex import join

from ksi.runtime.agents.packages import NpmPackage
from ksi.runtime.agents.recipe import Launch, Recipe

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
        words += ["--disallowedTools=WebSearch,WebFetch"]
        words += [f"--effort={launch.reasoning_effort}"] if launch.reasoning_effort else []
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
