"""OpenAI's Responses API. Nothing is stored there, so each request carries its reasoning."""

import re
from collections.abc import Mapping, Set
from typing import Any, ClassVar

from ksi.llm.chat import ChatRequest, Reply, StopReason, ToolCall, Turn, UserTurn
from ksi.llm.endpoint import Json
from ksi.llm.hosted import HostedModel, Limits, filled, usage_with_cache_inside
from ksi.llm.pricing import listed_context_tokens
from ksi.llm.schemas import schema_name, strict_schema
from ksi.tokens import TokenUsage

_REASONS = re.compile(r"o\d|gpt-[5-9]")
_DOES_NOT_REASON = re.compile(r"gpt-[34]")
_ENFORCED = ("minimum", "maximum", "minItems", "maxItems")
# A listed window counts the longest reply too, and the input may not use that part.
_RESERVED_FOR_OUTPUT = 128_000


class OpenAIModel(HostedModel):
    provider = "openai"
    path = "/responses"
    optional: ClassVar[Mapping[str, str]] = {
        "temperature": "temperature",
        "effort": r"effort|not supported with the .* model",
        "schema": r"schema|text\.format",
        "old_reasoning": r"encrypted content .*could not|of type 'reasoning'|item with id",
        "encryption": r"encrypted.content",
    }

    def _find_limits(self) -> Limits:
        window = listed_context_tokens(self.name) or 128_000
        if _REASONS.match(self.model) and window >= 3 * _RESERVED_FOR_OUTPUT:
            return Limits(window - _RESERVED_FOR_OUTPUT, _RESERVED_FOR_OUTPUT)
        return Limits(window)

    def _body(self, request: ChatRequest, without: Set[str]) -> Json:
        body: Json = {
            "model": self.model,
            "input": [item for turn in request.turns for item in self._items(turn, without)],
            "max_output_tokens": request.max_output_tokens,
            "store": False,
        }
        if request.system:
            body["instructions"] = request.system
        if request.tools:
            body["tools"] = [
                {"type": "function", **vars(tool), "strict": False} for tool in request.tools
            ]
        if request.json_schema and "schema" not in without:
            schema = strict_schema(request.json_schema["schema"], _ENFORCED)
            named = {"name": schema_name(request.json_schema), "schema": schema}
            body["text"] = {"format": {"type": "json_schema", "strict": True, **named}}
        samples = self.reasoning_effort == "none" or not _REASONS.match(self.model)
        if request.temperature is not None and samples and "temperature" not in without:
            body["temperature"] = min(request.temperature, 2.0)
        if not _DOES_NOT_REASON.match(self.model):
            if "encryption" not in without:
                body["include"] = ["reasoning.encrypted_content"]
            if self.reasoning_effort and "effort" not in without:
                body["reasoning"] = {"effort": self.reasoning_effort}
        return body

    def _items(self, turn: Turn, without: Set[str]) -> list[Json]:
        items: list[Json]
        if isinstance(turn, UserTurn):
            items = [
                {"type": "function_call_output", "call_id": each.call_id, "output": each.content}
                for each in turn.results
            ]
            if turn.text or not items:
                items.append({"role": "user", "content": filled(turn.text)})
            return items
        if "old_reasoning" not in without and (kept := self._kept(turn)):
            return list(kept["items"])
        items = [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
            for c in turn.tool_calls
        ]
        if turn.text or not items:
            items.insert(0, {"role": "assistant", "content": filled(turn.text)})
        return items

    def _usage(self, reported: Any) -> TokenUsage:
        return usage_with_cache_inside(reported, "input_tokens", "output_tokens")

    def _reply(self, response: Json, without: Set[str]) -> Reply:
        items = list(response["output"])
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        refusals = [part["refusal"] for part in parts if part["type"] == "refusal"]
        texts = [part["text"] for part in parts if part["type"] == "output_text"]
        calls = tuple(
            ToolCall(item["call_id"], item["name"], item["arguments"] or "")
            for item in items
            if item["type"] == "function_call"
        )
        reply = Reply(
            "\n".join(texts + refusals), calls, "refusal" if refusals else _stop(response)
        )
        # The API refuses a reasoning item that nothing follows, or that it would have to look up.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        whole = all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
        return self._keep(reply, items=items) if whole and (reply.text or calls) else reply


def _stop(response: Json) -> StopReason:
    if response.get("status") != "incomplete":
        return "end"
    reason = (response.get("incomplete_details") or {}).get("reason")
    return "refusal" if reason == "content_filter" else "length"
