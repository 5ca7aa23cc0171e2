"""The recipe for Codex."""

import json
import re
from shlex import join

from ksi.llm.json_values import json_object
from ksi.runtime.agents.packages import NpmPackage
from ksi.runtime.agents.recipe import Launch, Recipe

_ENDINGS = ("Process exited with code", "Exit code:")
_COUNTERS = re.compile(r"^(?:Chunk ID|Wall time|Original token count):? .*\n", re.MULTILINE)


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
        ends = [line for line in heading.splitlines() if line.startswith(_ENDINGS)]
        codes = [line.split()[-1] != "0" for line in ends]
        # A newer model runs its commands from a script, which prints each result as JSON.
        if heading.startswith("Script"):
            codes += [json_object(line).get("exit_code") for line in printed.splitlines()]
        return any(codes) or heading.startswith("Script failed")

    def tidied(self, output: str) -> str:
        return _COUNTERS.sub("", output, count=3)
