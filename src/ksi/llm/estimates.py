"""Token counts from text alone, where the provider has given none."""

import json
from typing import Any

from ksi.llm.chat import ChatRequest, UserTurn
from ksi.text import estimate_tokens
from ksi.tokens import TokenUsage


def estimated_usage(request: ChatRequest, written: Any) -> TokenUsage:
    """`written` is the reply's JSON, of any shape."""
    return TokenUsage(prompt_tokens(request), estimate_tokens(_strings(written)))


def prompt_tokens(request: ChatRequest) -> int:
    texts = [request.system]
    texts += [tool.description + json.dumps(tool.parameters) for tool in request.tools]
    for turn in request.turns:
        texts.append(turn.text)
        if isinstance(turn, UserTurn):
            texts += [result.content for result in turn.results]
        else:
            texts += [call.arguments for call in turn.tool_calls]
    return sum(map(estimate_tokens, texts))


def _strings(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "".join(map(_strings, value))
    return value if isinstance(value, str) else ""
