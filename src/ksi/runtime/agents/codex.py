"""The recipe for Codex."""

import json
import re
from shlex import join

from ksi.runtime.agents.packages import NpmPackage
from ksi.runtime.agents.recipe import Launch, Recipe

_COUNTERS = re.compile(r"^(?:Chunk ID|Wall time|Original token count): .*\n", re.MULTILINE)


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

    def tidied(self, output: str) -> str:
        return _COUNTERS.sub("", output, count=3)
