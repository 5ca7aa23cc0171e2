"""OpenAI's Responses API. Nothing is stored there, so each request carries its reasoning."""

import re
from collections.abc import Mapping, Set
from typing import ClassVar

from ksi.llm.chat import ChatRequest, Reply, StopReason, ToolCall, Turn, UserTurn
from ksi.llm.hosted import HostedModel, non_blank, schema_name, strict_schema
from ksi.llm.thinking import split_thinking
from ksi.text.json_values import Json, count

_REASONS = re.compile(r"o\d|gpt-[5-9]")
_DOES_NOT_REASON = re.compile(r"gpt-[34]")
_ENFORCED = ("minimum", "maximum", "minItems", "maxItems")


class OpenAIModel(HostedModel):
    protocol = "responses"
    optional: ClassVar[Mapping[str, str]] = {
        "temperature": "temperature",
        "effort": r"effort|not supported with the .* model",
        "schema": r"schema|text\.format",
        "old_reasoning": r"encrypted content .*could not|of type 'reasoning'|item with id",
        "encryption": r"encrypted.content",
    }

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
                items.append({"role": "user", "content": non_blank(turn.text)})
            return items
        if "old_reasoning" not in without and (kept := self._kept(turn).get("items")):
            return list(kept)
        items = [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
            for c in turn.tool_calls
        ]
        if turn.text or not items:
            items.insert(0, {"role": "assistant", "content": non_blank(turn.text)})
        return items

    def _reply(self, response: Json, request: ChatRequest, without: Set[str]) -> Reply:
        items = list(response["output"])
        parts = [part for message in _answers(items) for part in message["content"]]
        refusals = [part["refusal"] for part in parts if part["type"] == "refusal"]
        texts = [part["text"] for part in parts if part["type"] == "output_text"]
        calls = tuple(
            ToolCall(item["call_id"], item["name"], item["arguments"] or "")
            for item in items
            if item["type"] == "function_call"
        )
        thinking, text = split_thinking("\n".join(texts + refusals))
        counted = count(response, "usage", "output_tokens_details", "reasoning_tokens")
        thought = bool(counted or thinking.strip()) or any(i["type"] == "reasoning" for i in items)
        reply = Reply(text, calls, "refusal" if refusals else _stop(response), thought=thought)
        # The API refuses a reasoning item that nothing follows, or that it would have to look up.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        whole = all(item.get("encrypted_content") for item in items if item["type"] == "reasoning")
        return self._keep(reply, items=items) if whole and (reply.text or calls) else reply


def _answers(items: list[Json]) -> list[Json]:
    """Commentary is a remark on the way. It is kept beside a tool call, and is never an answer."""
    messages = [item for item in items if item["type"] == "message"]
    if any(item["type"] == "function_call" for item in items):
        return messages
    final = [message for message in messages if message.get("phase") == "final_answer"]
    return final or [message for message in messages if message.get("phase") != "commentary"]


def _stop(response: Json) -> StopReason:
    if response.get("status") != "incomplete":
        return "end"
    reason = (response.get("incomplete_details") or {}).get("reason")
    return "refusal" if reason == "content_filter" else "length"
