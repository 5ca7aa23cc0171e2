"""A model that follows a script. It can show that facts travel, never that anything learns."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ksi.text import digest, estimate_tokens
from ksi.tokens import LLMResponse, TokenUsage

# The number and the text of each excerpt of an attempt.
_EXCERPT = re.compile(r"^\[(\d+)\] \((?!task\)|post\)).*?\)\s(.*(?:\n[^\[<\n].*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Prompt:
    """One call. `schema` names the reply that a knowledge call wants, and is empty for an agent."""

    system: str
    user: str
    schema: str = ""

    @property
    def text(self) -> str:
        return f"{self.system}\n{self.user}"


Script = Callable[[Prompt], str | dict[str, Any] | LLMResponse | None]


class ScriptedModel:
    """An `LLMCaller` that records its `prompts`.

    The script returns text, a dict to send as JSON, or a whole response. If it returns None,
    `citing_reply` answers.
    """

    supports_json_schema = True

    def __init__(
        self, script: Script = lambda prompt: None, *, context_tokens: int = 128_000
    ) -> None:
        self.script = script
        self.context_tokens = context_tokens
        self.prompts: list[Prompt] = []

    def call(
        self, system: str, user: str, *, json_schema: dict[str, Any] | None = None, **kwargs: Any
    ) -> LLMResponse:
        prompt = Prompt(system, user, json_schema["name"] if json_schema else "")
        self.prompts.append(prompt)
        reply = self.script(prompt)
        if isinstance(reply, LLMResponse):
            return reply
        reply = citing_reply(prompt) if reply is None else reply
        text = reply if isinstance(reply, str) else json.dumps(reply)
        return LLMResponse(text, TokenUsage(estimate_tokens(prompt.text), estimate_tokens(text)))


def citing_reply(prompt: Prompt) -> str | dict[str, Any]:
    """A valid reply to any built-in call. It cites excerpts, and a lesson repeats their start."""
    excerpts = _EXCERPT.findall(prompt.user)
    numbers = [int(number) for number, _ in excerpts]
    starts = [" ".join(text[:100].split()) for _, text in excerpts]
    claim = f"See the evidence ({digest(prompt.user)[:8]})."
    post = {"evidence": numbers[:4], "confidence": "medium"}
    cross_task_post = post | {"subject": "the excerpts", "claim": claim, "helps_when": "always"}
    addition = {"op": "add", "text": " ".join([claim, *starts[:4]]), "evidence": numbers}
    replies: dict[str, str | dict[str, Any]] = {
        "TaskPost": post | {"assumption": claim, "next_change": "none", "prediction": "the same"},
        "CrossTaskPost": cross_task_post,
        "CrossTaskAnswer": cross_task_post | {"reply_to": 1, "stance": "agree"},
        "Distillation": {"operations": [addition] if numbers else []},
        "Duplicates": {"groups": []},
    }
    if not prompt.schema and "<lesson>" in prompt.user:
        return f"<lesson>{claim}</lesson>"
    return replies.get(prompt.schema, "Done.")
